"""Common options of the harness commands, and the default output directory."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from roadword.node.cli.options import json_option

RESULTS_DIRECTORY = Path("roadword-results")
jobs_option = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Parallel runs.  [default: one per core]"
)
_RUN_OPTIONS = (
    click.option("--vehicles", type=int, metavar="N", help="Vehicles in each simulation.  [default: 100]"),
    click.option("--minutes", type=float, metavar="M", help="Simulated minutes to measure.  [default: 60]"),
    click.option(
        "--fleet",
        type=click.Choice(["inline", "processes"], case_sensitive=False),
        help="All nodes in one process, or one daemon process per vehicle.  [default: inline]",
    ),
    jobs_option,
    click.option(
        "-o",
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"The output directory.  [default: a new one in {RESULTS_DIRECTORY}]",
    ),
    json_option,
)


def run_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options that `simulate` and `reproduce` have in common to `command`."""
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


def create_output_directory(name: str) -> Path:
    """Create and return a new directory under roadword-results, named after `name` and the time."""
    stem, attempt = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}", 1
    while True:
        directory = RESULTS_DIRECTORY / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            attempt += 1
        else:
            return directory


def print_run_counts(directory: Path, run_count: int, reused_count: int) -> None:
    """Print to stderr how many of `run_count` runs are already stored in `directory`."""
    hint = " If it is interrupted, run it again." if reused_count < run_count else ""
    click.echo(f"Runs: {run_count:,}, with {reused_count:,} already done in {directory}.{hint}", err=True)
