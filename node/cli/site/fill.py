"""`roadword fill`: estimates for missing readings."""

from pathlib import Path

import click

from roadword.node.cli.options import out_option
from roadword.node.cli.progress import show_progress
from roadword.node.cli.site import forecast_options as options


@click.command()
@options.site_argument
@click.option(
    "--at",
    "--until",
    "at",
    metavar="TIME",
    help="The time to fill, or with --out the last.  [default: the last traffic reading, or the end]",
)
@click.option(
    "--from", "start", metavar="TIME", help="With --out, the first time to fill.  [default: the start]"
)
@out_option("Write a whole period's gaps as CSV.", required=False)
@options.common_options
def fill(
    directory: Path,
    at: str | None,
    start: str | None,
    output: Path | None,
    patterns: tuple[str, ...],
    jobs: int | None,
    as_json: bool,
) -> None:
    """Estimate missing readings from the sensor's past and its neighbours' present.

    The history is not modified, so estimates are never stored as measurements.

    \b
    Examples:
      roadword fill town --at 2024-03-13T08:00
      roadword fill town --from 2024-03-01 --variable loop7 --out filled.csv
    """
    if start and not output:
        raise click.UsageError("--from needs --out.")
    site = options.open_site(directory)
    at_s = None if at is None else site.resolve_time_s(at)
    from_s, names = options.parse_time_s(site.grid, start), options.match_variables(site, patterns)
    from roadword.node.advisor.forecast import Forecaster
    from roadword.node.advisor.forecast.csv_export import ExportJob, write_filled

    if output:
        with show_progress("Filling") as progress:
            summary = write_filled(site, ExportJob(output, from_s, at_s, names, jobs), progress)
        options.print_summary(summary, "estimates", output, as_json)
        return
    with show_progress("Matching the history"):
        outlook = Forecaster(site, threads=jobs).fill(at_s, names)
    if outlook.forecasts or as_json:
        options.print_forecasts(outlook, site, as_json)
    else:
        click.echo(f"Nothing is missing at {site.grid.format(outlook.at_s)}.")
