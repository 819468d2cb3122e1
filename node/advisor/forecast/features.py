"""The feature vector of a variable at a step. Windows are fixed on the time grid, so none spans a gap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.common.jit import jit_inline as inlined
from roadword.node.common.jit import jit_kernel

# The setting that weights each search feature. The remaining features are used only by the regression.
SEARCH_FEATURES = (
    "latest",
    "short",
    "long",
    "level",
    "trend",
    "clock",
    "clock",
    "weekday",
    "nearby",
    "companion",
    "unrest",
)
LATEST, SHORT, LONG, LEVEL, TREND, SINE, COSINE, WEEKDAY, NEARBY, COMPANION, VOLATILITY = range(
    len(SEARCH_FEATURES)
)
PAIR, DAY, NEARBY_LONG, RECENT, BASELINE, LAST_VALUE, COUNT = range(
    len(SEARCH_FEATURES), len(SEARCH_FEATURES) + 7
)
OTHER_UNITS = (SINE, COSINE, WEEKDAY, COMPANION, VOLATILITY)  # not in the variable's own units
WINDOW_RATIO = 4  # of the long window's length to the short one's
TREND_STEPS = 4
CARRY_STEPS = 12  # for which the last reading is carried forward
CLIP_FACTOR = 10  # times the 99th percentile of absolute residuals
MAX_RESIDUAL = 1e12  # keeps sums of squares within float32
SUMS, SIZES, COUNTS = range(3)


def compute_clip_limits(
    profiles: SeasonalProfiles, sources: NDArray[np.int64], steps: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Return the limit on absolute residuals for each of `sources`, which bounds outliers in a fit."""
    sizes = np.sort(np.nan_to_num(np.abs(profiles.residual[sources[:, None], steps])))
    percentile, largest = sizes[:, int(0.99 * (len(steps) - 1))], sizes[:, -1]
    bounded = np.minimum(np.where(percentile > 0, percentile, largest), MAX_RESIDUAL)
    return np.asarray(CLIP_FACTOR * bounded)


def compute_features(
    profiles: SeasonalProfiles,
    sources: NDArray[np.int64],
    limits: NDArray[np.float32],
    lags: int,
    steps: NDArray[np.int64],
    masked: int = 0,
) -> NDArray[np.float32]:
    """Return features x `steps` (ascending). `sources` are the variable, its companion or -1, and neighbours.

    `lags` is the short window's length. The sensor's last `masked` steps are treated as missing.
    """
    features = np.empty((COUNT, len(steps)), np.float32)
    windows = (lags, profiles.max_lead, masked)
    _compute_features(profiles.series, profiles.calendar, sources, limits, steps, windows, features)
    return features


@jit_kernel
def _accumulate(residual: Any, columns: Any, limits: Any, start: int, stop: int) -> Any:
    """Return cumulative sums, absolute sums and counts of clipped residuals. Negative steps are missing."""
    totals, skipped = np.zeros((3, stop - start + 1)), max(-start, 0)
    sums, sizes = totals[SUMS, skipped + 1 :], totals[SIZES, skipped + 1 :]
    counts = totals[COUNTS, skipped + 1 :]
    for column, limit in zip(columns, limits):  # noqa: B905 - numba has no `strict`
        values = residual[column, start + skipped : max(stop, 0) * (column >= 0)]
        for index in range(len(values)):
            is_valid = values[index] == values[index]
            sums[index] += min(max(values[index], -limit), limit) if is_valid else 0
            counts[index] += is_valid
    total = size = count = 0.0
    for index in range(len(sums)):
        total, size, count = total + sums[index], size + abs(sums[index]), count + counts[index]
        sums[index], sizes[index], counts[index] = total, size, count
    return totals


@inlined
def _window_mean(totals: Any, row: int, stop: int, length: int, fallback: float, prior_weight: float) -> Any:
    """Return the mean of `length` steps before `stop`, shrunk to `fallback` by `prior_weight` readings."""
    total = totals[row, np.uint64(stop)] - totals[row, np.uint64(stop - length)]
    count = totals[COUNTS, np.uint64(stop)] - totals[COUNTS, np.uint64(stop - length)]
    mean: Any = np.float32(total + prior_weight * fallback) / np.float32(count + prior_weight)
    return mean


@jit_kernel
def _compute_features(
    series: Any, calendar: Any, sources: Any, limits: Any, steps: Any, windows: Any, out: Any
) -> None:
    lags, day, masked = windows
    long = WINDOW_RATIO * lags
    day = max(day, 2 * long)
    first, stop, column = steps[0], steps[-1] + 1, sources[0]
    residual, baseline, recent_days = series[0, column], series[1, column], series[2, column]
    target = _accumulate(series[0], sources[:1], limits[:1], first - masked - day, stop - masked)
    companion = _accumulate(series[0], sources[1:2], limits[1:2], first - masked - lags, stop - masked)
    nearby = _accumulate(series[0], sources[2:], limits[2:], first - long, stop)
    recent = 1 if masked else min(lags, 2)
    for index in range(len(steps)):
        step = np.uint64(steps[index])
        end = steps[index] - first + 1
        out[DAY, index] = mean = _window_mean(target, SUMS, end + day, day, 0.0, 4.0)
        out[LONG, index] = mean = _window_mean(target, SUMS, end + day, long, mean, 2.0)
        out[SHORT, index] = mean = _window_mean(target, SUMS, end + day, lags, mean, 1.0)
        out[LEVEL, index] = baseline[step] + mean
        out[PAIR, index] = mean = _window_mean(target, SUMS, end + day, 2, mean, 0.5)
        out[LATEST, index] = _window_mean(target, SUMS, end + day, 1, mean, 0.1)
        out[LAST_VALUE, index] = mean
        for last in range(steps[index] - masked, max(steps[index] - masked - CARRY_STEPS, -1), -1):
            if residual[last] == residual[last]:
                clipped = min(max(residual[last], -limits[0]), limits[0])
                out[LAST_VALUE, index] = clipped + baseline[last] - baseline[step]
                break
        out[NEARBY_LONG, index] = mean = _window_mean(nearby, SUMS, end + long, long, 0.0, 2.0)
        out[NEARBY, index] = _window_mean(nearby, SUMS, end + long, recent, mean, 1.0)
        out[COMPANION, index] = _window_mean(companion, SUMS, end + lags, lags, 0.0, 1.0)
        day_size = _window_mean(target, SIZES, end + day, day, 0.0, 0.1)
        out[VOLATILITY, index] = np.sqrt(_window_mean(target, SIZES, end + day, 2 * long, day_size, 4.0))
        out[TREND, index] = baseline[step + np.uint64(TREND_STEPS)] - baseline[step]
        out[BASELINE, index], out[RECENT, index] = baseline[step], recent_days[step]
        for part in range(3):
            out[SINE + part, index] = calendar[part, step]
