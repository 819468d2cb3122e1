"""Imputation of missing readings from the sensor's earlier readings and its neighbours' current ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.knn_model import Steps, to_original_units
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.neighbour_aggregation import RESULT_SIZE
from roadword.node.advisor.forecast.results import MAX_REPORTED_MATCHES
from roadword.node.advisor.forecast.settings import ForecastSettings

# A gap is matched against records whose own readings are masked for a similar number of steps.
MASK_LENGTHS = np.array([1, 3, 12, 48])


class Estimates(NamedTuple):
    results: NDArray[np.float64]  # steps x RESULT_SIZE, or NaN
    fresh: NDArray[np.bool_]  # whether recent data was available
    matches: Steps  # steps x MAX_REPORTED_MATCHES


def impute_readings(
    models: ModelCache,
    column: int,
    settings: ForecastSettings,
    steps: Steps,
    coverage: float,
    gap: int | None = None,
) -> Estimates:
    """Impute `column` at the ascending `steps`; with `gap`, as if each were that many steps into a gap.

    More than a day into a gap, an estimate requires a neighbour with fresh data.
    """
    profiles = models.profiles
    observed = np.flatnonzero(np.isfinite(profiles.residual[column, : steps[-1]]))
    previous = np.append(-1, observed)[observed.searchsorted(steps)]
    ages = steps - previous if gap is None else np.full(len(steps), gap)
    masked = MASK_LENGTHS[MASK_LENGTHS.searchsorted(ages, "right") - 1]
    results, fresh = np.full((len(steps), RESULT_SIZE), np.nan), ages <= profiles.max_lead
    matches = np.zeros((len(steps), MAX_REPORTED_MATCHES), np.int64)
    for length in np.unique(masked).tolist():
        selected = np.flatnonzero(masked == length)
        for model, part in models.iterate_models(column, settings, steps[selected], length):
            rows = selected[part]
            for neighbour in model.sources[2:] if not fresh[rows].all() else ():
                fresh[rows] |= models.is_fresh(neighbour, steps[rows])
            if len(rows := rows[fresh[rows]]):
                scaled, ids = model.predict(steps[rows], (0,), coverage)
                results[rows] = to_original_units(scaled, *model.output_scale)[:, 0]
                matches[rows] = model.steps[ids[:, :MAX_REPORTED_MATCHES]]
    return Estimates(results, fresh, matches)
