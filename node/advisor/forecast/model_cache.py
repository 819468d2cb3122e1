"""Builds a site's k-NN models on demand, over shared seasonal profiles."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.calendar_settings import load_calendar, read_calendar
from roadword.node.advisor.forecast.covariate_selection import Covariates
from roadword.node.advisor.forecast.knn_model import (
    KnnModel,
    Leads,
    Steps,
    get_baseline_extent,
    get_refit_window,
    to_original_units,
)
from roadword.node.advisor.forecast.neighbour_aggregation import RESULT_SIZE
from roadword.node.advisor.forecast.results import COVERAGE
from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles, get_max_lead
from roadword.node.advisor.forecast.settings import ForecastSettings
from roadword.node.advisor.forecast.weather import Weather
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.store import Manifest
from roadword.node.advisor.history.time_grid import DAY_S, format_duration, parse_duration_s
from roadword.node.aura.linear_scan import MAX_SCAN_QUERIES
from roadword.node.common.errors import RoadwordError

STALE_S, STALE_STEPS = 3600, 3  # a sensor is stale after a gap longer than both
MAX_HORIZONS = 168
MAX_HORIZON_S = 7 * DAY_S
MAX_THREADS = 8
QUERY_BATCH_SIZE = 4096
type Horizon = float | str | timedelta | np.timedelta64  # seconds, or text such as 15m
type Horizons = Horizon | Iterable[Horizon] | None


def map_on_threads[J, R](
    function: Callable[[J], R], jobs: Sequence[J], threads: int | None = None
) -> Iterator[R]:
    """Yield `function(job)` for `jobs` in order.

    Read-ahead is bounded, so an interrupt takes effect quickly.
    """
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(threads or min(cpus, MAX_THREADS), len(jobs))
    if threads <= 1:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = [pool.submit(function, job) for job in jobs[: 2 * threads]]
        for job in jobs[2 * threads :]:
            yield pending.pop(0).result()
            pending.append(pool.submit(function, job))
        yield from (future.result() for future in pending)


def _to_seconds(horizon: Horizon) -> float:
    if isinstance(horizon, str):
        return parse_duration_s(horizon)
    if isinstance(horizon, np.timedelta64):
        horizon = float(horizon / np.timedelta64(1, "s"))
    seconds = horizon.total_seconds() if isinstance(horizon, timedelta) else horizon
    if not (isinstance(seconds, Real) and math.isfinite(seconds)):
        raise RoadwordError(f"a horizon must be seconds, a timedelta or text such as '15m', got {horizon!r}")
    return seconds


def _get_layout(manifest: Manifest) -> object:
    variables = [(v.name, v.retired, v.hold_steps) for v in manifest.variables]
    return manifest.generation, manifest.grid.start_s, variables, manifest.places, manifest.adjacency


class ModelCache:
    """After `load_columns` returns, any number of threads may build models and backtest those columns.

    The models serve horizons up to `max_horizon_s`.
    """

    def __init__(self, site: Site, threads: int | None = None, max_horizon_s: int = DAY_S) -> None:
        self.site, self.covariates, self._weather = site, Covariates(site), Weather(site)
        self._calendar_settings = load_calendar(site)
        self._calendar = read_calendar(site, self._calendar_settings)
        self.profiles = SeasonalProfiles(site, self._calendar, max_horizon_s)
        self.threads, self._manifest = threads, site.manifest
        self._loaded: set[int] = set()
        self.built: dict[int, KnnModel] = {}  # by column
        min_timeout = max(STALE_S // site.grid.step_s, STALE_STEPS)
        self._timeout_steps = np.array([max(min_timeout, v.hold_steps) for v in site.variables], np.int64)

    @property
    def is_outdated(self) -> bool:
        """Whether the site has changed by more than `SeasonalProfiles.refresh` can apply."""
        old, new = self._manifest, self.site.manifest
        if old is not new and _get_layout(old) != _get_layout(new):
            return True
        if load_calendar(self.site) != self._calendar_settings:
            return True
        if old is not new and read_calendar(self.site, self._calendar_settings) != self._calendar:
            return True
        self._manifest = new
        return new.grid.steps + self.profiles.max_lead > self.profiles.capacity

    def refresh(self, step: int) -> None:
        """Apply new readings for a forecast at `step`, and evict the models that they invalidate."""
        profiles = self.profiles
        changed = profiles.refresh(step + 1 if step < self.site.grid.steps + profiles.max_lead else 0)
        earliest = int(changed.min(initial=profiles.steps))
        for column, model in [item for item in self.built.items() if item[1].window.start > earliest]:
            if changed[self.covariates.get_candidates(column)].min() < model.window.start:
                del self.built[column]

    def select_columns(self, names: Iterable[str] | None) -> list[int]:
        """Return the columns of `names`, or of all active numeric variables if it is None."""
        variables = self.profiles.variables
        if names is None:
            return [column for column, v in enumerate(variables) if not (v.categorical or v.retired)]
        unique_names = dict.fromkeys([names] if isinstance(names, str) else names)
        columns = [self.site.column(name) for name in unique_names]
        for column in columns:
            if variables[column].categorical:
                raise RoadwordError(f"{variables[column].name!r} holds labels; only numbers can be forecast")
        return columns

    def select_targets(self, names: Iterable[str] | None) -> list[int]:
        """Like `select_columns`, but default to the traffic variables, if the site has any."""
        columns = self.select_columns(names)
        traffic = [column for column in columns if self.profiles.variables[column].congested_when]
        return traffic if traffic and names is None else columns

    def to_leads(self, horizons_s: Horizons, max_horizon_s: int = DAY_S) -> tuple[int, ...]:
        """Convert `horizons_s` to sorted, unique step counts, rounding up."""
        step_s = self.profiles.grid.step_s
        max_lead = get_max_lead(step_s, max_horizon_s)
        if horizons_s is None:
            horizons_s = (900, 1800, 3600) if step_s <= 900 else (step_s, 2 * step_s, 3 * step_s)
        horizons = (
            [horizons_s]
            if isinstance(horizons_s, str) or not isinstance(horizons_s, Iterable)
            else horizons_s
        )
        seconds = list(map(_to_seconds, horizons))
        leads = tuple(sorted({int(-(-horizon_s // step_s)) for horizon_s in seconds}))
        if not 0 < len(leads) <= MAX_HORIZONS:
            raise RoadwordError(f"the number of horizons must be from 1 to {MAX_HORIZONS}, got {len(leads)}")
        if leads[0] < 1 or leads[-1] > max_lead:
            limit = format_duration(max_lead * step_s)
            raise RoadwordError(f"horizons must be above zero and at most {limit}, got {seconds} seconds")
        return leads

    def split_leads(self, horizons_s: Horizons) -> dict[int, Leads]:
        """Group the leads of `horizons_s` by the `max_horizon_s` of the models that serve them."""
        leads = self.to_leads(horizons_s, MAX_HORIZON_S)
        count = sum(lead <= get_max_lead(self.profiles.grid.step_s) for lead in leads)
        groups = {DAY_S: leads[:count], MAX_HORIZON_S: leads[count:]}
        return {max_horizon_s: group for max_horizon_s, group in groups.items() if group}

    def load_columns(self, columns: Sequence[int], leads: Sequence[int]) -> None:
        """Load `columns` and their covariate candidates, and extend their baselines by the largest of
        `leads`.
        """
        profiles = self.profiles
        if new := set(columns) - self._loaded:
            needed = np.unique(np.concatenate([self.covariates.get_candidates(column) for column in new]))
            needed = needed[(needed >= 0) & ~profiles.loaded[needed]]
            list(map_on_threads(profiles.load, np.array_split(needed, len(needed) // 64 + 1), self.threads))
            self._loaded |= new
        profiles.extend_baseline(
            np.array(columns, np.int64), profiles.steps + get_baseline_extent(profiles, max(leads))
        )

    def is_fresh(self, column: int, steps: Steps) -> NDArray[np.bool_]:
        """Return whether the sensor of `column` had reported within its timeout, at each ascending step."""
        timeout = self._timeout_steps[column]
        start = max(int(steps[0] - timeout), 0)
        live = np.flatnonzero(self._is_live(np.array([column]), start, int(steps[-1]) + 1)) + start
        return np.asarray(live.searchsorted(steps, "right") > live.searchsorted(steps - timeout))

    def find_last_seen(self, columns: Sequence[int], step: int) -> tuple[Steps, NDArray[np.bool_]]:
        """Return each loaded column's last live step up to `step` (or -1), and whether that is fresh."""
        selected = np.array(columns, np.int64)
        timeouts, stop = self._timeout_steps[selected], max(min(step + 1, self.site.grid.steps), 0)
        start = max(stop - 1 - int(timeouts.max(initial=0)), 0)
        live = self._is_live(selected, start, stop)
        last_seen = np.where(live, np.arange(start, stop)[:, None], -1).max(axis=0, initial=-1)
        for row in np.flatnonzero(last_seen < 0).tolist():
            is_valid = np.isfinite(self.profiles.residual[columns[row], :start])
            last_seen[row] = np.flatnonzero(is_valid).max(initial=-1)
        return last_seen, (last_seen >= 0) & (step - last_seen <= timeouts) & (step < self.profiles.steps)

    def _is_live(self, columns: NDArray[np.int64], start: int, stop: int) -> NDArray[np.bool_]:
        rows, counters = np.asarray(self.site.values())[start:stop], self.covariates.counters[columns]
        live: NDArray[np.bool_] = np.isfinite(rows[:, columns]) | (rows[:, counters] == 0) & (counters >= 0)
        return live

    def build_model(
        self, column: int, settings: ForecastSettings, step: int, masked: int = 0, linear_scan: bool = False
    ) -> KnnModel:
        """Build the model of `column` for the refit window that contains `step`."""
        steps = get_refit_window(self.profiles, column, step)
        candidates = self.covariates.get_candidates(column)
        return KnnModel(self.profiles, candidates, settings, steps, masked, linear_scan, self._weather)

    def iterate_models(
        self, column: int, settings: ForecastSettings, steps: Steps, masked: int = 0
    ) -> Iterator[tuple[KnnModel, slice]]:
        """Yield each model that serves the ascending `steps`, with the slice of `steps` that it serves."""
        start = 0
        while start < len(steps):
            step = int(steps[start])
            end = int(steps.searchsorted(get_refit_window(self.profiles, column, step).stop))
            model = self.build_model(column, settings, step, masked, end - start <= MAX_SCAN_QUERIES)
            for first in range(start, end, QUERY_BATCH_SIZE) if model.ready else ():
                yield model, slice(first, min(first + QUERY_BATCH_SIZE, end))
            start = end

    def backtest(
        self, column: int, settings: ForecastSettings, steps: Steps, leads: Leads, coverage: float = COVERAGE
    ) -> NDArray[np.float64]:
        """Return the forecast from each ascending step: steps x leads x RESULT_SIZE, or NaN."""
        results = np.full((len(steps), len(leads), RESULT_SIZE), np.nan)
        if len(steps):
            fresh = np.flatnonzero(self.is_fresh(column, steps))
            for model, part in self.iterate_models(column, settings, steps[fresh]):
                scaled, _ = model.predict(steps[fresh[part]], leads, coverage)
                results[fresh[part]] = to_original_units(scaled, *model.output_scale)
        return results
