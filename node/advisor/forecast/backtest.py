"""Backtests: past forecasts beside the actual values, and their errors beside those of persistence."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.knn_model import Steps
from roadword.node.advisor.forecast.model_cache import Horizons, ModelCache
from roadword.node.advisor.forecast.neighbour_aggregation import HIGH
from roadword.node.advisor.forecast.results import COVERAGE
from roadword.node.advisor.forecast.settings import UNTUNED, TunedSettings
from roadword.node.advisor.history import Quantity, Site, TimeGrid, Variable
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import RoadwordError

type Floats = NDArray[np.float64]
COLUMNS = ("forecast", "low", "high", "actual", "persistence")
CONGESTED_SLOWDOWN = 1.5


class ErrorSummary(NamedTuple):
    """Mean absolute errors over the `forecast_count` forecasts that have an actual value."""

    quantity: str  # or the variable's name, if it is not traffic
    congested: bool  # whether only congested origins are scored
    horizon_min: float
    forecast_count: int
    error: float
    persistence_error: float
    coverage: float


def select_steps(grid: TimeGrid, from_s: float | None, until_s: float | None) -> Steps:
    """Return the steps from `from_s` to `until_s` inclusive, which default to the history's bounds."""
    if not grid.steps:
        raise RoadwordError("the site has no readings yet")
    first = 0 if from_s is None else max(int(grid.ceil_to_steps(np.array(from_s))), 0)
    stop = grid.steps if until_s is None else min(grid.step_at(until_s) + 1, grid.steps)
    if first >= stop:
        extent = f"{grid.format(grid.start_s)} to {grid.format(grid.end_s)}"
        raise RoadwordError(f"--from and --until select no step of the history, which runs from {extent}")
    return np.arange(first, stop)


def forward_fill(values: Floats) -> Floats:
    """Return `values` with every non-finite element replaced by the last finite one, if any."""
    return values[np.maximum.accumulate(np.where(np.isfinite(values), np.arange(len(values)), 0))]


def flag_congested_steps(variable: Variable, values: Floats) -> NDArray[np.bool_]:
    """Flag each reading of a speed or journey time that is, like the previous step's, CONGESTED_SLOWDOWN
    times slower than the median of `values`.
    """
    if variable.quantity not in (Quantity.SPEED, Quantity.JOURNEY_TIME) or np.isnan(values).all():
        return np.zeros(len(values), np.bool_)
    median = np.nanmedian(values)
    is_speed = variable.quantity is Quantity.SPEED
    is_slow = values * CONGESTED_SLOWDOWN < median if is_speed else values > median * CONGESTED_SLOWDOWN
    return np.append(False, is_slow[1:] & is_slow[:-1])


class Backtest:
    """Forecasts of `variables` from each of `steps`. `run_column` may be called from several threads."""

    def __init__(
        self,
        site: Site,
        steps: Steps,
        horizons_s: Horizons,
        variables: Iterable[str] | None,
        tuned: Mapping[str, TunedSettings],
        threads: int | None = None,
        coverage: float = COVERAGE,
    ) -> None:
        self._site, self._steps, self._tuned, self._coverage = site, steps, tuned, coverage
        daily = ModelCache(site, threads)
        self.columns = daily.select_targets(variables)
        self._groups = [
            (daily if max_horizon_s == DAY_S else ModelCache(site, threads, max_horizon_s), leads)
            for max_horizon_s, leads in daily.split_leads(horizons_s).items()
        ]
        self.leads = tuple(lead for _, leads in self._groups for lead in leads)
        for models, leads in self._groups:
            models.load_columns(self.columns, leads)
        self._totals: dict[int, NDArray[Any]] = {}

    def run_column(self, column: int) -> Floats:
        """Return steps x leads x COLUMNS for the variable `column`, with NaN where a value is missing."""
        variable, steps = self._site.variables[column], self._steps
        splits = self._tuned.get(variable.name, UNTUNED).split_steps(self._site.grid, steps)
        results = np.hstack(
            [
                np.concatenate([models.backtest(column, *split, leads, self._coverage) for split in splits])
                for models, leads in self._groups
            ]
        )
        values = self._site.values()[:, column].astype(np.float64)
        actual = np.append(values, np.nan).take(np.add.outer(steps, self.leads), mode="clip")
        persistence = np.broadcast_to(forward_fill(values)[steps, None], actual.shape)
        forecast, low, high = results[..., : HIGH + 1].transpose(2, 0, 1)
        is_covered = (low <= actual) & (actual <= high)
        terms = np.array(
            [np.ones_like(actual), abs(forecast - actual), abs(persistence - actual), is_covered]
        )
        terms[:, np.isnan(terms).any(axis=0)] = 0
        congested = terms[:, flag_congested_steps(variable, values)[steps]]
        self._totals[column] = np.array([terms.sum(axis=1).T, congested.sum(axis=1).T])
        return np.dstack([forecast, low, high, actual, persistence])

    def summarize_errors(self) -> list[ErrorSummary]:
        """Return the errors by quantity and horizon, after `run_column` has run for every column."""
        totals: dict[str, Any] = defaultdict(float)
        for column in self.columns:
            variable = self._site.variables[column]
            totals[variable.quantity.value if variable.congested_when else variable.name] += self._totals[
                column
            ]
        return [
            ErrorSummary(
                name, congested, lead * self._site.grid.step_s / 60, int(count), *(s / count for s in sums)
            )
            for name, subsets in totals.items()
            for congested, rows in zip((False, True), subsets.tolist(), strict=True)
            for lead, (count, *sums) in zip(self.leads, rows, strict=True)
            if count
        ]
