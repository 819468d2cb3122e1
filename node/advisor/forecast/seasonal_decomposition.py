"""Online decomposition of each variable into a weekly seasonal baseline and a residual.

The baseline at a step uses only readings at least `max_lead` steps older, so a past record's features are the
same as when it was current. It includes the effects of holidays and scheduled events.
"""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast import transforms
from roadword.node.advisor.forecast.calendar_effects import (
    EVENT,
    HOLIDAY,
    PENDING_CONTRAST,
    Calendar,
    assign_cells,
    estimate_effects,
    update_effects,
)
from roadword.node.advisor.history import TimeGrid, Variable
from roadword.node.advisor.history.holding import select_held_rows, select_held_values
from roadword.node.advisor.history.time_grid import DAY_S, get_utc_offsets_s
from roadword.node.advisor.seasonal import SATURDAY, get_weekday
from roadword.node.common.jit import jit_inline as inlined
from roadword.node.common.jit import jit_kernel

MIN_LEAD_STEPS = 12
EMPTY_CALENDAR = Calendar()
SUNDAY = 6
SLOT_S = 300  # minimum slot length
SMOOTHING_S = 900
CLIP = 3.0  # limit on a residual in a baseline update, in mean absolute residuals
LOOSE_CLIP = 30.0  # the limit during the first week, and for the mean absolute residual itself
# Effective sample sizes of a slot's EWMA at each level: all days, day type, and day of the week.
WINDOWS = (7.0, 12.0, 12.0)
PRIOR_WEIGHTS = (0.5, 0.1, 3.0)  # of the level above, in readings
RECENT_DAYS = 3.3  # effective sample size of the EWMA of a slot's residuals
RECENT_SMOOTHING_S = 1800
RECENT_ROW, ROWS, SUM, WEIGHT = 10, 11, 0, 1
MAX_LATE_DAYS = 2  # a reading that is appended later than this is not detected
TAPS = 5  # length of the smoothing filter, in slots
CHUNK_VALUES = 1 << 15  # transformed per call, to fit the CPU cache
BLOCK_COLUMNS = 64  # transposed per call


class History(Protocol):
    """The part of `Site` that a `DataSlice` also implements."""

    @property
    def grid(self) -> TimeGrid: ...

    @property
    def variables(self) -> tuple[Variable, ...]: ...

    def values(self) -> NDArray[np.float32]: ...


def get_max_lead(step_s: int, max_horizon_s: int = DAY_S) -> int:
    """Return the longest horizon, in steps of `step_s`, of profiles that serve `max_horizon_s`."""
    return max(max_horizon_s // step_s, MIN_LEAD_STEPS)


class SeasonalProfiles:
    """`residual`, `baseline` and `recent` are variables x steps, on each variable's transformed scale.

    `recent` is the mean residual of the last few days at that time of day, and lags like the baseline.
    Variables are loaded on demand.
    """

    def __init__(
        self, site: History, calendar: Calendar = EMPTY_CALENDAR, max_horizon_s: int = DAY_S
    ) -> None:
        self.site, self.variables, self.grid = site, site.variables, site.grid
        step_s, count = self.grid.step_s, len(self.variables)
        self.max_lead = get_max_lead(step_s, max_horizon_s)
        self.day_steps = get_max_lead(step_s)
        self.capacity = self.grid.steps + max(self.grid.steps // 4, 7 * self.day_steps + self.max_lead)
        times_s = self.grid.start_s + np.arange(self.capacity + self.max_lead, dtype=np.int64) * step_s
        local_s = times_s + get_utc_offsets_s(times_s, self.grid.timezone)
        slot_s = max(step_s, SLOT_S)
        self.slot = (local_s % DAY_S // slot_s).astype(np.int32)
        self.weekday = get_weekday(local_s // DAY_S).astype(np.int32)
        angle = local_s % DAY_S * (2 * np.pi / DAY_S)
        days = np.array([0, 0, 0, 0, 0.2, 0.8, 1])[self.weekday]
        self.calendar = np.array([np.sin(angle), np.cos(angle), days], np.float32)
        self.series = np.empty((3, count, len(times_s)), np.float32)
        self.residual, self.baseline, self.recent = self.series
        self.scale = np.array([transforms.get_scale(variable) for variable in self.variables], np.int8)
        self.loaded = np.zeros(count, np.bool_)
        self.steps = self.grid.steps
        distances_s = abs(np.arange(TAPS) - TAPS // 2) * slot_s
        taps = 1 - distances_s / np.array([[SMOOTHING_S], [RECENT_SMOOTHING_S]])
        self._taps = np.maximum(taps, 0).astype(np.float32)
        self._repeats = slot_s / step_s
        self._tables = np.zeros((count, ROWS, -(-DAY_S // slot_s) + TAPS, 2), np.float32)
        self._statistics = np.zeros((count, 4))
        self._cells = assign_cells(calendar, times_s, local_s, self.max_lead * step_s)
        self.has_event = self._cells.by_step[:, EVENT] >= 0
        self._effect_sums = np.zeros((count, len(self._cells.groups), 3), np.float32)
        # A ring buffer of each layer's effect, and the contrast, until the step's reading is applied.
        self._pending_effects = np.zeros((count, self.max_lead, PENDING_CONTRAST + 1), np.float32)
        self._computed = np.zeros(count, np.int64)  # steps that have a baseline
        self._first = np.full(count, -1)
        self._tail = self._copy_rows(self.steps - MAX_LATE_DAYS * self.day_steps, self.steps)

    def load(self, columns: Iterable[int]) -> None:
        """Read and decompose those of `columns` that are not yet loaded."""
        pending = np.unique(np.fromiter(columns, np.int64))
        pending = pending[~self.loaded[pending]]
        for first in range(0, len(pending), BLOCK_COLUMNS):
            block = pending[first : first + BLOCK_COLUMNS]
            self._computed[block], self._tables[block], self._statistics[block] = 0, 0, 0
            self._effect_sums[block] = 0
            self._read_columns(block, 0)
            self.loaded[block] = True

    def refresh(self, min_steps: int = 0) -> NDArray[np.int64]:
        """Apply appended steps and late readings, and return each variable's first changed step.

        The series are padded with missing values up to `min_steps`.
        """
        before, first = self.steps, self.steps - len(self._tail)
        is_changed = self._copy_rows(first, before).view(np.int32) != self._tail.view(np.int32)
        changed = np.full(len(self.loaded), before)
        for row in np.flatnonzero(is_changed.any(axis=1))[::-1]:
            changed[is_changed[row]] = first + row
        self.steps = max(before, self.site.grid.steps, min_steps)
        if (start := int(changed.min(initial=before))) < self.steps:
            self._tail = self._copy_rows(self.steps - MAX_LATE_DAYS * self.day_steps, self.steps)
            self._first[changed <= self._first] = -1
            invalid = self.loaded & (changed < self._computed - self.max_lead)
            self.loaded[invalid] = False
            self._read_columns(np.flatnonzero(self.loaded), start)
            self.load(np.flatnonzero(invalid))
        return changed

    def extend_baseline(self, columns: NDArray[np.int64], stop: int) -> None:
        """Compute the baseline of `columns` before step `stop`, at most `max_lead` past the history."""
        self._decompose(columns, self.steps, stop)

    def get_first_step(self, column: int) -> int:
        """Return the first step at which the loaded `column` has a reading, or `steps` if it has none."""
        if self._first[column] < 0:
            is_valid = np.isfinite(self.residual[column, : self.steps])
            if not is_valid.any():
                return self.steps
            self._first[column] = is_valid.argmax()
        return int(self._first[column])

    def _copy_rows(self, start: int, stop: int) -> NDArray[np.float32]:
        start = max(start, 0)
        rows = np.full((stop - start, len(self.loaded)), np.nan, np.float32)
        stored = select_held_rows(self.site.values(), self.site.variables, start, stop)
        rows[: len(stored)] = stored
        return rows

    def _read_columns(self, columns: NDArray[np.int64], start: int) -> None:
        _transpose(np.asarray(self.site.values()), columns, start, self.steps, self.residual)
        recent = self.residual[:, start : self.steps]
        if held := [column for column in columns.tolist() if self.variables[column].hold_steps > 1]:
            steps = np.arange(start, min(self.steps, self.site.grid.steps))
            recent[held, : len(steps)] = select_held_values(self.site.values(), self.variables, steps, held).T
        for scale in np.unique(self.scale[columns]):
            rows = columns[self.scale[columns] == scale]
            for part in np.array_split(rows, min(len(rows), len(rows) * recent.shape[1] // CHUNK_VALUES + 1)):
                recent[part] = transforms.transform(scale, recent[part])
        self._decompose(columns, start, self.steps)

    def _decompose(self, columns: NDArray[np.int64], start: int, stop: int) -> None:
        state, clock = (self._tables, self._statistics, self._computed), (self.slot, self.weekday)
        shape = (self.max_lead, self.day_steps, self._taps, self._repeats)
        calendar = (tuple(self._cells), self._effect_sums, self._pending_effects)
        _decompose(self.series, columns, start, self.steps, stop, state, clock, shape, calendar)


@jit_kernel
def _transpose(values: Any, columns: Any, start: int, stop: int, series: Any) -> None:
    for first in range(start, stop, 64):
        for column in columns:
            for step in range(first, min(first + 64, stop)):
                series[column, step] = values[step, column] if step < len(values) else np.nan


@inlined
def _update_slot(table: Any, row: int, slot: int, value: Any, decay: Any) -> None:
    row, slot = np.uint32(row), np.uint32(slot + TAPS // 2)  # type: ignore[assignment]
    table[row, slot, SUM] = table[row, slot, SUM] * decay + value
    table[row, slot, WEIGHT] = table[row, slot, WEIGHT] * decay + np.float32(1)


@inlined
def _smooth_slot(table: Any, row: int, slot: int, taps: Any, fallback: Any, weight: Any) -> Any:
    total = fallback * weight
    for tap in range(TAPS):
        total += taps[tap] * table[np.uint32(row), np.uint32(slot + tap), SUM]
        weight += taps[tap] * table[np.uint32(row), np.uint32(slot + tap), WEIGHT]
    return total / weight


@jit_kernel
def _decompose(
    series: Any,
    columns: Any,
    start: int,
    steps: int,
    stop: int,
    state: Any,
    clock: Any,
    shape: Any,
    calendar: Any,
) -> None:
    """Convert the readings from `start` to `steps` into residuals, and compute baselines up to `stop`."""
    tables, statistics, computed = state
    slots, weekdays = clock
    lead, day, filters, repeats = shape
    taps, recent_taps = filters[0], filters[1]
    assignment, effect_sums, pending_effects = calendar
    decay = (1 - 1 / (np.array(WINDOWS) * repeats)).astype(np.float32)
    recent_decay = np.float32(1 - 1 / (RECENT_DAYS * repeats))
    recent_prior = np.float32(repeats * recent_taps.sum())
    priors = (np.array(PRIOR_WEIGHTS) * repeats * taps.sum()).astype(np.float32)
    for column in columns:
        residual, baseline, recent = series[0, column], series[1, column], series[2, column]
        table, sums, pending = tables[column], effect_sums[column], pending_effects[column]
        mean, deviation, count, first = statistics[column]
        for step in range(start, min(computed[column], steps)):
            if not count or step < first:
                baseline[step] = residual[step] if abs(residual[step]) < np.inf else 0
            residual[step] -= baseline[step]
        for step in range(computed[column], stop):
            now, past = np.uint64(step), np.uint64(max(step - lead, 0))
            ring_index = np.uint32(step) % np.uint32(lead)
            if step >= lead and abs(residual[past]) < np.inf:
                count += 1
                first = step if count == 1 else first
                loose_limit = (
                    LOOSE_CLIP * deviation if step > first + lead + day and deviation > 0 else np.inf
                )
                limit = loose_limit * (CLIP / LOOSE_CLIP if step > first + lead + 7 * day else 1)
                ordinary = baseline[past] - pending[ring_index, HOLIDAY] - pending[ring_index, EVENT]
                value = np.float32(ordinary + min(max(residual[past], -limit), limit))
                if step > first + lead + day:
                    error = min(max(residual[past], -loose_limit), loose_limit)
                    update_effects(assignment, sums, pending, past, ring_index, error)
                    _update_slot(table, RECENT_ROW, slots[past], value - ordinary, recent_decay)
                fraction = 1 / min(count, 4.0 * day)
                mean += (value - mean) * fraction
                deviation += (min(abs(residual[past]), loose_limit) - deviation) * fraction
                _update_slot(table, 0, slots[past], value, decay[0])
                _update_slot(table, 1 + (weekdays[past] >= SATURDAY), slots[past], value, decay[1])
                _update_slot(table, 3 + weekdays[past], slots[past], value, decay[2])
            slot, weekday = slots[now], weekdays[now]
            all_days = _smooth_slot(table, 0, slot, taps, np.float32(mean), priors[0])
            day_type = _smooth_slot(table, 1 + (weekday >= SATURDAY), slot, taps, all_days, priors[1])
            baseline[now] = day_of_week = _smooth_slot(table, 3 + weekday, slot, taps, day_type, priors[2])
            recent[now] = _smooth_slot(table, RECENT_ROW, slot, recent_taps, np.float32(0), recent_prior)
            pending[ring_index, PENDING_CONTRAST] = 0
            if assignment[0][now, HOLIDAY] >= 0:
                weekend = _smooth_slot(table, 2, slot, taps, all_days, priors[1])
                sunday = _smooth_slot(table, 3 + SUNDAY, slot, taps, weekend, priors[2])
                pending[ring_index, PENDING_CONTRAST] = sunday - day_of_week
            baseline[now] += estimate_effects(assignment, sums, pending, now, ring_index, day * deviation**2)
            if step < steps:
                if not count and abs(residual[now]) < np.inf:  # the first day's residuals are zero
                    baseline[now] = residual[now]
                residual[now] -= baseline[now]
        computed[column] = max(computed[column], stop)
        for index, value in enumerate((mean, deviation, count, first)):  # a row assignment compiles slowly
            statistics[column, index] = value
