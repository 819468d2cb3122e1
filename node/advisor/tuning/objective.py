"""The tuning objective: forecast loss over a period that the models' training data excludes."""

import zlib
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from roadword.node.advisor.forecast import ForecastSettings, transforms
from roadword.node.advisor.forecast.knn_model import (
    KnnModel,
    Leads,
    Steps,
    get_baseline_extent,
    to_original_units,
)
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.neighbour_aggregation import VALUE
from roadword.node.advisor.forecast.results import COVERAGE
from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.advisor.history import TimeGrid, Variable

Objective = Literal["error", "accuracy"]
CONGESTED_FRACTION = 0.15  # of a variable's earlier readings
BLOCKS = 8  # subdivisions of the period, for the standard error of a difference in loss


@dataclass(frozen=True)
class DataSlice:
    """A copy of the data that an evaluation needs, up to the end of `period`. Workers need no site files."""

    grid: TimeGrid
    variables: tuple[Variable, ...]
    table: NDArray[np.float32]
    candidates: list[NDArray[np.int64]]  # per scored variable, as in `Covariates.get_candidates`
    origins: list[Steps]  # per scored variable, the steps from which it is forecast
    period: range
    leads: Leads
    objective: Objective

    @classmethod
    def from_site(
        cls,
        models: ModelCache,
        columns: list[int],
        period: range,
        leads: Leads,
        objective: Objective,
        origins: int,
    ) -> Self:
        """Copy `columns` of `site`, with about `origins` forecast origins in total that have an outcome."""
        site, candidates = models.site, [models.covariates.get_candidates(column) for column in columns]
        used = np.setdiff1d(np.concatenate(candidates), [-1])
        table, origin_steps = np.asarray(site.values())[: period.stop, used], []
        for column in used.searchsorted(columns):
            steps = np.arange(period.start, period.stop - leads[-1])
            steps = steps[np.isfinite(table[np.add.outer(steps, leads), column]).any(axis=1)]
            # Golden-ratio jitter prevents aliasing with the daily cycle.
            count = min(origins // len(columns), len(steps))
            positions = (np.arange(count) + np.arange(count) * 0.618034 % 1) * len(steps) / max(count, 1)
            origin_steps.append(np.unique(steps[positions.astype(int)]))
        grid, variables = replace(site.grid, steps=period.stop), tuple(site.variables[c] for c in used)
        candidates = [np.where(group < 0, -1, used.searchsorted(group)) for group in candidates]
        table = np.ascontiguousarray(table)
        return cls(grid, variables, table, candidates, origin_steps, period, leads, objective)

    def values(self) -> NDArray[np.float32]:
        """Return the readings, as steps x variables."""
        return self.table

    @property
    def inactive_genes(self) -> set[str]:
        """The names of the settings that have no effect on this data."""
        no_neighbours = all(len(candidates) == 2 for candidates in self.candidates)
        no_companion = all(candidates[1] < 0 for candidates in self.candidates)
        return {*["neighbours"] * no_neighbours, *["companion"] * no_companion}

    @property
    def digest(self) -> int:
        """The CRC-32 of the readings, candidates and origins."""
        return zlib.crc32(self.table.data, zlib.crc32(np.concatenate(self.candidates + self.origins).data))


class Evaluator:
    """Scores settings on a data slice. `compute_losses` is thread-safe."""

    def __init__(self, data_slice: DataSlice) -> None:
        self.data_slice, self.profiles = data_slice, SeasonalProfiles(data_slice)
        columns = np.arange(len(data_slice.variables))
        self.profiles.load(columns)
        self.profiles.extend_baseline(columns, data_slice.grid.steps + get_baseline_extent(self.profiles, 0))

    def compute_losses(self, settings: ForecastSettings, variable_index: int) -> NDArray[np.float64]:
        """Return the loss of `settings` for one variable, in each of the BLOCKS blocks of the period.

        The `error` loss is the mean absolute error relative to that of the baseline. The `accuracy` loss is
        the misclassification rate of the congestion state.
        """
        data_slice, profiles = self.data_slice, self.profiles
        candidates, origins = data_slice.candidates[variable_index], data_slice.origins[variable_index]
        column, target = candidates[0], np.add.outer(origins, data_slice.leads)
        truth, values = data_slice.table[target, column], np.full(target.shape, np.nan)
        model = KnnModel(profiles, candidates, settings, data_slice.period)
        if model.ready and len(origins):
            results, _ = model.predict(origins, data_slice.leads, COVERAGE)
            values = to_original_units(results, *model.output_scale)[..., VALUE]
        measured = np.isfinite(truth)
        truth, values = truth[measured].astype(np.float64), values[measured]
        if not len(truth):
            return np.zeros(BLOCKS)
        if data_slice.objective == "accuracy":
            sign = -1 if data_slice.variables[column].congested_when == "low" else 1
            training = sign * data_slice.table[: data_slice.period.start, column]
            threshold = np.nanquantile(training, 1 - CONGESTED_FRACTION)
            is_wrong = (sign * values > threshold) != (sign * truth > threshold)
            errors = np.where(np.isnan(values), 1.0, is_wrong)
        else:
            baseline = profiles.baseline[column, target[measured]]
            naive_errors = abs(transforms.inverse_transform(profiles.scale[column], baseline) - truth)
            penalties = naive_errors + naive_errors.mean()  # a missing forecast must score worse
            errors = np.where(np.isnan(values), penalties, abs(values - truth)) / (naive_errors.mean() or 1)
        blocks = np.arange(len(errors)) * BLOCKS // len(errors)
        return np.bincount(blocks, errors * (BLOCKS / len(errors)), BLOCKS).astype(np.float64)
