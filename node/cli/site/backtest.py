"""`roadword backtest`: out-of-sample forecasts over a past period."""

from pathlib import Path

import click

from roadword.node.cli.options import out_option
from roadword.node.cli.progress import show_progress
from roadword.node.cli.site import forecast_options as options


@click.command()
@options.site_argument
@click.argument("more_horizons", metavar="[DURATION]...", nargs=-1)
@click.option("--from", "start", metavar="TIME", required=True, help="The first forecast origin.")
@click.option("--until", metavar="TIME", help="The last forecast origin.  [default: the end of the history]")
@options.horizon_option
@out_option("The CSV file to write.")
@click.option("--intervals", is_flag=True, help="Add the columns low and high, for a 90% interval.")
@options.common_options
def backtest(
    directory: Path,
    more_horizons: tuple[str, ...],
    start: str,
    until: str | None,
    horizons: tuple[str, ...],
    output: Path,
    patterns: tuple[str, ...],
    intervals: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Write the forecast that would have been made at each step, from the data up to that step.

    The columns are time (the forecast origin), variable, horizon_min, forecast, target_time, actual and
    persistence (the last reading at the origin). Rows with stale or insufficient data are omitted. The mean
    absolute errors are printed. Several durations may follow one --horizon.

    \b
    Examples:
      roadword backtest town --from 2024-03-01 --out forecasts.csv
      roadword backtest town --from 2024-03-01 --horizon 15m 1h --variable '*:speed' --out speeds.csv
    """
    site = options.open_site(directory)
    grid, names = site.grid, options.match_variables(site, patterns)
    from_s, until_s = options.parse_time_s(grid, start), options.parse_time_s(grid, until)
    horizons_s = options.parse_horizons_s(grid, horizons + more_horizons)
    from roadword.node.advisor.forecast.csv_export import ExportJob, write_backtest
    from roadword.node.advisor.forecast.settings import load_settings

    since_s = max((tuned.since_s for tuned in load_settings(site).values()), default=0)
    if since_s > (from_s or 0):
        note = f"settings were tuned on data up to {grid.format(since_s)}; earlier forecasts use the defaults"
        click.echo(f"Note: {note}; see 'roadword tune --until'", err=True)
    with show_progress("Backtesting") as progress:
        job = ExportJob(output, from_s, until_s, names, jobs)
        summary, errors = write_backtest(site, job, horizons_s, intervals, progress)
    options.print_summary(summary, "forecasts", output, as_json, errors)
