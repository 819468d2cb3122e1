"""Measured travel times, and the typical times that they imply."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

import numpy as np
from numpy.typing import NDArray

from roadword.harness.days import is_weekend
from roadword.node.roads.network import Floats

DAY_MS = 86_400_000
SLOT_MS = 300_000  # typical times are constant within a slot
SMOOTHING_MINUTES = 25


def format_time(time_s: float) -> str:
    """Return the Unix time `time_s` in ISO 8601."""
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass(frozen=True)
class MeasuredTimes:
    """Each row holds until the next one. A segment without a column is at free flow."""

    free_flow_s: Floats
    row_times_ms: NDArray[np.int64]  # Unix times, in ascending order
    segments: NDArray[np.intp]  # the segment index of each column
    values_s: NDArray[np.float32]  # rows x columns, with no empty cell

    @property
    def end_ms(self) -> int:
        """The Unix time until which the last row holds: one median row interval after it."""
        intervals_ms = np.diff(self.row_times_ms)
        return self.row_times_ms.item(-1) + (round(np.median(intervals_ms)) if len(intervals_ms) else 0)

    def get_times_s(self, utc_ms: int) -> Floats:
        """Return every segment's travel time at `utc_ms`."""
        return self._expand_columns(self.values_s[self._find_rows(utc_ms)])

    def get_next_change_ms(self, utc_ms: int) -> float:
        """Return the Unix time of the first row after `utc_ms`, or infinity."""
        row = int(np.searchsorted(self.row_times_ms, utc_ms, side="right"))
        return self.row_times_ms.item(row) if row < len(self.row_times_ms) else np.inf

    def list_history_offsets_ms(self, day_start: datetime, run_start: datetime) -> list[int]:
        """Return the time from each history day to `day_start`.

        A history day is of the same kind (weekday or weekend), precedes the date of `run_start`, and is in
        the file at the time of day of `day_start`.
        """
        day_count = (round(day_start.timestamp() * 1000) - self.row_times_ms.item(0)) // DAY_MS
        midnight = datetime.combine(run_start.date(), time(), run_start.tzinfo)
        earlier = {days: day_start - timedelta(days=days) for days in range(1, day_count + 1)}
        return [
            days * DAY_MS
            for days, start in earlier.items()
            if start < midnight and is_weekend(start) == is_weekend(day_start)
        ]

    def compute_typical_times_s(self, utc_ms: int, offsets_ms: list[int], until_ms: int) -> Floats:
        """Return each segment's typical time in the slot of `utc_ms`, from the rows before `until_ms`.

        It is the median over the days at `offsets_ms` before, averaged over SMOOTHING_MINUTES.
        """
        centre_ms = utc_ms - utc_ms % SLOT_MS + SLOT_MS // 2
        minutes_ms = centre_ms + 60_000 * (np.arange(SMOOTHING_MINUTES) - SMOOTHING_MINUTES // 2)
        rows = self._find_rows(np.minimum(np.subtract.outer(minutes_ms, offsets_ms), until_ms - 1))
        distinct_rows, minute_counts = np.unique(rows, axis=0, return_counts=True)
        medians_s = np.median(self.values_s[distinct_rows], axis=1)
        return self._expand_columns(np.average(medians_s, axis=0, weights=minute_counts))

    def _find_rows(self, utc_ms: int | NDArray[np.int64]) -> NDArray[np.intp]:
        return np.asarray(np.maximum(np.searchsorted(self.row_times_ms, utc_ms, side="right") - 1, 0))

    def _expand_columns(self, values_s: NDArray[np.floating]) -> Floats:
        times_s = self.free_flow_s.copy()
        times_s[self.segments] = values_s
        return times_s
