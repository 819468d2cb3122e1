"""The linear forecast of a variable: a regression for each lead, on its features and on derived inputs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast import features, regression
from roadword.node.advisor.forecast.features import BASELINE, LAST_VALUE, LATEST, LONG, SHORT, VOLATILITY
from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.common.jit import jit_inline, jit_kernel

# The derived inputs follow the features in a row of coefficients. The first three are reference forecasts.
PERSISTENCE, TARGET_BASELINE, SMOOTHED_BASELINE = range(3)
TARGET_RECENT, LEVEL_TERMS, TREND_TERMS, VOLATILITY_TERMS, DERIVED_COUNT = 3, 4, 6, 8, 10
SMOOTHING_RADIUS_S = 1800
MAX_Z_SCORE = 3.0  # of a baseline, or of its change, in an interaction term
REFERENCE_RIDGE = 2.0  # in records
WEATHER_RIDGE = 20.0  # low, because weather inputs have passed a significance test
RIDGE_SCALE = 8000.0  # divided by the square root of the record count, gives the other inputs' ridge


class InputScales(NamedTuple):
    """The constants of the derived inputs."""

    baseline_mean: float
    baseline_deviation: float
    mean_volatility: float
    smoothing_radius: int  # in steps
    max_lead: int
    has_event: NDArray[np.bool_]  # by step


def get_smoothing_radius(step_s: int) -> int:
    """Return the number of steps on each side of a target over which its baseline is smoothed."""
    return max(SMOOTHING_RADIUS_S // step_s, 1)


def compute_input_scales(profiles: SeasonalProfiles, records: NDArray[np.float32]) -> InputScales:
    """Return the scales of the feature vectors `records` (features x records)."""
    baselines, volatility = records[BASELINE].astype(np.float64), float(records[VOLATILITY].mean())
    radius = get_smoothing_radius(profiles.grid.step_s)
    return InputScales(
        float(baselines.mean()),
        float(baselines.std()) + 1e-9,
        volatility + 1e-9,
        radius,
        profiles.max_lead,
        profiles.has_event,
    )


def fit_coefficients(
    series: NDArray[np.float32],
    column: int,
    records: NDArray[np.float32],
    steps: NDArray[np.int64],
    lead: int,
    scales: InputScales,
    targets: NDArray[np.float32],
) -> NDArray[Any]:
    """Regress the residuals `targets`, `lead` steps after `steps`, on `records` and the derived inputs."""
    count = len(records)
    inputs = np.empty((count + DERIVED_COUNT, len(steps)), np.float32)
    inputs[:count] = records
    derive_inputs(series, column, records, steps, lead, tuple(scales), inputs[count:])
    same_units = np.ones(len(inputs), np.bool_)
    same_units[[*features.OTHER_UNITS, *range(features.COUNT, count)]] = False
    # On a short history, the fit reduces to a weighted combination of the reference forecasts.
    ridge = np.full(len(inputs), RIDGE_SCALE / np.sqrt(np.isfinite(targets).sum() + 1))
    ridge[[SHORT, LONG, *range(count, count + SMOOTHED_BASELINE + 1)]] = REFERENCE_RIDGE
    ridge[features.COUNT : count] = WEATHER_RIDGE
    # If persistence predicts well, fit its error, so that regularization shrinks towards it.
    persistence = inputs[count + PERSISTENCE]
    gain = np.float32(regression.reduces_error(persistence, targets))
    coefficients = regression.fit_huber(inputs, targets - gain * persistence, same_units, ridge)
    coefficients[count + PERSISTENCE] += gain
    return coefficients


@jit_inline
def _to_z_score(difference: Any, deviation: float) -> Any:
    return min(max(difference * np.float32(1 / deviation), np.float32(-MAX_Z_SCORE)), np.float32(MAX_Z_SCORE))


@jit_kernel
def derive_inputs(
    series: Any, column: int, vectors: Any, steps: Any, lead: int, scales: Any, out: Any
) -> None:
    """Write DERIVED_COUNT inputs x `steps` to `out`: terms of the target time, and interactions."""
    mean, deviation, mean_volatility, radius, max_lead, has_event = scales
    radius = min(radius, max_lead - lead)  # a later baseline would depend on readings after the origin
    baseline, recent, half_radius = series[1, column], series[2, column], (radius + 1) // 2
    for index in range(len(steps)):
        target = steps[index] + lead
        value = baseline[np.uint64(target)]
        outer = baseline[np.uint64(max(target - radius, 0))] + baseline[np.uint64(target + radius)]
        inner = baseline[np.uint64(max(target - half_radius, 0))] + baseline[np.uint64(target + half_radius)]
        out[TARGET_BASELINE, index] = value
        smoothed = value if has_event[np.uint64(target)] else (outer + inner) * np.float32(0.25)
        out[SMOOTHED_BASELINE, index] = smoothed - value  # smoothing would flatten the peak of an event
        out[TARGET_RECENT, index] = recent[np.uint64(target)]
    for index in range(len(steps)):
        value, latest, long = out[TARGET_BASELINE, index], vectors[LATEST, index], vectors[LONG, index]
        change, volatility = value - vectors[BASELINE, index], vectors[VOLATILITY, index]
        out[PERSISTENCE, index] = vectors[LAST_VALUE, index] - change
        level, trend = _to_z_score(value - np.float32(mean), deviation), _to_z_score(change, deviation)
        out[LEVEL_TERMS, index], out[LEVEL_TERMS + 1, index] = latest * level, long * level
        out[TREND_TERMS, index], out[TREND_TERMS + 1, index] = latest * trend, long * trend
        contrast = (volatility - np.float32(mean_volatility)) / (volatility + np.float32(mean_volatility))
        out[VOLATILITY_TERMS, index] = latest * contrast
        out[VOLATILITY_TERMS + 1, index] = vectors[SHORT, index] * contrast


@jit_kernel
def predict_linear(
    series: Any, column: int, vectors: Any, steps: Any, leads: Any, scales: Any, fits: Any
) -> Any:
    """Return the predictions of the regressions `fits`, leads x steps."""
    linear = np.empty((len(leads), len(steps)), np.float32)
    derived, count = np.empty((DERIVED_COUNT, len(steps)), np.float32), len(vectors)
    for lead_index in range(len(leads)):
        fit, row = fits[lead_index], linear[lead_index]
        derive_inputs(series, column, vectors, steps, leads[lead_index], scales, derived)
        for index in range(len(steps)):
            row[index] = derived[TARGET_BASELINE, index] + fit[-1]
        for term in range(count + DERIVED_COUNT):
            values, slope = vectors[term] if term < count else derived[term - count], fit[term]
            for index in range(len(steps)):
                row[index] += slope * values[index]
    return linear
