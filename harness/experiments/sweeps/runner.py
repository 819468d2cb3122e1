"""Runs a grid, and reuses the stored results of earlier invocations."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from roadword.harness.experiments.execution import Execution, RunSpec
from roadword.harness.experiments.experiment import open_drivable_map, plan_experiment
from roadword.harness.experiments.process_pool import ProgressCallback
from roadword.harness.experiments.sweeps.grid import ParameterGrid
from roadword.harness.experiments.sweeps.store import RunStore
from roadword.harness.results import Experiment, RunResult
from roadword.node.roads.network import RoadMap


@dataclass(frozen=True)
class SweepResult:
    name: str
    axes: list[str]
    points: list[tuple[dict[str, Any], Experiment]]  # the axis values and the results of each grid point
    reused_count: int  # runs loaded from the store
    wall_s: float


def run_sweep(
    grid: ParameterGrid,
    output_directory: Path,
    execution: Execution,
    progress: ProgressCallback = float,
    on_start: Callable[[int, int], object] = lambda run_count, reused_count: None,
) -> SweepResult:
    """Run every point of `grid`, and store each run in `output_directory` as soon as it completes.

    `on_start` receives the total number of runs and the number of reused runs.
    """
    start_s, load_map = time.perf_counter(), cache(open_drivable_map)
    plans = [plan_experiment(point.scenario, grid.specs, load_map) for point in grid.points]
    store = RunStore(output_directory / "runs")
    specs_per_plan = [
        {store.compute_key(spec, plan.roads, execution): spec for spec in plan.list_runs(False)}
        for plan in plans
    ]
    runs: dict[str, RunResult] = {}
    pending: defaultdict[RoadMap, dict[str, RunSpec]] = defaultdict(dict)
    for plan, specs in zip(plans, specs_per_plan, strict=True):
        for key, spec in specs.items():
            if run := store.load(key):
                runs[key] = run
            else:
                pending[plan.roads][key] = spec
    reused_count, pending_count = len(runs), sum(map(len, pending.values()))
    on_start(reused_count + pending_count, reused_count)

    def run_on_map(roads: RoadMap, specs: dict[str, RunSpec]) -> None:
        keys = sorted(specs, key=lambda key: _get_schedule_key(specs[key]))
        completed_count = len(runs) - reused_count
        results = execution.run(
            roads,
            [specs[key] for key in keys],
            lambda fraction: progress((completed_count + fraction * len(keys)) / pending_count),
            lambda index, run: store.save(keys[index], run),
        )
        runs.update(zip(keys, results, strict=True))

    for roads, specs in pending.items():
        run_on_map(roads, specs)
    points = []
    for point, plan, specs in zip(grid.points, plans, specs_per_plan, strict=True):
        point_runs = [runs[key] for key in specs]
        wall_s = sum(run.wall_s for run in point_runs)
        points.append((point.values, plan.build_experiment(grid.name, point_runs, wall_s)))
    return SweepResult(grid.name, grid.axes, points, reused_count, time.perf_counter() - start_s)


def _get_schedule_key(spec: RunSpec) -> tuple[int, float]:
    """Order by seed, so that an interrupted sweep has complete seeds, then longest processing time first."""
    return spec.seed, -spec.scenario.vehicles * spec.scenario.minutes
