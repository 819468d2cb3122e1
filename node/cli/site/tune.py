"""`roadword tune`: search for better forecast settings, and store them in the site."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import json_option
from roadword.node.cli.progress import show_progress
from roadword.node.cli.site import forecast_options as options
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.advisor.tuning import TuningOutcome


@click.command()
@options.site_argument
@click.option("--until", metavar="TIME", help="Use only the data up to then.  [default: all]")
@click.option(
    "--fitness",
    "objective",
    type=click.Choice(["error", "accuracy"]),
    default="error",
    help="Forecast error, or accuracy in forecasting congested or not.  [default: error]",
)
@click.option(
    "--level",
    default="district",
    metavar="LEVEL",
    help="Which regions get their own settings: junction, neighbourhood, district, town, site."
    "  [default: district]",
)
@options.variable_option
@options.horizon_option
@click.option("--evaluations", type=int, metavar="N", help="Settings to try in each search.  [default: 96]")
@click.option("--seed", type=int, default=0, metavar="N", help="Seeds the search.  [default: 0]")
@click.option("--cold", is_flag=True, help="Start from the current settings, without the meta-learner.")
@click.option("--restart", is_flag=True, help="Do not resume an interrupted run.")
@options.jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@json_option
def tune(
    directory: Path,
    until: str | None,
    patterns: tuple[str, ...],
    horizons: tuple[str, ...],
    cold: bool,
    restart: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **plan_options: Any,
) -> None:
    """Tune each region's forecast settings with a genetic algorithm.

    New settings are stored only if they have a lower loss on holdout data. Run an interrupted command
    again to resume it.

    \b
    Examples:
      roadword tune town
      roadword tune town --until 2024-03-01 --level site --variable '*:speed'
      roadword tune town --scheduler tcp://localhost:8786
    """
    site = options.open_site(directory)
    names, horizons_s = options.match_variables(site, patterns), options.parse_horizons_s(site.grid, horizons)
    import msgspec

    from roadword.node.advisor import tuning

    plan = tuning.Plan(
        options.parse_time_s(site.grid, until),
        variables=tuple(names) if names else None,
        horizons_s=tuple(horizons_s) if horizons_s else None,
        warm=not cold,
        **{name: value for name, value in plan_options.items() if value is not None},
    )
    with show_progress("Tuning") as progress:
        outcomes = tuning.tune(site, plan, progress, threads=jobs, scheduler=scheduler, restart=restart)
    if not outcomes:
        raise RoadwordError(f"--fitness {plan.objective} matches no variable; accuracy needs traffic data")
    if as_json:
        click.echo(json.dumps({"regions": msgspec.to_builtins(outcomes)}, indent=2))
        return
    click.echo("Losses on holdout data; lower is better.")
    options.echo_table(
        [("region", "quantity", "variables", "old", "new", "settings"), *map(_format_row, outcomes)]
    )


def _format_row(outcome: TuningOutcome) -> tuple[str, ...]:
    identity = (outcome.region, outcome.quantity, str(outcome.variables))
    if outcome.settings is None:
        return *identity, "-", "-", "kept: too little data"
    decision = "replaced" if outcome.adopted else "kept: no clear win"
    return *identity, f"{outcome.old_loss:.4f}", f"{outcome.new_loss:.4f}", decision
