"""Corrects the forecasts of a congested speed or journey time from its congested records alone.

Congestion is rare, so most of a query's k nearest neighbours are normal traffic and recover too early.
A step's severity is the logarithm of its slowdown relative to the baseline.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.neighbour_aggregation import HIGH, LOW, VALUE
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.jit import jit_inline, jit_kernel

MIN_SEVERITY, FULL_SEVERITY = math.log(1.2), math.log(1.4)  # the correction's weight rises between them
MIN_NOISE_RATIO, FULL_NOISE_RATIO = 6.0, 10.0  # of a severity to the median one; below them it is noise
MEDIAN_SHRINKAGE = 4.0  # times the sampling variance of the precedents' median change
MAX_RECORDS = 4096  # the latest congested records
MAX_PRECEDENTS = 30
MAX_DISTANCE = 0.5  # root mean square difference of severities, relative to the query's severity
PERSISTENCE_DAYS = 3.0  # the weight of persistence, in days with a precedent
MAX_GROWTH = 0.4  # of the severity, at the bound of an interval without precedents
ONSET_WEIGHT = 0.7  # of the correction after one slow reading, which is often noise
KNN_WEIGHT = 0.5  # that the k-NN forecast regains by FULL_HORIZON_S, if there are many precedents
FULL_VEHICLE_COUNT = 40  # behind the slow readings; fewer vehicles reduce the weight in proportion
MAX_COUNT_STEPS = 12
MAX_GAP_STEPS = 2
WINDOW_STEPS = 6
FULL_HORIZON_S, MAX_HORIZON_S = 3600, 6 * 3600  # the correction fades out between them
LATEST, PREVIOUS, MEAN, FEATURE_COUNT = range(4)


@jit_inline
def _to_log_slowness(value: float, is_speed: bool) -> Any:
    return -math.log1p(max(value, 0.0)) if is_speed else value


@jit_inline
def _from_log_slowness(slowness: float, is_speed: bool) -> Any:
    return math.expm1(-slowness) if is_speed else slowness


@jit_inline
def _get_severity(residual: Any, baseline: Any, step: int, is_speed: bool) -> Any:
    if step < 0 or residual[step] != residual[step]:
        return np.nan
    reading = _to_log_slowness(baseline[step] + residual[step], is_speed)
    return reading - _to_log_slowness(baseline[step], is_speed)


@jit_inline
def _get_trend(baseline: Any, start: int, stop: int, is_speed: bool) -> Any:
    return _to_log_slowness(baseline[stop], is_speed) - _to_log_slowness(baseline[start], is_speed)


@jit_inline
def _find_reading(residual: Any, step: int) -> int:
    """Return the latest step with a reading up to MAX_GAP_STEPS before `step`, or -1."""
    for earlier in range(step, max(step - MAX_GAP_STEPS - 1, -1), -1):
        if residual[earlier] == residual[earlier]:
            return earlier
    return -1


@jit_inline
def _describe_step(residual: Any, baseline: Any, step: int, is_speed: bool, out: Any, index: int) -> None:
    previous, total, count = _find_reading(residual, step - 1), 0.0, 0
    for earlier in range(step - WINDOW_STEPS + 1, step + 1):
        severity = _get_severity(residual, baseline, earlier, is_speed)
        if severity == severity:
            total, count = total + severity, count + 1
    out[LATEST, index], out[MEAN, index] = _get_severity(residual, baseline, step, is_speed), total / count
    out[PREVIOUS, index] = _get_severity(residual, baseline, previous, is_speed) if previous >= 0 else 0.0


def estimate_noise(series: NDArray[np.float32], is_speed: bool) -> float:
    """Return the median absolute severity of `series`, which has residuals and baselines by record."""
    residuals, baselines = series[:2]
    if is_speed:
        residuals = np.log1p(np.maximum(baselines + residuals, 0)) - np.log1p(np.maximum(baselines, 0))
    return float(np.sort(abs(residuals))[len(residuals) // 2])


@jit_kernel
def find_congested_records(series: Any, column: int, steps: Any, is_speed: bool) -> Any:
    """Return the latest congested `steps`, in descending order, and their features (features x records)."""
    residual, baseline, count = series[0, column], series[1, column], 0
    found, vectors = np.empty(MAX_RECORDS, np.int64), np.empty((FEATURE_COUNT, MAX_RECORDS), np.float32)
    for step in steps[::-1]:
        if count < MAX_RECORDS and _get_severity(residual, baseline, step, is_speed) > MIN_SEVERITY:
            _describe_step(residual, baseline, step, is_speed, vectors, count)
            found[count], count = step, count + 1
    return found[:count].copy(), vectors[:, :count].copy()


@jit_inline
def _insert_sorted(keys: Any, items: Any, count: int, key: float, item: int) -> int:
    """Insert `key` and `item` among the first `count` ascending `keys`, and return the new count."""
    index = count
    while index > 0 and keys[index - 1] > key:
        if index < len(keys):
            keys[index], items[index] = keys[index - 1], items[index - 1]
        index -= 1
    if index < len(keys):
        keys[index], items[index] = key, item
    return min(count + 1, len(keys))


@jit_inline
def _get_weight(severity: float) -> Any:
    return min(max((severity - MIN_SEVERITY) / (FULL_SEVERITY - MIN_SEVERITY), 0.0), 1.0)


@jit_inline
def _get_count_weight(series: Any, column: int, count_column: int, step: int, is_speed: bool) -> Any:
    """Return the weight of the vehicles in the slow readings up to `step`, or 1 if their number is unknown.

    The last two steps are always included. Each count is at least its baseline, because a standstill also
    lowers it. Counts are square roots here.
    """
    if count_column < 0 or series[0, count_column, step] != series[0, count_column, step]:
        return 1.0
    vehicle_count = 0.0
    for earlier in range(step, max(step - MAX_COUNT_STEPS, -1), -1):
        severity = _get_severity(series[0, column], series[1, column], earlier, is_speed)
        if earlier < step - 1 and not severity > FULL_SEVERITY:
            break
        excess = series[0, count_column, earlier]
        vehicle_count += (series[1, count_column, earlier] + (excess if excess > 0 else 0)) ** 2
    return min(vehicle_count / FULL_VEHICLE_COUNT, 1.0)


@jit_inline
def _count_distinct(items: Any, count: int) -> int:
    distinct_count = 0
    for index in range(count):
        is_new = True
        for other in range(index):
            is_new &= items[other] != items[index]
        distinct_count += is_new
    return distinct_count


@jit_kernel
def correct_forecasts(
    results: Any, series: Any, column: int, records: Any, steps: Any, leads: Any, parameters: Any
) -> None:
    """Adjust the transformed `results` (queries x leads) in place, for congested origins among `steps`.

    `records` is the result of `find_congested_records`. `count_column` has the sensor's counts, or is -1.
    Only outcomes before step `stop` are used. `noise` is from `estimate_noise`.
    """
    is_speed, step_s, coverage, count_column, stop, noise = parameters
    residual, baseline, (record_steps, vectors) = series[0, column], series[1, column], records
    query = np.empty((FEATURE_COUNT, 1), np.float32)
    distances, precedents = np.empty(MAX_PRECEDENTS), np.empty(MAX_PRECEDENTS, np.int64)
    changes, days = np.empty(MAX_PRECEDENTS), np.empty(MAX_PRECEDENTS, np.int64)
    for index in range(len(steps)):
        last = _find_reading(residual, steps[index])
        severity = _get_severity(residual, baseline, last, is_speed)
        if not severity > MIN_SEVERITY:
            continue
        _describe_step(residual, baseline, last, is_speed, query, 0)
        precedent_count, max_distance = 0, FEATURE_COUNT * (MAX_DISTANCE * severity) ** 2
        for record in range(len(record_steps)):
            distance = 0.0
            for feature in range(FEATURE_COUNT):
                distance += (vectors[feature, record] - query[feature, 0]) ** 2
            if distance < max_distance:
                precedent_count = _insert_sorted(distances, precedents, precedent_count, distance, record)
        count_weight = _get_count_weight(series, column, count_column, last, is_speed)
        noise_ratio = min(max(severity / (noise + 1e-9), MIN_NOISE_RATIO), FULL_NOISE_RATIO)
        noise_weight = (FULL_NOISE_RATIO - noise_ratio) / (FULL_NOISE_RATIO - MIN_NOISE_RATIO)
        slowness = _to_log_slowness(baseline[last], is_speed) + severity
        for lead_index in range(len(leads)):
            lead, result, count = leads[lead_index], results[index, lead_index], 0
            fade = min((MAX_HORIZON_S - lead * step_s) / (MAX_HORIZON_S - FULL_HORIZON_S), 1.0)
            if fade <= 0 or result[VALUE] != result[VALUE]:
                continue
            trend = _get_trend(baseline, last, steps[index] + lead, is_speed)
            for record in precedents[:precedent_count]:
                step, initial = record_steps[record], vectors[LATEST, record]
                final = (
                    _get_severity(residual, baseline, step + lead, is_speed) if step + lead < stop else np.nan
                )
                if final == final:
                    # The mean of two estimates: the precedent's change in severity, and that in its reading.
                    own_trend = _get_trend(baseline, step, step + lead, is_speed)
                    change = (final - initial + own_trend / 2) * severity / initial + trend / 2
                    count = _insert_sorted(changes, days, count, change, step * step_s // DAY_S)
            day_count = _count_distinct(days, count)
            trust = day_count / (day_count + PERSISTENCE_DAYS)
            median, minimum, maximum = 0.0, 0.0, MAX_GROWTH * severity
            if count:
                tail = int(count * (1 - coverage) / 2)
                median, minimum = (changes[(count - 1) // 2] + changes[count // 2]) / 2, changes[tail]
                # Shrink the median by its sampling variance. The precedents of one day are not independent.
                variance = MEDIAN_SHRINKAGE * (changes[3 * count // 4] - changes[count // 4]) ** 2 / day_count
                median *= median**2 / (median**2 + variance + 1e-30)
                maximum = changes[count - 1 - tail] + (1 - trust) * max(
                    maximum - changes[count - 1 - tail], 0
                )
            weight = max(
                _get_weight(min(severity, query[PREVIOUS, 0])),
                ONSET_WEIGHT * trust * _get_weight(severity),
            )
            # The k-NN forecast regains weight at longer horizons, and where such slowdowns are noise.
            knn_weight = max(KNN_WEIGHT * min(lead * step_s / FULL_HORIZON_S, 1.0) ** 2, noise_weight)
            weight *= fade * count_weight * (1 - trust * knn_weight)
            result[VALUE] += weight * (
                _from_log_slowness(slowness + trust * median, is_speed) - result[VALUE]
            )
            low, high = result[LOW], result[HIGH]
            for bound_change in (minimum, maximum):
                bound = _from_log_slowness(slowness + bound_change, is_speed)
                result[LOW] = min(result[LOW], low + fade * (bound - low), result[VALUE])
                result[HIGH] = max(result[HIGH], high + fade * (bound - high), result[VALUE])
