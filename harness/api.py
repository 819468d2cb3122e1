"""The Python API for simulations and sweeps. docs/sweeps.md has examples."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, SupportsIndex

from msgspec import structs

from roadword.harness.experiments.execution import Execution
from roadword.harness.experiments.experiment import run_experiment
from roadword.harness.experiments.policy_resolution import resolve_plugin_path, resolve_policy_paths
from roadword.harness.experiments.sweeps.grid import GridPoint, ParameterGrid, load_grid
from roadword.harness.experiments.sweeps.output import build_sweep_rows, summarize_sweep, write_sweep
from roadword.harness.experiments.sweeps.runner import run_sweep
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.output.csv_export import build_run_rows
from roadword.harness.output.json_export import summarize_experiment
from roadword.harness.output.tidy_tables import Points, iter_rows, list_columns
from roadword.harness.output.writer import prepare_output_directory, write_report
from roadword.harness.results import TABLE_COLUMNS
from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError, require_extra
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.strategies.strategy import DisseminationStrategy
from roadword.node.plugins.policy_registry import POLICIES, PROTOCOLS
from roadword.node.policy import ProtocolSpec

__all__ = ["RoadwordError", "simulate", "sweep"]

type RankerLike = Ranker | type[Ranker] | Callable[[Candidates], Column] | str | Path
type StrategyLike = type[DisseminationStrategy] | ProtocolSpec | str
type ApplicationLike = type[VehicleApplication] | str
_PLUGIN_MODULE = "roadword_api_plugins"  # a temporary module, through which in-memory plugins load by name


class _Tables:
    _points: Points
    _run_rows: list[dict[str, Any]]

    def to_frame(self, table: str = "results") -> Any:
        """Return the content of the file `table`.csv as a pandas DataFrame."""
        if table not in (names := ("results", *TABLE_COLUMNS)):
            raise RoadwordError(f"unknown table {table!r}; choose from {', '.join(names)}")
        with require_extra("pandas"):
            from pandas import DataFrame
        if table == "results":
            return DataFrame(self._run_rows)
        return DataFrame(list(iter_rows(self._points, table)), columns=list_columns(self._points, table))


class SimulationResults(dict[str, Any], _Tables):
    """The content of results.json, with the other result tables through `to_frame`."""


class SweepResults(list[dict[str, Any]], _Tables):
    """The rows of results.csv, with the other result tables through `to_frame`."""


def simulate(
    scenario: str | Path = "accident",
    *,
    rankers: Mapping[str, RankerLike] | None = None,
    protocol: str = "roadword",
    strategies: Mapping[str, StrategyLike] | None = None,
    applications: Mapping[ApplicationLike, dict[str, Any]] | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> SimulationResults:
    """Run `scenario` and return the content of results.json. If `out` is set, write the report there.

    Each entry of `rankers` runs under `protocol` as an additional policy, and so does each of `strategies`.
    `applications` gives the parameters of each application that all nodes run. `options` are `fleet`, `bus`,
    `jobs`, `scheduler`, and any key of a scenario file, with a dict for a table.
    """
    with _prepare_grid(scenario, rankers, protocol, strategies, applications, options) as (grid, execution):
        if grid.axes:
            raise RoadwordError(f"{grid.axes[0]} is a list, which defines a sweep; call sweep()")
        if out:
            prepare_output_directory(Path(out))
        experiment = run_experiment(grid.points[0].scenario, grid.name, execution=execution, specs=grid.specs)
    if out:
        write_report(experiment, Path(out))
    results = SimulationResults(summarize_experiment(experiment))
    results._points, results._run_rows = [({}, experiment)], build_run_rows(results)
    return results


def sweep(
    scenario: str | Path = "accident",
    *,
    rankers: Mapping[str, RankerLike] | None = None,
    protocol: str = "roadword",
    strategies: Mapping[str, StrategyLike] | None = None,
    applications: Mapping[ApplicationLike, dict[str, Any]] | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> SweepResults:
    """Run `simulate` for every combination of the list-valued keys, and return the rows of results.csv.

    The sweep resumes from `out`, unless a plugin is an in-memory object, which has no cache key.
    """
    with (
        _prepare_grid(scenario, rankers, protocol, strategies, applications, options) as (grid, execution),
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        if not grid.axes:
            raise RoadwordError(f"scenario {grid.name!r} has no list-valued key to sweep; call simulate()")
        if out:
            prepare_output_directory(Path(out))
        is_cacheable = _PLUGIN_MODULE not in repr((grid.specs, grid.points))
        result = run_sweep(grid, Path(out if out and is_cacheable else temporary_directory), execution)
    if out:
        write_sweep(result, Path(out))
    rows = build_sweep_rows(summarize_sweep(result))
    results = SweepResults(rows)
    results._points, results._run_rows = result.points, rows
    return results


@contextmanager
def _prepare_grid(
    scenario: str | Path,
    rankers: Any,
    protocol: str,
    strategies: Any,
    applications: Any,
    options: dict[str, Any],
) -> Iterator[tuple[ParameterGrid, Execution]]:
    """Validate the API's arguments, and keep in-memory plugins importable until the context exits."""
    for argument, value in {
        "rankers": rankers,
        "strategies": strategies,
        "applications": applications,
    }.items():
        if not isinstance(value, Mapping | None):
            raise RoadwordError(f"{argument}: expected a dict, got {value!r}")
    if str(protocol).strip().lower() not in PROTOCOLS:
        raise RoadwordError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    fleet, bus, jobs, scheduler = (options.pop(key, None) for key in ("fleet", "bus", "jobs", "scheduler"))
    if not isinstance(jobs, SupportsIndex | None):
        raise RoadwordError(f"jobs: expected an integer, got {jobs!r}")
    # The default is one job, because spawned workers import the caller's script, which then needs a guard.
    execution = Execution.from_options(fleet, bus, int(jobs or 0) or (None if scheduler else 1), scheduler)
    module = ModuleType(_PLUGIN_MODULE)

    def register_plugin(name: str, plugin: Any) -> str:
        """Return the spec of `plugin`. Its `name` appears in error messages."""
        if isinstance(plugin, str | Path):
            return resolve_plugin_path(str(plugin), Path())
        if execution != Execution(jobs=1):
            raise RoadwordError(
                f"other processes cannot import {name!r}; put it in a file and pass 'FILE.py:Class'"
            )
        attribute = name if name.isidentifier() and not hasattr(module, name) else f"_{len(vars(module))}"
        setattr(module, attribute, plugin)
        return f"{_PLUGIN_MODULE}:{attribute}"

    specs = {name: register_plugin(name, strategy) for name, strategy in (strategies or {}).items()}
    for name, ranker in (rankers or {}).items():
        specs[name] = resolve_policy_paths(f"{protocol}:{register_plugin(name, _to_factory(ranker))}", Path())
    if taken := [name for name in specs if name.strip().lower() in (*POLICIES, *REFERENCE_POLICIES)]:
        raise RoadwordError(f"{taken[0]!r} is the name of a built-in policy; choose another")
    if specs and options.get("policies") in ([], ()):
        options["policies"] = list(specs)
    if applications:
        tables = {
            register_plugin(getattr(key, "__name__", ""), key): table for key, table in applications.items()
        }
        options["node"] = options.get("node", {}) | {"applications": tables}
    if isinstance(channel := options.get("channel"), dict) and (model := channel.get("model")):
        models = [
            register_plugin(choice.__name__, choice) if isinstance(choice, type) else choice
            for choice in (model if isinstance(model, list | tuple) else [model])
        ]
        options["channel"] = channel | {"model": models if isinstance(model, list | tuple) else models[0]}
    grid = load_grid(scenario, **options)
    points = [
        GridPoint(values, structs.replace(point_scenario, policies=(*point_scenario.policies, *specs)))
        for values, point_scenario in grid.points
    ]
    sys.modules[_PLUGIN_MODULE] = module
    try:
        yield replace(grid, points=points, specs=grid.specs | specs), execution
    except OSError as error:  # for example, `out` is an existing file
        raise RoadwordError(str(error)) from error
    finally:
        del sys.modules[_PLUGIN_MODULE]


def _to_factory(ranker: Any) -> Any:
    """Return `ranker` as something that a ranker spec can name: a path, or a callable without arguments."""
    if isinstance(ranker, type | str | Path):
        return ranker
    return lambda: ranker if hasattr(ranker, "score") else SimpleNamespace(score=ranker)
