"""The seasonal model shared by detection, forecasting and impact analysis: day types and reference days.

Days count from 1970 in local time. Functions of `days` accept an integer or an array.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.time_grid import DAY_S, TimeGrid

MAX_REFERENCE_DAYS = 20
SATURDAY = 5


def get_weekday(days: Any) -> Any:
    """Return the day of the week of `days`. Monday is 0."""
    return (days + 3) % 7


def is_weekend(days: Any) -> Any:
    """Return whether `days`, counted from the Unix epoch, are Saturdays or Sundays."""
    return get_weekday(days) >= SATURDAY


def get_day_type(days: Any) -> Any:
    """Return 0 for a weekday, 1 for Saturday and 2 for Sunday."""
    return is_weekend(days) * (get_weekday(days) - SATURDAY + 1)


def select_reference_days(day: int, candidates: Iterable[int], classify: Callable[[int], Any]) -> list[int]:
    """Return up to MAX_REFERENCE_DAYS `candidates` that `classify` groups with `day`, nearest first."""
    same_type = (other for other in candidates if other != day and classify(other) == classify(day))
    return sorted(same_type, key=lambda other: (abs(other - day), other))[:MAX_REFERENCE_DAYS]


def compute_median(rows: NDArray[Any], min_count: int = 1) -> NDArray[Any]:
    """Return each column's median, or NaN with fewer than `min_count` values. Faster than `np.nanmedian`."""
    if not len(rows):
        return np.full(rows.shape[1], np.nan)
    ordered, count, columns = np.sort(rows, axis=0), np.isfinite(rows).sum(axis=0), np.arange(rows.shape[1])
    medians = (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2
    return np.where(count >= min_count, medians, np.nan)


def compute_residuals(values: NDArray[Any], grid: TimeGrid, slot_s: int) -> NDArray[Any]:
    """Subtract from `values` (steps x variables) the weekday or weekend median of each `slot_s` slot."""
    local_s = grid.get_local_times_s()[: len(values)]
    slots = local_s % DAY_S // slot_s * 2 + is_weekend(local_s // DAY_S)
    order, residuals = np.argsort(slots), np.empty_like(values)
    for steps in np.split(order, np.flatnonzero(np.diff(slots[order])) + 1):
        residuals[steps] = values[steps] - compute_median(values[steps])
    return residuals
