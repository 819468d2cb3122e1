"""`roadword report`: one self-contained page for a period of a site."""

from pathlib import Path

import click

from roadword.node.cli.options import FILE_TYPE, out_option
from roadword.node.cli.progress import show_progress
from roadword.node.cli.site.alarms import add_period_options
from roadword.node.common.atomic_write import open_atomic


@click.command()
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@add_period_options
@out_option("The HTML file to write.")
def report(directory: Path, start: str | None, until: str | None, output: Path) -> None:
    """Write one page with a period's plots, alarms and worst places.

    \b
    Examples:
      roadword report town -o yesterday.html
      roadword report town --from 2024-03-11 --until 2024-03-18 -o week.html
    """
    from roadword.node.advisor.advice.alarm_history import resolve_period
    from roadword.node.advisor.advice.sensor_state import SensorStateTracker
    from roadword.node.advisor.history import Site
    from roadword.node.advisor.report.page import render_report

    site = Site(directory)
    site.check_output_path(output)
    period = resolve_period(site, start, until)
    with show_progress("Detecting"):
        page = render_report(SensorStateTracker(site), period)
    with open_atomic(output) as file:
        file.write(page.encode())
    click.echo(f"Wrote {output}")
