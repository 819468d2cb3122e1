"""Calibrates each variable's control chart on its own history: a scale by hour, and a threshold."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.detect.rules import BLOCKS_PER_DAY, DetectorSettings
from roadword.node.advisor.history.time_grid import HOUR_S
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import is_weekend

DAILY_DECAY = 0.965  # of the residual sums: a half-life of 20 days
ADJACENT_HOUR_WEIGHT, OTHER_DAY_TYPE_WEIGHT = 0.5, 0.1
PRIOR_HOURS = 3  # shrinks an hour's mean residual to that of all hours
HISTORY_DAYS = 42
UPPER_QUANTILE = 0.8  # with the median, it determines the Gumbel fit; incidents lie above it
PRIOR_MEDIAN, PRIOR_SCALE, PRIOR_BLOCKS = 1.0, 0.6, 100
MAX_GUMBEL_SCALE = 3 * PRIOR_SCALE  # so that very frequent incidents are still detected
MIN_THRESHOLD = 2.0


class Calibration(NamedTuple):
    """The parameters of one day's control charts."""

    scales: Values  # hours x variables; divides the residual
    clip_limits: Values  # hours x variables; bounds an absolute residual in the sums for later scales
    thresholds: Values  # by variable, in standard deviations


class Calibrator:
    """Calibrates thresholds that a variable's normal variation exceeds `exceedances_per_day` times."""

    def __init__(self, settings: DetectorSettings, step_s: int, exceedances_per_day: float) -> None:
        self._settings, self._prior_readings = settings, PRIOR_HOURS * HOUR_S / step_s
        self._probability = exceedances_per_day / BLOCKS_PER_DAY
        self._block_maxima: dict[int, Values] = {}  # by the following day: variables x blocks

    def begin_day(self, day: int, states: NDArray[np.void]) -> Calibration:
        """Return the calibration of `day`, and reset the daily statistics in `states`."""
        maxima = states["block_maxima"]
        if np.isfinite(maxima).any():
            self._block_maxima[day] = np.where(np.isfinite(maxima), maxima, np.nan).astype(np.float32)
            for expired_day in list(self._block_maxima)[:-HISTORY_DAYS]:
                del self._block_maxima[expired_day]
        maxima[:] = -np.inf
        states["residual_sums"] *= DAILY_DECAY
        history = np.hstack([np.full((len(states), 1), np.nan, np.float32), *self._block_maxima.values()])
        thresholds = compute_return_levels(history, self._probability)
        return Calibration(*self._compute_scales(day, states["residual_sums"]), thresholds)

    def _compute_scales(self, day: int, sums: NDArray[np.float32]) -> tuple[Values, Values]:
        """Return the scales and clip limits of `day` from `sums`: variables x day types x 2 x hours."""
        day_type, totals = int(is_weekend(day)), sums.sum(axis=(1, 3))
        means = totals[:, :1] / np.maximum(totals[:, 1:], 1e-9)
        hourly = sums[:, day_type] + OTHER_DAY_TYPE_WEIGHT * sums[:, 1 - day_type]
        hourly += ADJACENT_HOUR_WEIGHT * (np.roll(hourly, 1, axis=2) + np.roll(hourly, -1, axis=2))
        relative = np.divide(hourly[:, 0], means, out=hourly[:, 1].copy(), where=means > 0)
        ratios = (relative + self._prior_readings) / (hourly[:, 1] + self._prior_readings)
        scales = ratios**self._settings.scale_exponent
        limits = np.where(means > 0, self._settings.clip_residual * means * scales, np.inf)
        return np.ascontiguousarray(scales.T, np.float32), np.ascontiguousarray(limits.T, np.float32)


def compute_return_levels(maxima: Values, probability: float) -> Values:
    """Return the level that a block maximum exceeds with `probability`, for each row of `maxima`.

    A Gumbel distribution is fitted to two quantiles, and shrunk to a prior. NaN is ignored.
    """
    ordered, counts, rows = np.sort(maxima), np.isfinite(maxima).sum(axis=1), np.arange(len(maxima))
    medians, uppers = (
        np.nan_to_num(ordered[rows, (counts * quantile).astype(np.intp)])
        for quantile in (0.5, UPPER_QUANTILE)
    )
    median_variate, upper_variate = (-math.log(-math.log(quantile)) for quantile in (0.5, UPPER_QUANTILE))
    weights = counts / (counts + PRIOR_BLOCKS)
    scales = PRIOR_SCALE + weights * ((uppers - medians) / (upper_variate - median_variate) - PRIOR_SCALE)
    levels = PRIOR_MEDIAN + weights * (medians - PRIOR_MEDIAN)
    levels += np.minimum(scales, MAX_GUMBEL_SCALE) * (-math.log(probability) - median_variate)
    return np.asarray(np.maximum(levels, MIN_THRESHOLD), np.float32)
