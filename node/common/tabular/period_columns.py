"""Converts a table with a column per time or period into one with a row per time."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from roadword.node.common.tabular.table import Column, Indices, Table, combine_codes
from roadword.node.common.tabular.time_columns import (
    END_WORDS,
    PERIODS_PER_DAY,
    TIME_ROLES,
    has_clock,
    is_clock_column,
    is_duration,
)
from roadword.node.common.tabular.timestamps import (
    DATE,
    INTERVAL,
    ParsedTimes,
    is_date_only,
    looks_like_clock,
    looks_like_date,
    parse_times,
)

MIN_PARTIAL_DAY, HOUR_MS = 12, 3_600_000
# The suffixes of columns that divide an hour. Others, such as 0, 10, ..., 50, may be speed bands.
MINUTE_SUFFIXES = [
    *([f"{minute:02}" for minute in range(0, 60, step)] for step in (5, 10, 15, 20, 30)),
    ["0", "15", "30", "45"],
    ["15", "30", "45", "60"],
]
NUMBERED = re.compile(r"(.*?)[ _]?(\d{1,4})")
HOUR_HEADING = re.compile(r"\d\d? ?- ?(\d\d?)(?: ?h| uhr)?|(\d\d?) ?(?:([ap]m)|h|uhr)", re.IGNORECASE)
HOUR_PREFIXES = ("h", "hr", "hor", "hora", "hour", "stunde", "uur", "v")
PERIOD_PREFIX = re.compile(r"(?<![a-z])(h|hr|hour|v|q|p|t|period|interval)$", re.IGNORECASE)


def infer_period_columns(table: Table, anchor: Column | None) -> None:
    """Give the role `period` to columns headed by times, or numbered through a day. `anchor` has the date."""
    if table.get_column("period") or (anchor and (anchor.key == "time" or has_clock(anchor))):
        return
    columns = table.get_columns("")
    timed = [c for c in columns if _is_time_heading(c.name) and not (anchor and looks_like_date(c.name))]
    if clock := next((c for c in columns if is_clock_column(c) and not is_duration(c)), None):
        if anchor or len(timed) < 2 or not all(is_date_only(column.name) for column in timed):
            return
        clock.role = "time"  # a row per time of day, and a column per date
    elif anchor and not timed:
        timed = _rename_compact_clocks(columns) or _rename_hours(columns)
    for column in timed if len(timed) > 1 else _find_numbered_periods(table, columns) if anchor else ():
        column.role = "period"


def _rename_compact_clocks(columns: list[Column]) -> list[Column]:
    """Return the `columns` that span part of a day, headed like 0700 and 0715, renamed to their ends."""
    timed = [column for column in columns if re.fullmatch(r"[0-2]\d[0-5]\d", column.name)]
    minutes = [60 * int(column.name[:2]) + int(column.name[2:]) for column in timed]
    gaps = set(np.diff(minutes).tolist())
    if len(timed) < MIN_PARTIAL_DAY or gaps not in ({5}, {10}, {15}, {30}, {60}):
        return []
    if len(timed) * (gap := gaps.pop()) == 1440:
        return []
    for column, start in zip(timed, minutes, strict=True):
        column.name = f"{(start + gap) // 60}:{(start + gap) % 60:02}"
    return timed


def _rename_hours(columns: list[Column]) -> list[Column]:
    """Return the `columns` headed by consecutive hours such as 8 AM, 8h or 07-08, renamed to 8:00."""
    matches = {column: match for column in columns if (match := HOUR_HEADING.fullmatch(column.name))}
    hours = [int(match[1] or match[2]) for match in matches.values()]
    if len(hours) < MIN_PARTIAL_DAY or set(np.diff(hours) % 12) != {1}:
        return []
    for (column, match), hour in zip(matches.items(), hours, strict=True):
        column.name = f"{hour}:00{match[3] or ''}"
    return list(matches)


def _find_numbered_periods(table: Table, columns: list[Column]) -> Iterator[Column]:
    for prefix, group in _group_by_prefix(columns).items():
        numbers = sorted({int(match[2]) for column in group if (match := NUMBERED.fullmatch(column.name))})
        if len(numbers) in PERIODS_PER_DAY and ":" not in prefix:
            # Unless a sensor's column precedes them, s1 to s24 may be sensors.
            max_first = 0 if NUMBERED.fullmatch(columns[0].name) else 1
            yield from group if PERIOD_PREFIX.search(prefix) or numbers[0] <= max_first else ()
        elif len(numbers) >= MIN_PARTIAL_DAY and (
            prefix.lower() in HOUR_PREFIXES
            # Beside a column of text, bare numbers up to 24 are unlikely to be sensors.
            or (not prefix and numbers[-1] <= 24 and columns[0].numbers is None)
        ):
            first, last = group[0].name, group[-1].name
            raise table.create_error(
                f"{first} to {last} look like periods, but {len(group)} do not divide a day; pass --schema "
                f'with their roles, or with their end times as in names = {{{first} = "8:00"}}'
            )


def _is_time_heading(name: str) -> bool:
    is_time = looks_like_clock(name) or INTERVAL.fullmatch(name.lower()) or looks_like_date(name)
    return bool(is_time) and not name.isdigit()  # an all-digit heading is a sensor id, not a Unix time


def _group_by_prefix(columns: list[Column]) -> dict[str, list[Column]]:
    groups = defaultdict(list)
    for column in columns:
        if match := NUMBERED.fullmatch(column.name):
            groups[match[1]].append(column)
    return groups


def unpivot_periods(table: Table) -> Column | None:
    """Replace the `period` columns with a row each, and return the new column of values, if any.

    Numbered columns divide the day evenly, and each is timed by its end. Several series of them, such as
    R1H00 and R2H00, are subgroups.
    """
    if not (columns := table.get_columns("period")):
        return None
    times, series, name = [column.name for column in columns], [""] * len(columns), ""
    if not all(map(_is_time_heading, times)):
        groups = _group_by_prefix(columns)
        groups = groups if sum(map(len, groups.values())) == len(columns) else {"": columns}
        columns, times, series, name = [], [], [], " ".join(groups)
        for prefix, group in groups.items():
            numbers = [int(match[2]) if (match := NUMBERED.fullmatch(c.name)) else c.number for c in group]
            ends_s = (np.argsort(np.argsort(numbers, kind="stable")) + 1) * 86_400 // len(group)
            columns += group
            times += [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in ends_s.tolist()]
            series += [PERIOD_PREFIX.sub("", prefix).strip(" _") or prefix] * len(group)
    if (
        not table.get_column("time", "date", "year")
        and not table.schema.date
        and not looks_like_date(times[0])
    ):
        _infer_date_from_headings(table)
    has_date_headings = is_date_only(times[0]) and bool(table.get_column("time"))
    for anchor in table.get_columns("time") if not has_date_headings else ():
        anchor.role = "date"
    codes, values = _stack_columns(table, columns, series, name)
    table.columns.append(Column.from_labels("", codes, times, "date" if has_date_headings else "time"))
    return values


def infer_minute_columns(table: Table, times: ParsedTimes) -> bool:
    """Give the role `period` to columns such as count_00 to count_45 if `times` are whole hours."""
    # A lone column named `time` is that of an export, whose columns are variables.
    if table.get_column("period") or [c.key for c in table.get_columns(*TIME_ROLES)] == ["time"]:
        return False
    for group in _group_by_prefix([c for c in table.get_columns("") if c.key != ":"]).values():
        suffixes = [match[2] for column in group if (match := NUMBERED.fullmatch(column.name))]
        if suffixes in MINUTE_SUFFIXES and not (times.clock_ms % HOUR_MS).any():
            for column in group:
                column.role = "period"
    return bool(table.get_column("period"))


def unpivot_minutes(table: Table, times: ParsedTimes) -> ParsedTimes:
    """Replace the `period` columns, which divide the hours `times`, with a row each, timed by its end."""
    clocks, groups = table.get_columns("time", "hour"), _group_by_prefix(table.get_columns("period"))
    is_hour_end = len(clocks) > 1 or any(
        END_WORDS.intersection(column.words)
        or any(
            INTERVAL.fullmatch(x.lower()) or re.fullmatch(r"24(:?00)*|\d\d? ?- ?\d\d?", x)
            for x in column.labels
        )
        for column in clocks
    )
    ends_ms = np.concatenate([np.arange(1, len(x) + 1) * HOUR_MS // len(x) for x in groups.values()])
    series = [prefix for prefix, group in groups.items() for _ in group]
    codes, _ = _stack_columns(table, [c for x in groups.values() for c in x], series, " ".join(groups))
    hours, periods, codes = combine_codes(np.repeat(times.codes, len(series)), codes, len(series))
    clock_ms = times.clock_ms[hours] + ends_ms[periods] - HOUR_MS * is_hour_end
    return ParsedTimes(codes, clock_ms, times.offset_s[hours])


def _stack_columns(
    table: Table, columns: list[Column], series: list[str], name: str
) -> tuple[Indices, Column]:
    """Stack `columns` into one column `name`. Return each row's index into `columns`, and that column."""
    row_count, arrays = table.row_count, [column.cells for column in columns]
    if len({array.type for array in arrays}) > 1:
        arrays = [array.cast(pa.string()) for array in arrays]
    rows, codes = np.divmod(np.arange(row_count * len(columns)), len(columns))
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    values = Column(name, pa.chunked_array(chunks).take(codes * row_count + rows))
    for column in columns:
        column.replace_cells(pa.array([], pa.string()))
    table.take_rows(rows)
    table.columns.append(values)
    if len(set(series)) > 1:
        table.columns.append(Column.from_labels("", codes, series, "subgroup"))
    return codes, values


def _infer_date_from_headings(table: Table) -> None:
    """Set the schema's date to the only one in the headings or the titles, if there is one."""
    texts = [c.name for c in table.columns if c.role != "period"] + [text for _, text in table.text_rows]
    pattern = re.compile(rf"(?<![\d:]){DATE}(?![\d:])", re.IGNORECASE)
    matches = {x[0] for text in texts for x in pattern.finditer(text[:200]) if looks_like_date(x[0])}
    if len(matches) == 1:
        clock_ms = parse_times(table, Column("", pa.array(matches))).clock_ms[0]
        table.schema = table.schema.override_fields(date=clock_ms.astype("datetime64[ms]").item().date())
