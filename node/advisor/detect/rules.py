"""The detection rules: EWMA control charts on the residual, and likelihood tests for sensor faults."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from roadword.node.common.jit import jit_inline, jit_kernel


class Flag(IntEnum):
    """The classification of one variable at one step."""

    MISSING = 0
    LEARNING = 1
    NORMAL = 2
    RECURRING = 3  # congested, but consistent with the baseline
    CONGESTED = 4  # deviates from the baseline in the direction of congestion
    ANOMALOUS = 5  # a large deviation of a count with no congestion, or of an OTHER quantity
    STUCK = 6
    ZERO = 7
    IMPOSSIBLE = 8


class DetectorSettings(NamedTuple):
    """Parameters of the fast and slow EWMAs of the residual. A sigma is an EWMA's root mean square."""

    noise_fraction: float = 0.05  # of the alarm budget that normal variation may use
    scale_exponent: float = 0.5  # of the hour's mean residual; 0 ignores the time of day
    fast_window_s: float = 150
    slow_window_s: float = 1350
    fast_weight: float = 0.55  # of the fast EWMA's z-score, against the slow one's
    hysteresis_ratio: float = 0.5  # scales the threshold during a deviation
    extreme_ratio: float = 0.4  # scales the threshold for a new extreme
    low_count_factor: float = 1.2  # scales the threshold for a count below the baseline
    secondary_count_factor: float = 1.25  # scales it for a count whose sensor measures congestion directly
    drift_s: float = 43200  # time constant of the level correction
    clip_sigma: float = 3.0  # limits the effect of one reading on the variances and the drift
    clip_residual: float = 4.0  # limits its effect on the hour's scale, in mean absolute residuals
    min_change: float = 0.3  # for a deviation, as a fraction of the baseline; of travel time for a speed


FLOW, DENSITY, TIME, SPEED, OTHER = range(5)  # DENSITY is a queue or an occupancy
VARIANCE_WINDOW_S = 21 * 86400
EXTREME_WINDOW_S = 30 * 86400
HOLD_S = 1800  # a flag persists through a gap in the readings of up to this length
MIN_READINGS = 48
RECURRING_RATIO = 2.0  # of the journey time to its free-flow value
HOLIDAY_TRAFFIC_RATIO = 0.25  # of the baseline, in the test for improbable zeros
FAULT_THRESHOLD = 18.0  # negative log-likelihood of the readings under a working sensor
RESIDUAL_FIELDS = ("fast", "fast_variance", "slow", "slow_variance", "drift", "readings")
READING_FIELDS = ("read_s", "flag", "extreme", "last_extreme", "extreme_s", "maximum", "last")
FAULT_FIELDS = ("changes", "run_length", "runs", "repeats", "surprisal", "evidence")
HOURS_PER_DAY, BLOCKS_PER_DAY = 24, 12
STATE = np.dtype(
    [
        *((name, np.float64) for name in RESIDUAL_FIELDS + READING_FIELDS + FAULT_FIELDS),
        ("block_maxima", np.float32, BLOCKS_PER_DAY),  # of the current day's z-scores
        # (weekday, weekend) x (sum of absolute residuals, their count) x hours
        ("residual_sums", np.float32, (2, 2, HOURS_PER_DAY)),
    ]
)


class Day(NamedTuple):
    """The parameters that are constant within one local day. The last three are a `Calibration`."""

    is_weekend: bool
    is_holiday: bool
    free_flow: Any
    scales: Any
    clip_limits: Any
    thresholds: Any


@jit_kernel
def classify_readings(
    values: Any,
    baselines: Any,
    hours: Any,
    day: Day,
    kinds: Any,
    hold_steps: Any,
    states: Any,
    start_s: int,
    step_s: int,
    settings: DetectorSettings,
    flags: Any,
) -> None:
    """Write the `flags` of `values` (steps x variables, from `start_s`), and update `states` in place.

    `hours` has the local hour of each step. A holiday's readings update no statistics of the residual.
    """
    fast_rate = 1 - math.exp(-step_s / settings.fast_window_s)
    slow_rate = 1 - math.exp(-step_s / settings.slow_window_s)
    drift_rate = 1 - math.exp(-step_s / settings.drift_s)
    is_weekend, is_holiday, free_flow, scales, clip_limits, thresholds = day
    day_type, fault_ratio = int(is_weekend), HOLIDAY_TRAFFIC_RATIO if is_holiday else 1.0
    for row in range(len(values)):
        now_s, hour = start_s + row * step_s, hours[row]
        block = hour * BLOCKS_PER_DAY // HOURS_PER_DAY
        for variable in range(len(kinds)):
            state, kind = states[variable], kinds[variable]
            value, baseline = float(values[row, variable]), float(baselines[row, variable])
            if now_s - state.read_s > max(HOLD_S, step_s):
                state.fast, state.slow, state.flag = 0.0, 0.0, Flag.MISSING.value
            if not abs(value) < np.inf:
                flags[row, variable] = state.flag
                continue
            state.read_s = now_s
            flag = _detect_fault(state, value, baseline * fault_ratio, kind, hold_steps[variable])
            if not flag and value == 0 and state.evidence >= FAULT_THRESHOLD / 6:
                flag = int(state.flag) or Flag.NORMAL.value  # suspected fault: retain the previous flag
            elif not flag:
                is_extreme = _update_extreme(state, value, kind, now_s)
                flag = Flag.LEARNING.value
                if baseline == baseline:
                    error = _compute_error(value, baseline, kind, is_holiday)
                    residual = error / scales[hour, variable]
                    state.fast += fast_rate * (residual - state.drift - state.fast)
                    state.slow += slow_rate * (residual - state.drift - state.slow)
                    if state.readings >= MIN_READINGS:
                        fast = (
                            settings.fast_weight * state.fast / _get_std(state.fast_variance, baseline, kind)
                        )
                        slow = state.slow / _get_std(state.slow_variance, baseline, kind)
                        high, low = max(fast, slow), -min(fast, slow)
                        if not is_holiday:
                            z_score = max(high, low) if kind in (FLOW, OTHER) else high
                            state.block_maxima[block] = max(state.block_maxima[block], z_score)
                        score = (high if error > 0 else low if error < 0 else 0.0) / thresholds[variable]
                        if Flag.CONGESTED.value <= state.flag <= Flag.ANOMALOUS.value:
                            score /= settings.hysteresis_ratio
                        elif is_extreme and kind != FLOW:  # a count often peaks by chance
                            score /= settings.extreme_ratio
                        flag = _classify_score(score, value, baseline, free_flow[variable], kind, settings)
                    if not is_holiday:
                        _update_statistics(
                            state, residual, baseline, kind, step_s, drift_rate, settings.clip_sigma
                        )
                    if not is_holiday and flag < Flag.CONGESTED.value:
                        state.residual_sums[day_type, 0, hour] += min(abs(error), clip_limits[hour, variable])
                        state.residual_sums[day_type, 1, hour] += 1
            state.flag = flag
            flags[row, variable] = flag


@jit_kernel
def classify_forecast(
    values: Any,
    baselines: Any,
    hour: int,
    day: Day,
    kinds: Any,
    stds: Any,
    settings: DetectorSettings,
    flags: Any,
) -> None:
    """Write the `flags` of one step's forecast `values`. They are smooth, so `stds` is the slow EWMA's."""
    for variable, kind in enumerate(kinds):
        value, baseline = float(values[variable]), float(baselines[variable])
        if value == value and baseline == baseline and stds[variable] >= 0:
            std = _get_std(stds[variable] ** 2, baseline, kind) * day.scales[hour, variable]
            score = (
                abs(_compute_error(value, baseline, kind, day.is_holiday)) / std / day.thresholds[variable]
            )
            flags[variable] = _classify_score(score, value, baseline, day.free_flow[variable], kind, settings)


@jit_inline
def _compute_error(value: float, baseline: float, kind: int, is_holiday: bool) -> float:
    """Return the deviation from `baseline`, positive towards congestion; at least 0 on a holiday."""
    error = baseline - value if kind == SPEED else value - baseline
    return max(error, 0.0) if is_holiday else error


@jit_inline
def _get_std(variance: float, baseline: float, kind: int) -> float:
    """Return the square root of `variance`, bounded below: for a count, by half a vehicle."""
    return max(math.sqrt(variance), 0.01 * abs(baseline), 0.5 if kind == FLOW else 1e-9)


@jit_inline
def _classify_score(
    score: float, value: float, baseline: float, free_flow: float, kind: int, settings: DetectorSettings
) -> int:
    """Return the flag for `score`. Above 1 it is a deviation, unless the change is below `min_change`."""
    if score > 1 and kind == OTHER:
        return Flag.ANOMALOUS.value
    if score > 1 and abs(value - baseline) >= settings.min_change * (value if kind == SPEED else baseline):
        if (value < baseline) == (kind == SPEED):
            return Flag.CONGESTED.value
        if kind == FLOW and score > settings.low_count_factor:
            return Flag.ANOMALOUS.value
    low_speed = kind == SPEED and max(value, baseline) * RECURRING_RATIO < free_flow
    long_journey = kind == TIME and min(value, baseline) > free_flow * RECURRING_RATIO > 0
    return Flag.RECURRING.value if low_speed or long_journey else Flag.NORMAL.value


@jit_inline
def _update_extreme(state: Any, value: float, kind: int, now_s: int) -> bool:
    """Update the running extreme in `state`, and return whether `value` exceeds it."""
    state.maximum = max(state.maximum, value)
    severity = -value if kind == SPEED else value
    if now_s - state.extreme_s > EXTREME_WINDOW_S:  # an extreme expires after one to two windows
        state.last_extreme = state.extreme if state.extreme_s else severity
        state.extreme, state.extreme_s = severity, now_s
    is_extreme: bool = severity > max(state.extreme, state.last_extreme)
    state.extreme = max(state.extreme, severity)
    return is_extreme


@jit_inline
def _update_statistics(
    state: Any, residual: float, baseline: float, kind: int, step_s: int, rate: float, clip_sigma: float
) -> None:
    if state.readings < MIN_READINGS:
        clip_sigma = np.inf
    fast_limit = clip_sigma * _get_std(state.fast_variance, baseline, kind)
    slow_limit = clip_sigma * _get_std(state.slow_variance, baseline, kind)
    state.readings += 1
    weight = max(1 / state.readings, min(step_s / VARIANCE_WINDOW_S, 1 / MIN_READINGS))
    state.fast_variance += weight * (min(abs(state.fast), fast_limit) ** 2 - state.fast_variance)
    state.slow_variance += weight * (min(abs(state.slow), slow_limit) ** 2 - state.slow_variance)
    state.drift += rate * (min(max(residual, -fast_limit), fast_limit) - state.drift)


@jit_inline
def _detect_fault(state: Any, value: float, baseline: float, kind: int, hold_steps: int) -> int:
    """Return a fault flag if `value` is out of range, or improbably zero or constant; otherwise 0."""
    if kind != OTHER:
        bound = 2.5 * state.maximum if kind == SPEED else 8 * state.maximum + 200 if kind == FLOW else np.inf
        if value < 0 or (state.readings >= MIN_READINGS and value > bound > 0):
            return Flag.IMPOSSIBLE.value
    repeated, state.last = value == state.last, value
    if not repeated:
        state.evidence = 0.0
        state.changes += 1
    if value == 0 and kind != OTHER:
        state.run_length = 0
        if baseline > 0:  # Poisson gives P(0) = exp(-baseline); real counts are overdispersed
            surprisal = min(baseline / 10, 1.0) if kind == DENSITY else min(baseline, FAULT_THRESHOLD) / 3
            state.evidence += surprisal / hold_steps
        return Flag.ZERO.value if state.evidence >= FAULT_THRESHOLD else 0
    if state.run_length >= hold_steps and (state.evidence < FAULT_THRESHOLD or state.changes < MIN_READINGS):
        # The surprisal of a repeat is estimated from this sensor's earlier runs.
        if state.run_length == hold_steps:
            state.surprisal = -math.log((state.repeats + 1) / (state.runs + 2 + state.readings / 100))
        state.evidence += min(state.surprisal, FAULT_THRESHOLD / 6) * repeated
        state.runs += 1
        state.repeats += repeated
    state.run_length = state.run_length + 1 if repeated else 0
    return Flag.STUCK.value if state.evidence >= FAULT_THRESHOLD and state.changes >= MIN_READINGS else 0
