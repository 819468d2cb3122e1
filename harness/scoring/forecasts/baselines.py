"""Reference forecasters: persistence, historical average and LightGBM; test steps x horizons."""

import hashlib
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.scoring.forecasts.datasets import Task
from roadword.node.advisor.forecast import ForecastSettings, features, linear_model, transforms
from roadword.node.advisor.forecast.backtest import forward_fill
from roadword.node.advisor.forecast.covariate_selection import select_covariates
from roadword.node.advisor.forecast.knn_model import get_refit_window
from roadword.node.advisor.forecast.weather import Weather
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import require_extra

type Floats = NDArray[np.float64]
RAW_LAGS = 6
LIGHTGBM_PARAMETERS = {"objective": "l1", "num_threads": 1, "verbosity": -1}


class TimedForecasts(NamedTuple):
    values: Floats  # origins x leads
    cpu_s: float


def get_readings(task: Task, column: int) -> Floats:
    """Return the full series of the variable `column` in the site of `task`."""
    return task.models.site.values()[:, column].astype(np.float64)


def get_targets(task: Task, column: int) -> Floats:
    """Return the observed values of `column`, as test steps x leads of `task`."""
    return get_readings(task, column).take(np.add.outer(task.test_steps, task.leads))


def compute_weekly_means(task: Task, column: int) -> Floats:
    """Return each step's training mean for its time of the week, or the overall mean if there is none."""
    grid, values = task.models.site.grid, get_readings(task, column)[: task.test_start]
    slots = (grid.weekday() * DAY_S + grid.time_of_day_s()) // grid.step_s
    valid, size = np.flatnonzero(np.isfinite(values)), 7 * DAY_S // grid.step_s
    sums, counts = np.bincount(slots[valid], values[valid], size), np.bincount(slots[valid], minlength=size)
    means = np.where(counts, sums / np.maximum(counts, 1), values[valid].mean())
    return means[slots]


def forecast_naive(task: Task, column: int) -> dict[str, Floats]:
    """Return the persistence (`last`) and historical average (`average`) forecasts of `column`."""
    last = forward_fill(get_readings(task, column))[task.test_steps, None]
    average = compute_weekly_means(task, column).take(np.add.outer(task.test_steps, task.leads))
    return {"last": last.repeat(len(task.leads), axis=1), "average": average}


def load_lightgbm_forecasts(task: Task, column: int, work: Path, refit: bool = False) -> TimedForecasts:
    """Return the result of `forecast_with_lightgbm`, cached in the directory `work` by its inputs."""
    digest = hashlib.sha256(repr((task.test_start, task.leads, refit, LIGHTGBM_PARAMETERS)).encode())
    digest.update(compute_lightgbm_inputs(task, column, task.leads[-1]).tobytes())
    path = work / "lightgbm" / f"{digest.hexdigest()[:32]}.npz"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.savez(path, *forecast_with_lightgbm(task, column, refit))
    with np.load(path) as arrays:
        return TimedForecasts(arrays["arr_0"], float(arrays["arr_1"]))


def compute_lightgbm_inputs(task: Task, column: int, lead: int) -> NDArray[np.float32]:
    """Return origins x inputs: those of the forecaster's regression, raw lags, the clock and the weather."""
    profiles, values, site = task.models.profiles, get_readings(task, column), task.models.site
    steps, settings = np.arange(task.test_steps[-1] + 1), ForecastSettings()
    candidates = task.models.covariates.get_candidates(column)
    sources = select_covariates(profiles, candidates, settings.neighbours, task.test_start)
    limits = features.compute_clip_limits(profiles, sources, steps[: task.test_start])
    vectors = features.compute_features(profiles, sources, limits, settings.lags, steps)
    scales = linear_model.compute_input_scales(profiles, vectors[:, : task.test_start])
    derived = np.empty((linear_model.DERIVED_COUNT, len(steps)), np.float32)
    linear_model.derive_inputs(profiles.series, column, vectors, steps, lead, tuple(scales), derived)
    baseline = derived[linear_model.TARGET_BASELINE]
    baseline[:] = transforms.inverse_transform(profiles.scale[column], baseline)
    columns = [
        *vectors,
        *derived,
        *(np.concatenate([np.full(lag, np.nan), values])[steps] for lag in range(RAW_LAGS)),
        forward_fill(values)[steps],
        site.grid.time_of_day_s()[steps],
        site.grid.weekday()[steps],
        site.get_held_values(steps, Weather(site).columns),
    ]
    return np.column_stack(columns).astype(np.float32)


def forecast_with_lightgbm(task: Task, column: int, refit: bool = False) -> TimedForecasts:
    """Train a model per lead on the steps before the test period, and forecast `column` over that period.

    With `refit`, train instead at the steps where the forecaster refits.
    """
    with require_extra("peers"):
        import lightgbm
    profiles, values, started_s = task.models.profiles, get_readings(task, column), time.process_time()
    stops = [task.test_start]
    if refit:
        stops = sorted({get_refit_window(profiles, column, step).start for step in task.test_steps.tolist()})
    first = profiles.get_first_step(column) + profiles.max_lead  # the first day's baseline is its readings
    forecasts = np.full((len(values), len(task.leads)), np.nan)
    for lead_index, lead in enumerate(task.leads):
        inputs = compute_lightgbm_inputs(task, column, lead)
        for stop, next_stop in pairwise([*stops, len(inputs)]):
            origins = np.flatnonzero(np.isfinite(values[first + lead : stop])) + first
            if len(origins):
                model = lightgbm.train(
                    LIGHTGBM_PARAMETERS, lightgbm.Dataset(inputs[origins], values[origins + lead])
                )
                forecasts[stop:next_stop, lead_index] = model.predict(inputs[stop:next_stop], num_threads=1)
    return TimedForecasts(forecasts[task.test_steps], time.process_time() - started_s)
