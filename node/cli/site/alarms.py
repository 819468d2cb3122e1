"""`roadword alarms`: the alarms that a site raised in a period."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option
from roadword.node.cli.progress import show_progress
from roadword.node.cli.site.advise import echo_lines, format_names

if TYPE_CHECKING:
    from roadword.node.advisor.advice.alarm_history import Alarm


def add_period_options[F: Callable[..., Any]](command: F) -> F:
    """Add --from and --until to `command`, as `start` and `until`."""
    start_help = "The start of the period, in the site's time zone.  [default: a day before its end]"
    until_help = "The end of the period.  [default: the last reading]"
    command = click.option("--until", metavar="TIME", help=until_help)(command)
    return click.option("--from", "start", metavar="TIME", help=start_help)(command)


@click.command()
@click.argument("directory", metavar="SITE", type=FILE_TYPE)
@add_period_options
@click.option(
    "--budget",
    type=float,
    metavar="N",
    help="Alarms a day to calibrate the threshold to.  [default: the saved budget, or 2 a sensor up to 25]",
)
@click.option("--save", is_flag=True, help="Save --budget in the site, for every command and a running unit.")
@json_option
def alarms(
    directory: Path, start: str | None, until: str | None, budget: float | None, save: bool, as_json: bool
) -> None:
    """List the alarms of a period, by vehicle-hours lost. Recurring jams are not alarms.

    \b
    Examples:
      roadword alarms town
      roadword alarms town --from 2024-03-13 --until 2024-03-14 --json
      roadword alarms town --budget 10 --save
    """
    from roadword.node.advisor.advice.alarm_history import list_alarms, resolve_period
    from roadword.node.advisor.advice.sensor_state import SensorStateTracker
    from roadword.node.advisor.detect.alarm_budget import save_budget
    from roadword.node.advisor.history import Site
    from roadword.node.advisor.report.worst_reading import format_worst_reading

    site = Site(directory)
    # An invalid period must fail before the budget is saved. A new site can take a budget without readings.
    period = resolve_period(site, start, until) if site.grid.steps or not save else None
    if save:
        if budget is None:
            raise click.UsageError("--save requires --budget")
        save_budget(site, budget)
        click.echo(f"Saved a budget of {budget:g} alarms a day.", err=True)
    if period is None:
        click.echo(json.dumps({"alarms": []}) if as_json else "The site has no readings yet.")
        return
    with show_progress("Detecting"):
        tracker = SensorStateTracker(site, alarms_per_day=budget)
        results = list_alarms(tracker, period)
    if as_json:
        click.echo(json.dumps({"alarms": results}, indent=2))
        return
    first, last = (site.grid.format(site.grid.get_time_s(step)) for step in period)
    lines = [f"Alarms from {first} to {last}: {len(results)}"]
    if results:
        lines.append(f"{'Start':<18}{'End':<18}{'Kind':<12}{'Vehicle-hours':>13}  Where [worst reading]")
    for alarm in results:
        reading = format_worst_reading(tracker, alarm, period)
        lines.append(_format_alarm(alarm, site.format_streets(alarm["sensors"]), reading))
    echo_lines(lines)


def _format_alarm(alarm: Alarm, streets: list[str], reading: str) -> str:
    start, end = (text[:16].replace("T", " ") for text in (alarm["start"], alarm["end"] or "ongoing"))
    hours = "-" if alarm["lost_vehicle_hours"] is None else f"{alarm['lost_vehicle_hours']:,.1f}"
    location = format_names(streets) + (f" [{reading}]" if reading else "")
    return f"{start:<18}{end:<18}{alarm['kind']:<12}{hours:>13}  {location}"
