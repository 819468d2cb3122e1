"""`roadword simulate`."""

import gc
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.harness.cli.options import (
    RESULTS_DIRECTORY,
    create_output_directory,
    print_run_counts,
    run_options,
)
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.harness.experiments.execution import Execution
    from roadword.harness.experiments.sweeps.grid import ParameterGrid

STARTUP_GC_THRESHOLD = 200_000  # allocations between collections; imports create many objects and no garbage


@click.command()
@click.argument("scenario", default="accident")
@click.option(
    "--map", metavar="MAP", help="A built map, or an OSM, GraphML or SUMO file.  [default: a generated city]"
)
@click.option(
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    help="A policy to compare; repeat for more.  [default: none, solo, paper, roadword]",
)
@click.option("--seeds", type=int, metavar="N", help="Runs per policy.  [default: 3]")
@click.option("--first-seed", type=int, metavar="S", help="The first of the consecutive seeds.  [default: 1]")
@run_options
@click.option(
    "--mobility",
    type=click.Choice(["builtin", "sumo"], case_sensitive=False),
    help="The mobility model.  [default: builtin]",
)
@click.option("--matrix", metavar="FILE", help="Take the trips from this origin-destination matrix.")
@click.option("--zones", metavar="FILE", help="The coordinates or segment ids of that matrix's zones.")
@click.option("--traces", metavar="FILE|DIR", help="Move the vehicles as in GPS traces or SUMO's FCD output.")
@click.option("--overlay-days", is_flag=True, help="Run all days of those traces at once, by time of day.")
@click.option(
    "--schema", metavar="FILE", help="A TOML file that states how to read the matrix or the traces."
)
@click.option(
    "--channel",
    metavar="MODEL",
    help="The radio model: disc, fading, urban or file.py:Class.  [default: disc]",
)
@click.option(
    "--bus",
    metavar="udp|mqtt|URL",
    help="The transport between processes: UDP, an embedded broker, or the broker at "
    "mqtt[s]://[USER@]HOST[:PORT].  [default: udp]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://10.0.0.5:8786.")
@click.option(
    "--real-time",
    "device_directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Run in real time, and write a configuration to DIR, so `roadword run DIR` joins the fleet.",
)
@click.option("--listen", metavar="ADDRESS[:PORT]", help="The address for that device.  [default: 127.0.0.1]")
@click.option(
    "--examples",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Append the nodes' labelled reports here, for `roadword train`.",
)
@click.option(
    "--goal",
    metavar="NAME",
    help="The label function: correction, path-change or module:function.  [default: correction]",
)
def simulate(
    scenario: str,
    policies: tuple[str, ...],
    fleet: str | None,
    bus: str | None,
    jobs: int | None,
    scheduler: str | None,
    device_directory: Path | None,
    listen: str | None,
    out: Path | None,
    examples: Path | None,
    goal: str | None,
    channel: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a fleet on a map, and compare policies.

    SCENARIO is accident (the default), incidents, rough, calm, recurring, parking, a TOML file or a SUMO
    .sumocfg. Options override its keys. A list in a file makes a sweep, which resumes when it is run
    again. The shipped sweeps are equipped, density, range, database and robustness. A file with a
    [measured] table takes the true travel times from your own measurements.

    With --matrix or --traces, the file determines the vehicles, and --vehicles is an upper bound. Traces
    also determine the minutes. Nobody can reroute on them, so the result is the error of the estimates.

    The policies are roadword, solo, paper, newest, trafficinfo, age, random and none, and the references
    free-flow, historical, unlimited, oracle and sumo-device. paper:RANKER and roadword:RANKER run a named
    ranker, an ONNX file or module:Class. file.py:Class runs your own strategy.

    \b
    Examples:
      roadword simulate
      roadword simulate incidents --map city.osm.pbf --seeds 10
      roadword simulate --fleet processes --bus mqtt --minutes 10 --seeds 1
      roadword simulate density --map city.osm.pbf
      roadword simulate incidents --map city.osm.pbf --matrix od.csv --zones zones.csv
      roadword simulate --map city.osm.pbf --traces buses.csv
      roadword simulate --real-time bench
    """
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(STARTUP_GC_THRESHOLD)

    from roadword.harness.experiments.execution import Execution
    from roadword.harness.experiments.sweeps.grid import load_grid

    fleet = fleet or ("processes" if device_directory else None)
    execution = Execution.from_options(fleet, bus, jobs, scheduler)
    options = _group_demand_options(Path(scenario).is_file(), **options)
    grid = load_grid(
        scenario, policies=policies or None, node={"goal": goal}, channel={"model": channel}, **options
    )
    if listen and not device_directory:
        raise RoadwordError(f"--listen {listen} requires --real-time")
    if device_directory:
        if grid.axes or scheduler or examples or out or fleet == "inline" or len(policies) > 1:
            raise RoadwordError(
                "--real-time runs one policy once in the process fleet, "
                "and is incompatible with a sweep, --scheduler, --examples and --out"
            )
        _run_real_time(grid, execution, device_directory, listen or "127.0.0.1", as_json)
    elif grid.axes:
        if examples:
            raise RoadwordError(f"--examples needs a single scenario, and this one sweeps {grid.axes[0]}")
        _run_sweep(grid, execution, out or RESULTS_DIRECTORY / f"{grid.name}-sweep", as_json)
    else:
        _run_single(grid, execution, out, examples, as_json)


def _group_demand_options(
    has_scenario_file: bool,
    matrix: str | None,
    zones: str | None,
    traces: str | None,
    overlay_days: bool,
    schema: str | None,
    **options: Any,
) -> dict[str, Any]:
    """Return `options`, with the other arguments as keys of [matrix] and [traces]."""
    if schema and not (matrix or traces):
        raise RoadwordError(f"--schema {schema} requires --matrix or --traces")
    if zones and not (matrix or has_scenario_file):
        raise RoadwordError(f"--zones {zones} requires --matrix")
    if overlay_days and not (traces or has_scenario_file):
        raise RoadwordError("--overlay-days requires --traces")
    return options | {
        "matrix": {"file": matrix, "zones": zones, "schema": matrix and schema},
        "traces": {"file": traces, "overlay_days": overlay_days or None, "schema": traces and schema},
    }


def _run_single(
    grid: ParameterGrid, execution: Execution, out: Path | None, examples: Path | None, as_json: bool
) -> None:
    from msgspec.structs import replace
    from rich.console import Console

    from roadword.harness.experiments.experiment import open_examples, run_experiment, save_examples
    from roadword.harness.output.json_export import summarize_experiment
    from roadword.harness.output.table import print_table
    from roadword.harness.output.writer import prepare_output_directory, write_report
    from roadword.node.plugins.policy_registry import load_label_function
    from roadword.node.traffic.label_functions import DEFAULT_GOAL

    scenario = grid.points[0].scenario
    if out:
        prepare_output_directory(out)
    if examples:
        load_label_function(goal := scenario.node.goal or DEFAULT_GOAL)
        scenario = replace(scenario, node=replace(scenario.node, goal=goal))
        open_examples(examples, scenario.node).close()
    with show_progress(f"Simulating {grid.name}") as progress:
        result = run_experiment(scenario, grid.name, progress=progress, execution=execution, specs=grid.specs)
    if examples:
        click.echo(f"Added {save_examples(result, examples):,} examples to {examples}", err=True)
    if as_json:
        click.echo(json.dumps(summarize_experiment(result), indent=2))
    else:
        print_table(result, Console())
    click.echo(f"Report: {write_report(result, out or create_output_directory(grid.name))}", err=as_json)


def _run_sweep(grid: ParameterGrid, execution: Execution, out: Path, as_json: bool) -> None:
    from rich.console import Console

    from roadword.harness.experiments.sweeps.output import print_sweep, summarize_sweep, write_sweep
    from roadword.harness.experiments.sweeps.runner import run_sweep
    from roadword.harness.output.writer import prepare_output_directory

    prepare_output_directory(out)
    with show_progress(f"Sweeping {', '.join(grid.axes)}") as progress:
        sweep = run_sweep(grid, out, execution, progress, partial(print_run_counts, out))
    page = write_sweep(sweep, out)
    if as_json:
        click.echo(json.dumps(summarize_sweep(sweep), indent=2))
    else:
        print_sweep(sweep, Console())
    click.echo(f"Report: {page}", err=as_json)


def _run_real_time(
    grid: ParameterGrid, execution: Execution, directory: Path, listen: str, as_json: bool
) -> None:
    from roadword.harness.hardware_in_loop.runner import run_in_real_time

    with show_progress(f"Running {grid.name} in real time") as progress:
        counters = run_in_real_time(
            grid, execution.bus, directory, listen, partial(click.echo, err=True), progress
        )
    click.echo(json.dumps(asdict(counters), indent=2) if as_json else str(counters))
