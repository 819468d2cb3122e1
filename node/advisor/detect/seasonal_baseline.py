"""The detector's baseline: for each time of day, the median over earlier days of the same day type."""

from typing import Any

import numpy as np

from roadword.node.advisor.detect.rules import OTHER, SPEED, Flag
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import (
    MAX_REFERENCE_DAYS,
    get_day_type,
    get_weekday,
    is_weekend,
    select_reference_days,
)
from roadword.node.common.jit import jit_inline, jit_kernel

SLOT_S = 1800
TRIM_RATIO = 1.25  # a sample this much worse than the uncongested quartile is excluded
MIN_SAMPLES = 3  # with fewer, other day types and then adjacent slots are added
LOOK_BACK_DAYS = 84


def count_slots(step_s: int) -> int:
    """Return the number of baseline slots per day for steps of `step_s` seconds."""
    return max(1, DAY_S // max(SLOT_S, step_s))


def compute_holiday_profile(days: dict[int, Values], day: int, kinds: Ints, slots: int) -> Values:
    """Return the more congested of the profiles of `day` and of a Sunday: a holiday may follow either."""
    earlier = {other: means for other, means in days.items() if other < day}
    own, sunday = (compute_profile(earlier, d, kinds, slots) for d in (day, day + 6 - get_weekday(day)))
    return np.where(kinds == SPEED, np.fmin(own, sunday), np.fmax(own, sunday))


def compute_profile(days: dict[int, Values], day: int, kinds: Ints, slots: int) -> Values:
    """Return the baseline of `day`, slots x variables, from the slot means in `days`; NaN if none."""
    earlier = sorted((other for other in days if other < day), reverse=True)
    same_type = select_reference_days(day, earlier, get_day_type)
    # As a fallback for a weekend day, the other weekend day precedes weekdays.
    others = [other for other in earlier if other not in same_type]
    others.sort(key=lambda other: is_weekend(other) != is_weekend(day))
    result = np.full((slots, len(kinds)), np.nan, np.float32)
    if earlier:
        means = np.stack([days[other] for other in same_type + others[:MAX_REFERENCE_DAYS]])
        _compute_medians(means, len(same_type), kinds, result)
    return result


@jit_kernel
def compute_slot_means(values: Any, flags: Any, row_slots: Any, slots: int) -> Any:
    """Return one day's means of `values`, slots x variables, excluding readings with a fault flag."""
    sums = np.zeros((slots, values.shape[1]), np.float32)
    counts = np.zeros((slots, values.shape[1]), np.float32)
    for row in range(len(values)):
        readings, row_flags = values[row], flags[row]
        total, count = sums[row_slots[row]], counts[row_slots[row]]
        for index in range(len(readings)):
            is_valid = (abs(readings[index]) < np.inf) & (row_flags[index] < Flag.STUCK.value)
            total[index] += readings[index] if is_valid else np.float32(0)
            count[index] += np.float32(is_valid)
    return sums / counts


@jit_kernel
def _compute_medians(means: Any, same_type: int, kinds: Any, result: Any) -> None:
    days, slots, variables = means.shape
    samples = np.empty(2 * days + MIN_SAMPLES, np.float32)
    ordered, counts = np.empty((same_type, variables), np.float32), np.empty(variables, np.int32)
    for slot in range(slots):
        _sort_days(means, slot, ordered, counts)
        for variable in range(variables):
            size = counts[variable]
            for index in range(size):
                samples[index] = ordered[index, variable]
            if size < MIN_SAMPLES:
                size = _add_fallbacks(means, same_type, slot, variable, samples, size)
            if size:
                result[slot, variable] = _compute_trimmed_median(samples, size, kinds[variable])


@jit_inline
def _sort_days(means: Any, slot: int, ordered: Any, counts: Any) -> None:
    """Sort the first days' means of `slot` into `ordered`, by a branchless, vectorized insertion sort."""
    for index in range(len(counts)):
        counts[index] = 0
    for day in range(len(ordered)):
        values, last = means[day, slot], ordered[day]
        for index in range(len(counts)):
            is_valid = values[index] == values[index]
            last[index] = values[index] if is_valid else np.float32(np.inf)
            counts[index] += is_valid
        for rank in range(day):
            row = ordered[rank]
            for index in range(len(counts)):
                left, right = row[index], last[index]
                row[index], last[index] = (right if right < left else left), (left if right < left else right)


@jit_inline
def _add_fallbacks(means: Any, same_type: int, slot: int, variable: int, samples: Any, size: int) -> int:
    """Add other day types and then more distant slots until there are MIN_SAMPLES. Return the new size."""
    days, slots, _ = means.shape
    for distance in range(slots // 2 + 1):
        for day in range(0 if distance else same_type, days):
            if size >= MIN_SAMPLES and day >= same_type:
                break
            size = _insert_sorted(samples, size, means[day, slot - distance, variable])
            if distance:
                size = _insert_sorted(samples, size, means[day, (slot + distance) % slots, variable])
        if size >= MIN_SAMPLES:
            break
    return size


@jit_inline
def _compute_trimmed_median(samples: Any, size: int, kind: int) -> float:
    """Return the median of `samples` without congested outliers, which would otherwise mask frequent
    incidents.
    """
    low, high = 0, size - 1
    if kind == SPEED:
        while samples[low] * TRIM_RATIO < samples[high - size // 4] and low < high - size // 3:
            low += 1
    elif kind != OTHER:
        while samples[high] > TRIM_RATIO * samples[size // 4] + 1 and high > size // 3:
            high -= 1
    median: float = (samples[(low + high) // 2] + samples[(low + high + 1) // 2]) / 2
    return median


@jit_inline
def _insert_sorted(samples: Any, size: int, value: float) -> int:
    if value != value:
        return size
    index = size
    while index and samples[index - 1] > value:
        samples[index] = samples[index - 1]
        index -= 1
    samples[index] = value
    return size + 1
