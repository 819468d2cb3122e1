"""`roadword forecast`."""

from pathlib import Path

import click

from roadword.node.cli.progress import show_progress
from roadword.node.cli.site import forecast_options as options


@click.command()
@options.site_argument
@click.option(
    "--at",
    default="last",
    metavar="TIME",
    help="A time on the site's clocks, or 'now'.  [default: its last reading]",
)
@options.horizon_option
@click.option("--coverage", type=float, default=0.9, metavar="P", help="Interval coverage.  [default: 0.9]")
@options.common_options
def forecast(
    directory: Path,
    at: str,
    horizons: tuple[str, ...],
    coverage: float,
    patterns: tuple[str, ...],
    jobs: int | None,
    as_json: bool,
) -> None:
    """Forecast a site's variables from the most similar steps in its history.

    Each forecast has a prediction interval and its matches, or a reason if the data is stale or insufficient.

    \b
    Examples:
      roadword forecast town
      roadword forecast town --at 2024-03-13T08:00 --horizon 30m --variable '*:speed' --json
    """
    site = options.open_site(directory)
    at_s, horizons_s = site.resolve_time_s(at), options.parse_horizons_s(site.grid, horizons)
    names = options.match_variables(site, patterns)
    from roadword.node.advisor.forecast import Forecaster

    with show_progress("Matching the history") as progress:
        forecaster = Forecaster(site, coverage=coverage, threads=jobs, keep=False)
        outlook = forecaster.forecast(at_s, horizons_s, names, progress)
    options.print_forecasts(outlook, site, as_json)
