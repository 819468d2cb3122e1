"""Scores each sensor's deviation from its baseline, with every reading weighted by its vehicle count."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.detect import rules
from roadword.node.advisor.detect.detector import Detector
from roadword.node.advisor.detect.rules import Flag
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import get_day_type, is_weekend

WINDOW_S = 900
HALF_WEIGHT_VEHICLES = 8.0  # a window with this many vehicles has its level halved
ASSUMED_VEHICLES_PER_S = 1 / 15  # the weight of a reading that has no count
MAX_LOG_RATIO = math.log(4)  # limits the effect of one reading
MIN_LOG_RATIO = math.log(1.2)  # of a reading whose vehicles support an alarm
MIN_DEVIATING_VEHICLES = 3  # so that normal traffic around one slow vehicle is no support
LOG_RATIO_PER_SIGMA = 0.2  # puts an OTHER quantity, which may be negative, on the same scale
ONSET_WEIGHT = 0.5  # of the previous window's level, so that a sudden change scores higher
MAX_PREVIOUS_LEVEL = math.log(1.7)  # limits that discount, so that a severe, gradual change scores high
MINIMUM_WEIGHT = 0.3  # of the window's best reading, so that a sustained change scores higher
PRIOR_SENSORS = 100  # shrinks the site's mean level, which is subtracted from each score
COLD_START_FACTOR = 1.3  # divides the scores of the first day of each type, whose baseline is unreliable
SCALE_EXPONENT = 0.2  # 0 would rank by level alone, and 1 by z-score alone
SCALE_DAYS, SCALE_SLOTS = 28, 48
PRIOR_VARIANCE, PRIOR_WINDOWS, PRIOR_SLOT_WINDOWS = 0.01, 20, 36


class Significance(NamedTuple):
    """Arrays of steps x sensors, for the window of WINDOW_S that ends at each step."""

    levels: Values  # the weighted mean log ratio to the baseline; positive is worse
    scores: Values  # comparable between sensors
    vehicle_counts: Values  # infinite if the sensor has no relevant count
    is_supported: NDArray[np.bool_]  # enough of those vehicles are in readings that deviate
    is_recovered: NDArray[np.bool_]  # the step has a reading that does not deviate


class SignificanceScorer:
    """Scores the `primary` variables of `detector`. `flow` has the index of each one's count, or -1."""

    def __init__(self, detector: Detector, primary: Ints, flow: Ints) -> None:
        self._detector, self._primary, self._flow = detector, primary, flow
        self._kinds = detector.kinds[primary]
        self._is_two_sided = np.isin(self._kinds, (rules.FLOW, rules.OTHER))
        self.is_weighted = (flow >= 0) & np.isin(self._kinds, (rules.TIME, rules.SPEED))
        step_s = detector.site.grid.step_s
        self._window_steps = max(1, round(WINDOW_S / step_s))
        self._assumed_weight = np.float32(ASSUMED_VEHICLES_PER_S * step_s)
        self._moments: dict[int, Values] = {}  # by day: (sum of squared levels, count) x slots x sensors
        self._scales: dict[int, Values] = {}  # by day: slots x sensors

    def score_steps(self, start: int, stop: int) -> Significance:
        """Score the steps from `start` to `stop`, which are classified and within one day."""
        detector, window = self._detector, self._window_steps
        steps = np.arange(max(0, start - 2 * window), stop)
        rows = slice(int(steps[0]), stop)
        values, baselines = (
            detector.get_values(rows, self._primary),
            detector.get_baselines(steps, self._primary),
        )
        values[detector.flags[rows, self._primary] >= Flag.STUCK.value] = np.nan
        ratios = self._compute_log_ratios(values, baselines, start)
        counts = detector.get_values(rows, self._flow)
        counts[detector.flags[rows, self._flow] >= Flag.STUCK.value] = np.nan
        if (is_missing := ~(counts >= 0) & self.is_weighted & np.isfinite(ratios)).any():
            counts = np.where(is_missing, detector.get_baselines(steps, self._flow), counts)
        has_count = self.is_weighted & (counts >= 0)
        weights = np.where(np.isnan(ratios), 0, np.where(has_count, counts, self._assumed_weight))
        is_deviating = np.where(self._is_two_sided, np.abs(ratios), ratios) >= MIN_LOG_RATIO
        # Absent vehicles are the evidence for a low count, so its support is the baseline.
        support = np.where(self._kinds == rules.FLOW, np.fmax(values, baselines), weights)
        total_weights = _sum_windows(weights, window)
        means = _sum_windows(weights * np.nan_to_num(ratios), window) / np.maximum(total_weights, 1e-9)
        shrinkage, count = _compute_shrinkage(total_weights), stop - start
        levels = means * shrinkage
        previous = np.pad(levels, ((window, 0), (0, 0)))[-count - window : -window]
        minima = _reduce_windows(np.fmin, np.where(weights > 0, ratios, np.nan), window)
        minima = np.where(self._is_two_sided, means, np.nan_to_num(minima))
        sustained = ((means + MINIMUM_WEIGHT * (minima - means)) * shrinkage)[-count:]
        levels = levels[-count:]
        site_levels = levels.sum(axis=1, keepdims=True) / (levels.shape[1] + PRIOR_SENSORS)
        signs = np.where(self._is_two_sided & (levels < 0), np.float32(-1), np.float32(1))
        discounts = ONSET_WEIGHT * np.minimum(signs * previous, MAX_PREVIOUS_LEVEL)
        scores = (signs * (sustained - site_levels) - discounts) / self._get_scales(steps[-count:], start)
        vehicle_counts = _sum_windows(np.nan_to_num(support), window)[-count:]
        vehicle_counts[:, ~self.is_weighted & (self._kinds != rules.FLOW)] = np.inf
        deviating_counts = _sum_windows(weights * is_deviating, window)[-count:]
        is_supported = ~self.is_weighted | (deviating_counts >= MIN_DEVIATING_VEHICLES)
        is_recovered = (np.isfinite(ratios) & ~is_deviating)[-count:]
        return Significance(
            (signs * levels).astype(np.float32), scores, vehicle_counts, is_supported, is_recovered
        )

    def score_forecast(self, step: int, target: int, values: Values) -> Significance:
        """Score one row of `values`, by variable, which was forecast at `step` for the step `target`."""
        steps = np.array([target])
        baselines = self._detector.get_baselines(steps, known_at=step)
        ratios = self._compute_log_ratios(values[None, self._primary], baselines[:, self._primary], step)
        counts = np.where(self.is_weighted, baselines[:, self._flow], np.nan) * self._window_steps
        counts = np.nan_to_num(counts, nan=float(self._assumed_weight) * self._window_steps)
        levels = np.where(self._is_two_sided, np.abs(ratios), ratios) * _compute_shrinkage(counts)
        scores = levels / self._get_scales(steps, step)
        return Significance(levels, scores, counts, np.ones(levels.shape, np.bool_), levels < MIN_LOG_RATIO)

    def record_day(self, start: int, levels: Values) -> None:
        """Record the `levels` of the whole day that begins at step `start`, for the scales of later days."""
        local_s = self._detector.to_local_s(start + np.arange(len(levels)))
        membership = (_get_slots(local_s) == np.arange(SCALE_SLOTS)[:, None]).astype(np.float32)
        moments = np.stack([membership @ np.maximum(levels, 0) ** 2, membership @ (levels != 0)])
        self._moments[int(local_s[0]) // DAY_S] = moments
        for day in list(self._moments)[:-SCALE_DAYS]:
            del self._moments[day]

    def begin_day(self, day: int) -> None:
        """Compute the scales of `day`: the RMS positive level by time of day, shrunk to the sensor's own."""
        totals = np.zeros((2, 2, SCALE_SLOTS, len(self._primary)), np.float32)
        for other, moments in self._moments.items():
            totals[int(is_weekend(other))] += moments
        squares, counts = totals.sum(axis=(0, 2))
        variances = (squares + PRIOR_VARIANCE * PRIOR_WINDOWS) / (counts + PRIOR_WINDOWS)
        same_type = totals[int(is_weekend(day))]
        squares, counts = same_type + np.roll(same_type, 1, axis=1) + np.roll(same_type, -1, axis=1)
        variances = (squares + variances * PRIOR_SLOT_WINDOWS) / (counts + PRIOR_SLOT_WINDOWS)
        has_reference = any(get_day_type(other) == get_day_type(day) for other in self._moments)
        factor = 1.0 if has_reference else COLD_START_FACTOR
        self._scales[day] = factor * np.maximum(variances, PRIOR_VARIANCE / 4) ** (SCALE_EXPONENT / 2)

    def _get_scales(self, steps: Ints, known_at: int) -> Values:
        scales = self._scales[self._detector.get_day(known_at)]
        return scales[_get_slots(self._detector.to_local_s(steps))]

    def _compute_log_ratios(self, values: Values, baselines: Values, step: int) -> Values:
        offsets = self._detector.get_ratio_offset(step)[self._primary]
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.log((values + offsets) / (baselines + offsets))
            if (is_other := self._kinds == rules.OTHER).any():
                z_scores = (values - baselines) / self._detector.get_std(step)[self._primary]
                ratios = np.where(is_other, LOG_RATIO_PER_SIGMA * z_scores, ratios)
        ratios = np.where(self._kinds == rules.SPEED, -ratios, ratios)
        return np.asarray(ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))


def _get_slots(local_s: Ints) -> Ints:
    return local_s % DAY_S * SCALE_SLOTS // DAY_S


def _compute_shrinkage(vehicle_counts: Values) -> Values:
    """Return a factor that rises from 0 to 1 with `vehicle_counts`."""
    return vehicle_counts**2 / (vehicle_counts**2 + HALF_WEIGHT_VEHICLES**2)


def _sum_windows(values: NDArray[Any], window_steps: int) -> Values:
    return _reduce_windows(np.add, values, window_steps)


def _reduce_windows(operation: np.ufunc, values: NDArray[Any], window_steps: int) -> Values:
    """Reduce each row of `values` and the `window_steps` - 1 rows before it with `operation`."""
    result = values.astype(np.float32)
    for lag in range(1, window_steps):
        operation(result[lag:], values[:-lag], out=result[lag:])
    return result
