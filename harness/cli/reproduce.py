"""`roadword reproduce`."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from roadword.harness.cli.options import (
    RESULTS_DIRECTORY,
    create_output_directory,
    print_run_counts,
    run_options,
)
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import require_extra


@click.command(context_settings={"show_default": True})
@click.option(
    "--map",
    "maps",
    metavar="MAP",
    multiple=True,
    help="Pass twice, once per region. Simulations use the smaller.  [default: generated cities]",
)
@click.option("--epochs", type=click.IntRange(1, 1000), default=25, metavar="N", help="Epochs per region.")
@click.option("--draws", type=click.IntRange(1, 1000), default=41, metavar="N", help="Runs of the generator.")
@click.option("--learning-only", is_flag=True, help="Skip the slow dissemination comparison.")
@click.option("--seeds", type=int, default=20, metavar="N", help="Simulations per ranker.")
@click.option("--first-seed", type=int, default=1, metavar="S", help="Also seeds the learning experiments.")
@run_options
def reproduce(
    maps: tuple[str, ...],
    epochs: int,
    draws: int,
    learning_only: bool,
    fleet: str | None,
    jobs: int | None,
    out: Path | None,
    as_json: bool,
    **options: float,
) -> None:
    """Run the paper's experiments, and report its figures beside ours.

    The paper is "Machine Learning Approach to Report Prioritization with an Application to Travel Time
    Dissemination", by Szczurek, Xu, Lin and Wolfson. Its simulations are slow, and resume when the
    command is run again.

    \b
    Examples:
      roadword reproduce --learning-only
      roadword reproduce --map loop.osm.pbf --map west.graphml
      roadword reproduce --fleet processes --seeds 3 --minutes 10
    """
    from rich.console import Console

    from roadword.harness.experiments.execution import Execution
    from roadword.harness.experiments.sweeps.grid import load_grid
    from roadword.harness.experiments.sweeps.runner import run_sweep
    from roadword.harness.output.writer import prepare_output_directory

    with require_extra("train"):
        from roadword.harness.reproduce.experiment import POLICIES, open_region_maps, run_learning_experiments
        from roadword.harness.reproduce.report import build_document, print_report, write_report

    region_maps = open_region_maps(maps)
    grid = load_grid("accident", map=region_maps[0].source, policies=POLICIES, **options)
    if out:
        prepare_output_directory(out)
    seed = grid.points[0].scenario.first_seed
    reproduction = run_learning_experiments(region_maps, epochs, draws, seed, show_progress)
    if not learning_only:  # a single-point sweep, so that it can resume
        runs_directory = out or RESULTS_DIRECTORY / "reproduce-runs"
        execution = Execution.from_options(fleet, None, jobs)
        with show_progress("Simulating dissemination") as progress:
            announce = partial(print_run_counts, runs_directory)
            [(_, experiment)] = run_sweep(grid, runs_directory, execution, progress, announce).points
        reproduction = replace(reproduction, experiment=experiment)
    report_path = write_report(reproduction, out or create_output_directory("reproduce"))
    if as_json:
        click.echo(json.dumps(build_document(reproduction), indent=2))
    else:
        print_report(reproduction, Console())
    click.echo(f"Report: {report_path}", err=as_json)
