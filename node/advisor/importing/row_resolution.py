"""Gives each row of readings its Unix time, and decides which rows are stored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from roadword.node.advisor.history.key_words import STATE_WORDS
from roadword.node.advisor.history.time_grid import DAY_S, Ints, TimeGrid
from roadword.node.advisor.importing.interval_inference import convert_to_utc_s
from roadword.node.advisor.importing.series_keys import (
    Duplicates,
    format_key_options,
    is_identifier,
    is_plain_correction,
)
from roadword.node.advisor.importing.value_extraction import Readings
from roadword.node.common.tabular.table import Indices, Mask, factorize

MAX_GAP_S = 300 * DAY_S
MAX_GAP_RATIO = 10  # of a longer gap to the period beyond it
MIN_PERIOD_TIMES = 20  # fewer distinct times beyond a gap are taken for typos


@dataclass
class TimedRows:
    """The rows of `readings` at the distinct Unix times `times_s`, where -1 is a nonexistent local time."""

    readings: Readings
    times_s: Ints
    codes: Indices  # per row

    def skip_rows(self, mask: Mask, reason: str) -> None:
        """Count the rows in `mask` that have values as skipped for `reason`, and erase those values."""
        if len(rows := np.flatnonzero(mask)):
            has_value = np.zeros(len(rows), np.bool_)
            for measurement in self.readings.measurements:
                has_value |= ~np.isnan(measurement.values[rows])
                measurement.values[rows] = np.nan
            self.readings.table.skipped[reason] += int(has_value.sum())
            self.readings.table.row_count -= int(has_value.sum())

    def find_filled_rows(self) -> Mask:
        """Return the mask of the rows that have a value."""
        is_empty = np.ones(len(self.codes), np.bool_)
        for measurement in self.readings.measurements:
            is_empty &= np.isnan(measurement.values)
        return ~is_empty


def resolve_rows(readings: Readings, zone: str) -> TimedRows:
    """Time the rows of `readings` in `zone`, and leave at most one value per variable and time."""
    rows, table = TimedRows(readings, *_resolve_folds(readings, zone)), readings.table
    empty_count = len(rows.codes) - int(rows.find_filled_rows().sum())
    table.skipped["no value"] += empty_count
    table.row_count -= empty_count
    if rows.times_s[-1] < 0:
        raise table.create_error(f"none of its times exists in {zone} (DST gap); check --timezone")
    if rows.times_s[0] < 0:
        rows.skip_rows(rows.codes == 0, f"time does not exist in {zone} (DST gap)")
    if not table.row_count:
        raise table.create_error("no row has a value: each value cell is empty or marked as missing")
    duplicates = Duplicates(readings.key_codes.astype(np.int64) * len(rows.times_s) + rows.codes)
    if len(duplicates.rows):
        _check_conflicts(rows, duplicates)
        _remove_duplicates(rows, duplicates)
    return rows


def _resolve_folds(readings: Readings, zone: str) -> tuple[Ints, Indices]:
    """Return the sorted Unix times and each row's index. Row order determines an ambiguous time's fold."""
    times, key_codes = readings.times, readings.key_codes
    (first_s, second_s), codes = convert_to_utc_s(times, zone), times.codes
    # An interval that ends as the clocks go back is labelled with the time just after the repeated hour.
    before_s = convert_to_utc_s(replace(times, clock_ms=times.clock_ms - 1000), zone)
    is_fold_end = (first_s == second_s) & (before_s[0] != before_s[1])
    first_s = np.where(is_fold_end, before_s[0] + 1, first_s)
    if (ambiguous := first_s != second_s).any():
        rows, codes = np.flatnonzero(ambiguous[codes]), codes.astype(np.int32)
        newest_first = np.sign(np.diff(first_s[codes])).sum() < 0
        # If the file has duplicate rows elsewhere, only different values indicate the repeated hour.
        pairs = codes.astype(np.int64) * len(readings.keys) + key_codes
        has_duplicates = Duplicates(pairs[~ambiguous[codes]][:100_000]).group_count > 0
        numeric = [column.values for column in readings.measurements if column.labels is None]
        contents = {row: b"".join(values[row].tobytes() for values in numeric) for row in rows.tolist()}
        occurrences = {(int(pairs[row]), contents[row] if has_duplicates else row) for row in contents}
        pair_counts, seen = Counter(pair for pair, _ in occurrences), dict[int, bytes]()
        latest: dict[tuple[int, int], int] = {}
        for row in (rows[::-1] if newest_first else rows).tolist():
            pair, time_s = int(pairs[row]), int(first_s[codes[row]])
            series_day = (int(key_codes[row]), int(times.clock_ms[codes[row]]) // 1000 // DAY_S)
            is_repeat = pair in seen and (not has_duplicates or seen[pair] != contents[row])
            seen.setdefault(pair, contents[row])
            is_late = not has_duplicates and time_s < latest.get(series_day, 0)
            if is_repeat or (pair_counts[pair] == 1 and (is_late or is_fold_end[codes[row]])):
                time_s = int(second_s[codes[row]])
                codes[row] += len(first_s)
            latest[series_day] = max(time_s, latest.get(series_day, 0))
        used, codes = factorize(codes)
        first_s = np.concatenate([first_s, second_s])[used]
    times_s, recoded = np.unique(first_s, return_inverse=True)
    return times_s, recoded.astype(np.int32)[codes]


def _check_conflicts(rows: TimedRows, duplicates: Duplicates) -> None:
    """Raise RoadwordError if the rows that disagree are not plain corrections."""
    readings, table = rows.readings, rows.readings.table
    numeric = [item for item in readings.measurements if item.labels is None]
    traffic = [item for item in numeric if any(variable.congested_when for variable in item.variables)]
    conflicts = duplicates.select_conflicts(
        [item.values for item in traffic or numeric or readings.measurements]
    )
    if not conflicts.group_count or table.schema.duplicates:
        return
    cell_count = len(rows.codes) - duplicates.excess_count
    is_plain = is_plain_correction(conflicts.group_count, cell_count)
    values = [item.column for item in traffic or numeric[-1:] or readings.measurements[-1:]]
    roles = {"ignore", *(item.column.role for item in readings.measurements)}
    candidates = [
        c
        for c in table.get_columns(*roles)
        if c.number and c not in values and (c.reason or c.role != "ignore")
    ]
    candidates.sort(key=lambda column: (not is_identifier(column), column.numbers is not None))
    if is_plain:  # a few rows are still another series if an identifier or a name tells them apart
        candidates = [c for c in candidates if is_identifier(c) or c.numbers is None]
        candidates = [c for c in candidates if STATE_WORDS.isdisjoint(c.words) and c.reason != "another date"]
    columns = conflicts.find_distinguishing_columns(candidates[:100], 1 if is_plain else 3)
    if is_plain and not columns:
        return
    first, second = conflicts.rows[conflicts.groups == conflicts.groups[0]][:2]
    other = f"row {first + 1}" if table.lines is None else f"line {table.lines[first]}"
    advice = "no column tells them apart; correct the times, or split the file"
    if columns:
        options = format_key_options(table, columns)
        advice = (
            f"the column {' with '.join(repr(c.title) for c in columns)} tells them apart; pass {options}"
        )
    raise table.create_error(
        f"it disagrees with {other} under one sensor and time ({conflicts.group_count:,} such times), and "
        f"{advice}. For corrections, pass --duplicates last",
        second,
    )


def _remove_duplicates(rows: TimedRows, duplicates: Duplicates) -> None:
    """Keep the last value of each measurement in each group, and count the rows that are left without one."""
    table, had_value = rows.readings.table, np.zeros(len(duplicates.rows), np.bool_)
    has_value, is_corrected = had_value.copy(), had_value.copy()
    for measurement in rows.readings.measurements:
        values, last = measurement.values[duplicates.rows], np.zeros(duplicates.group_count, np.intp)
        filled = np.flatnonzero(~np.isnan(values))
        np.maximum.at(last, duplicates.groups[filled], filled)
        winners = last[duplicates.groups[filled]]
        had_value[filled], has_value[winners] = True, True
        is_corrected[filled] |= values[filled] != values[winners]
        measurement.values[duplicates.rows[filled[filled != winners]]] = np.nan
    is_removed = had_value & ~has_value
    table.skipped["duplicate"] += int((is_removed & ~is_corrected).sum())
    table.skipped["corrected by a later row"] += int((is_removed & is_corrected).sum())
    table.row_count -= int(is_removed.sum())
    if is_corrected.any():
        table.notes.append(
            f"{int(is_corrected.sum()):,} rows disagree with a later row, whose values are used"
        )


def check_time_gaps(files: Sequence[TimedRows], grid: TimeGrid) -> None:
    """Raise RoadwordError for a short period far from the rest, such as that of a mistyped year."""
    stored_s = [*range(grid.start_s, grid.end_s, DAY_S), grid.end_s] if grid.steps else []
    times_s = np.unique(np.concatenate([np.array(stored_s, np.int64), *(file.times_s for file in files)]))
    times_s = times_s[times_s >= 0]
    periods = np.split(times_s, np.flatnonzero(np.diff(times_s) > MAX_GAP_S) + 1)
    has_history = [bool(grid.steps) and period[0] <= grid.start_s <= period[-1] for period in periods]
    main = has_history.index(True) if grid.steps else int(np.argmax(list(map(len, periods))))
    for index, period in enumerate(periods):
        gap_s = periods[index + 1][0] - period[-1] if index < main else period[0] - periods[index - 1][-1]
        is_far = len(period) < MIN_PERIOD_TIMES or (grid.steps and gap_s > MAX_GAP_RATIO * np.ptp(period))
        for file in files if index != main and is_far else ():
            for code in np.flatnonzero(file.times_s == period[0]):
                raise file.readings.table.create_error(
                    f"the time {grid.format(period[0])} is {gap_s // DAY_S:,} days from the rest of the "
                    "history; correct it, or pass --allow-gap",
                    np.argmax(file.codes == code),
                )
