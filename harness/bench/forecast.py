"""Forecast latency after an append, and backtest time compared with LightGBM."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.harness.scoring.forecasts import baselines, simulated
from roadword.harness.scoring.forecasts.datasets import Task, open_site
from roadword.node.advisor.forecast import Forecaster
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.history import Reading, Site

STEPS = 15
BACKTEST_VARIABLES = 4


def run(data: Path | None) -> Iterator[Timing]:
    """Yield timings on a simulated site, and on Aarhus if the directory `data` has it."""
    with tempfile.TemporaryDirectory() as temp_directory:
        site = simulated.generate_site(Path(temp_directory, "simulated"), seed=0)
        yield from _time_forecasts("a simulated site", site)
        if data and (data / "sensors" / "aarhus").is_dir():
            yield from _time_forecasts("Aarhus", open_site("Aarhus", data, Path(temp_directory)))


def _time_forecasts(name: str, site: Site) -> Iterator[Timing]:
    first, note = site.variables[0], f"{len(site.variables):,} variables, 3 horizons"
    Forecaster(site).forecast(variables=[first.name])  # compiles
    yield from _time_backtest(name, site)
    forecaster, times_s, week = Forecaster(site), [], 7 * 86400 // site.grid.step_s
    forecaster.forecast()
    for _ in range(STEPS):
        time_s, row = site.grid.end_s + site.grid.step_s, site.values()[-week].tolist()
        readings = [Reading(time_s, v.name, value) for v, value in zip(site.variables, row, strict=True)]
        site.append(readings, time_s)
        started_s = time.perf_counter()
        forecaster.forecast()
        times_s.append(time.perf_counter() - started_s)
    note += f"; the slowest of {STEPS} took {max(times_s):.3f}"
    yield Timing(f"forecast {name} after an append", float(np.median(times_s)), "s", note=note)


def _time_backtest(name: str, site: Site) -> Iterator[Timing]:
    from threadpoolctl import threadpool_limits

    task = Task(name, name, ModelCache(site, 1), list(range(BACKTEST_VARIABLES)))
    task.models.load_columns(task.columns, task.leads)
    with threadpool_limits(1):
        steps, leads = task.test_steps, task.leads
        knn_s = measure_best_s(
            lambda: [task.models.backtest(c, DEFAULTS, steps, leads) for c in task.columns]
        )
        lightgbm_s = measure_best_s(
            lambda: [baselines.forecast_with_lightgbm(task, c) for c in task.columns], 1
        )
    label = f"learn and backtest {BACKTEST_VARIABLES} variables of {name}"
    yield Timing(label, knn_s, "s", "LightGBM", lightgbm_s, "the last fifth, on one thread")
