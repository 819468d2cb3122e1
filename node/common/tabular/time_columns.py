"""Infers which columns make a row's time, and combines them."""

import re
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from roadword.node.common.tabular.headings import create_word_set, normalize_name
from roadword.node.common.tabular.numbers import NULL_TOKENS
from roadword.node.common.tabular.table import Column, Table, combine_codes, combine_columns
from roadword.node.common.tabular.timestamps import (
    CLOCK_NAMES,
    DATE_NAMES,
    DAY_MS,
    TIME_NAMES,
    ParsedTimes,
    looks_like_clock,
    looks_like_date,
    parse_times,
)

PART_NAMES = {
    "year": ("year", "yr", "yyyy", "jahr", "ano", "año", "annee", "année", "y"),
    "month": ("month", "mon", "mo", "monat", "mes", "mois", "m", "mm"),
    "day": ("dayofmonth", "mdate", "day", "dd", "tag", "dia", "día", "jour", "d"),
    "hour": ("hour", "hr", "hh", "hourending", "hourofday", "stunde", "hora", "heure", "uur", "h"),
    "minute": ("minute", "minuto", "mi", "min", "mm"),
    "second": ("second", "seconds", "sec", "ss"),
}
TIME_ROLES = ("time", "date", *PART_NAMES)
UNITS_S = {"hour": 3600, "minute": 60, "second": 1}
INTERVAL_NAMES = ("interval", "period", "timeinterval", "timeperiod", "slot", "epoch")
END_WORDS = create_word_set("end ending to until bis ende")
PERIODS_PER_DAY = (24, 48, 96, 144, 288)
AUDIT_WORDS = create_word_set("modified updated created received server loaded inserted published exported")
SUMMARY_LABEL = re.compile(
    r"(grand |sub|daily )?(totals?|totale|totaal|sum|summe|gesamt|i alt|average|avg|mean|median"
    r"|min|max|minimum|maximum)\b.*",
    re.IGNORECASE,
)
MAX_LEADING_COLUMNS = 8  # that may label a total
HOUR = r"([01]?\d|2[0-4])"
HHMMSS, SECONDS = rf"(?:{HOUR}??([0-5]\d|^\d))??((?:[0-5]\d|^\d)(?:\.\d+)?)", r"\d{1,5}(?:\.\d+)?"
CLOCK_SUFFIXES = {  # a cell, and the end of the timestamps that lack it
    re.compile(r"[ap]\.?m\.?", re.IGNORECASE): re.compile(r"[ T](0?[1-9]|1[0-2]):[\d:.]+$"),
    re.compile(r"[+-][01]\d:[034][05]"): re.compile(r"[ T]\d\d?:[\d:.]+( ?[APap][Mm])?$"),
}
MIDNIGHT = re.compile(r"[T ](00?:00(:00(\.0+)?([+-][\d:]+)?)?|12:00(:00)? ?AM)(?=Z?$)", re.IGNORECASE)


def is_date_column(column: Column) -> bool:
    """Return whether at least half of the sample of `column` are dates."""
    return _matches_majority(column, looks_like_date)


def is_clock_column(column: Column) -> bool:
    """Return whether at least half of the sample of `column` are times of day."""
    return _matches_majority(column, looks_like_clock)


def _matches_majority(column: Column, predicate: Callable[[str], bool]) -> bool:
    return sum(map(predicate, column.sample)) * 2 >= len(column.sample) > 0


def is_duration(column: Column) -> bool:
    """Return whether the name of `column` denotes a duration, such as a journey time."""
    return bool(re.search(r"journey|travel|duration|delay", column.name.lower()))


def has_clock(column: Column) -> bool:
    """Return whether `column` contains timestamps that are not all at midnight."""
    texts = (MIDNIGHT.sub("", label) for label in column.labels if looks_like_date(label))
    return any(re.search(r":|^[\d.]{9,}$(?<!\.\d{4})|\d[ T]\d\d?[.h]?\d\d", text) for text in texts)


def infer_date_columns(table: Table, preferred: Sequence[str] = ()) -> Column | None:
    """Assign the roles of the columns that have each row's date, and return the first, if any.

    Of several timestamps, one named in `preferred` is used, or else the end of an interval.
    """
    stated = table.get_columns("time")
    if len(stated) > 1 and not is_clock_column(stated[0]) and not table.get_column("date", "year"):
        stated[0].role = "date"
    anchor = table.get_column("date", "year") or next((c for c in stated if not is_clock_column(c)), None)
    dates = [
        c for c in table.get_columns("") if c.key != ":" and c.words[-1:] != ("id",) and is_date_column(c)
    ]
    parts = ("year", "month", "day")
    if not anchor and not table.schema.date:
        candidates = [c for c in dates if AUDIT_WORDS.isdisjoint(c.words)] or dates
        if len(candidates) > 1:  # a date that is nearly constant describes the sensor
            counts = [len(column.labels) for column in candidates]
            pairs = zip(candidates, counts, strict=True)
            candidates = [c for c, count in pairs if count * 2 > max(counts) or c.key in TIME_NAMES]
        if candidates:
            anchor = min(candidates, key=lambda column: _rank_timestamp(column, preferred))
        elif all(table.find_column(PART_NAMES[part]) for part in parts):
            anchor = table.infer_role("year", PART_NAMES["year"])
        else:
            names = [c.key for c in table.get_columns("") if "date" in c.words and c.numbers is not None]
            anchor = table.find_column([*DATE_NAMES, *preferred, *TIME_NAMES, *names])
            anchor = None if anchor and is_clock_column(anchor) else anchor
    if anchor and anchor.role == "year":
        for part in parts:
            table.infer_role(part, PART_NAMES[part])
    elif anchor and not anchor.role:
        anchor.role = "time"
    others = (c for c in dates if not c.role and c.numbers is None and not c.is_marked_text)
    table.ignore_columns(others, "another date")
    return anchor


def _rank_timestamp(column: Column, preferred: Sequence[str]) -> tuple[int, bool, bool, bool]:
    index = preferred.index(column.key) if column.key in preferred else len(preferred)
    is_end = END_WORDS.intersection(column.words)  # a reading over an interval is known only at its end
    return index, not is_end, column.key not in TIME_NAMES, column.numbers is not None


def infer_clock_columns(table: Table, anchor: Column | None) -> None:
    """Assign the roles of the columns that have the time of day, unless the date column `anchor` has it."""
    is_split = not anchor or anchor.role != "time" or not has_clock(anchor)
    if is_split and not any(c is not anchor for c in table.get_columns("time", *UNITS_S)):
        clocks = [
            c for c in table.get_columns("") if c.key != ":" and is_clock_column(c) and not is_duration(c)
        ]
        has_end = len(clocks) > 1 and END_WORDS.intersection(clocks[1].words)
        for column in clocks[: 2 if has_end else 1]:
            column.role = "time"
        # Beside "2024-05-13 00:00:00" that is not named as a date, a number called `time` may be a value.
        is_date = (
            not anchor
            or anchor.key not in ("time", "timestamp", "datetime")
            or ":" not in "".join(anchor.sample)
        )
        if not clocks and is_date:
            if table.infer_role("hour", PART_NAMES["hour"]):
                if table.infer_role("minute", PART_NAMES["minute"]):
                    table.infer_role("second", PART_NAMES["second"])
            elif not table.infer_role("second", PART_NAMES["second"][:2]):
                for column in filter(None, [table.find_column([*CLOCK_NAMES, "hora", *INTERVAL_NAMES])]):
                    is_setting = (
                        column.key in INTERVAL_NAMES and len(column.labels) == 1 and _is_count(column, 3600)
                    )
                    column.role = "" if is_setting and not _get_period_minutes(table, column) else "time"
    if anchor and anchor.role == "time" and len(table.get_columns("time", *UNITS_S)) > 1:
        anchor.role = "date"


def skip_undated_rows(table: Table, date: Column) -> None:
    """Skip the totals and the units row that have no `date`, so that they inherit none."""
    if not date.cells.null_count:
        return
    is_extra = np.zeros(table.row_count, np.bool_)
    for column in table.columns[:MAX_LEADING_COLUMNS]:
        if column.numbers is None:
            is_extra |= column.match_rows(SUMMARY_LABEL.fullmatch)
    is_extra[0] |= not any(re.match(r"\s*-?\d", str(column.cells[0])) for column in table.columns)
    if (mask := is_extra & np.asarray(date.cells.is_null())).all():
        raise table.create_error("no row has a time")
    table.skip_rows(mask, "total or units")


def read_times(table: Table, allow_elapsed: bool = False) -> ParsedTimes:
    """Parse the columns that have time roles, after skipping the rows that are not data."""
    parts = [column for role in ("year", "month", "day") for column in table.get_columns(role)[:1]]
    date, clocks = table.get_column("date"), table.get_columns("time")
    if len(parts) == 3:
        date = reduce(lambda a, b: combine_columns(a, b, lambda x, y: f"{x}-{y}".strip("-")), parts)
        table.schema = table.schema.override_fields(date_order="ymd")
    elif table.schema.date and not date:
        date = Column.from_labels("date", np.zeros(table.row_count, np.int32), [str(table.schema.date)])
    if not date and (not clocks or is_clock_column(clocks[0])):
        raise table.create_error("no column has dates; pass --schema, and state the columns of the time")
    offsets = table.get_columns(*UNITS_S)
    if (hour := table.get_column("hour")) and not clocks and not _is_count(hour, 24):
        clocks, offsets = [hour], [column for column in offsets if column is not hour]
    time = date or clocks[0]
    if date and len(clocks) > 1:
        time = join_date_and_time(
            date, combine_columns(clocks[0], clocks[1], lambda a, b: f"{a} - {b}" if a and b else a)
        )
    elif date and clocks:
        time = join_date_and_time(
            date, clocks[0] if table.schema.time_format else _format_clocks(table, clocks[0])
        )
    time = _append_clock_suffixes(table, time)
    skip_non_data_rows(table, time)
    times = parse_times(table, time, allow_elapsed and not date)
    if date and clocks and not offsets:
        times = _move_closing_midnights(table, times)
    for column in offsets:
        for label in column.labels:
            if not re.fullmatch(r"\d{1,5}(\.\d+)?", label) or float(label) * UNITS_S[column.role] > 86_400:
                raise table.create_cell_error(
                    column, label, f"in {column.title!r} is not a valid {column.role}"
                )
        offsets_ms = np.rint(np.array(column.labels, float) * 1000 * UNITS_S[column.role]).astype(np.int64)
        left, right, codes = combine_codes(times.codes, column.codes, len(offsets_ms))
        times = ParsedTimes(codes, times.clock_ms[left] + offsets_ms[right], times.offset_s[left])
    return times


def _append_clock_suffixes(table: Table, time: Column) -> Column:
    """Return `time` with the columns appended that have its AM or PM, or its UTC offset."""
    for suffix, clock in CLOCK_SUFFIXES.items():
        for column in table.get_columns(""):
            is_suffix = column.key != ":" and column.sample and all(map(suffix.fullmatch, column.sample))
            if is_suffix and all(clock.search(x) for x in time.labels if ":" in x) and has_clock(time):
                time, column.role = combine_columns(time, column, lambda x, y: f"{x} {y}".strip()), "ignore"
                column.reason = "part of the time"
    return time


def _move_closing_midnights(table: Table, times: ParsedTimes) -> ParsedTimes:
    """Read 00:00 as 24:00 if it always directly follows the last hour of its own date."""
    is_midnight = times.clock_ms % DAY_MS == 0
    if not is_midnight[times.codes[-1]]:
        return times
    clocks_ms = times.clock_ms[times.codes]
    gaps_ms = np.diff(clocks_ms, prepend=0)[is_midnight[times.codes]]
    if not ((gaps_ms == 0) | ((gaps_ms > -DAY_MS) & (gaps_ms <= -23 * 3_600_000))).all():
        return times
    table.notes.append("00:00 follows the other times of its date, so it is read as 24:00")
    return ParsedTimes(times.codes, times.clock_ms + DAY_MS * is_midnight, times.offset_s)


def _is_count(column: Column, maximum: int) -> bool:
    return all(x.isdecimal() and int(x) <= maximum for x in column.labels if re.search(r"\d", x))


def join_date_and_time(dates: Column, clocks: Column) -> Column:
    """Concatenate `dates` and `clocks`. An empty date is that of the row above; a word is used alone."""

    def join_cells(day: str, clock: str) -> str:
        if day.isalpha() or not any(map(str.isdigit, clock)):
            return clock if any(map(str.isdigit, day)) else day
        day = MIDNIGHT.sub("", day)
        return f"{day.removesuffix('Z')} {clock}{'Z' * day.endswith('Z')}"

    name = f"{dates.name} {clocks.name}"
    source_rows = np.maximum.accumulate(np.where(dates.match_rows(bool), np.arange(len(dates.codes)), 0))
    return combine_columns(
        Column.from_labels(name, dates.codes[source_rows], dates.labels), clocks, join_cells
    )


def _get_period_minutes(table: Table, column: Column) -> int | None:
    """Return the length of the periods that `column` numbers, if stated. A TMC's epoch is 5 minutes."""
    is_epoch = (
        column.key == "epoch" and any("tmc" in c.words for c in table.columns) and _is_count(column, 287)
    )
    return table.schema.period_minutes or (5 if is_epoch else None)


def _format_clocks(table: Table, column: Column) -> Column:
    """Return `column` with times of day such as 8 AM, 815, 081500 or 29700 seconds converted to h:mm:ss."""
    labels = [label.lower() for label in column.labels if re.search(r"\d", label)]
    if all(":" in label for label in labels):
        return column
    notations: dict[str, Callable[[re.Match[str]], float]] = {
        rf"{HOUR}(?: ?([ap])m)?": lambda x: (
            3600 * (int(x[1]) % 12 + 12 * (x[2] == "p") if x[2] else int(x[1]))
        ),
        rf"{HOUR} ?- ?{HOUR}": lambda x: 3600 * (int(x[2]) or 24),  # an hour, timed by its end
        rf"{HOUR}[.h]([0-5]\d)": lambda x: 3600 * int(x[1]) + 60 * int(x[2]),
        r"0([.,]\d+)?": lambda x: round(float(x[0].replace(",", ".")) * 86_400),  # a spreadsheet's time
        rf"{HOUR}??([0-5]\d|^\d)": lambda x: 3600 * int(x[1] or 0) + 60 * int(x[2]),
        HHMMSS: lambda x: 3600 * int(x[1] or 0) + 60 * int(x[2] or 0) + float(x[3]),
        SECONDS: lambda x: float(x[0]),
    }
    valid = [pattern for pattern in notations if all(re.fullmatch(pattern, label) for label in labels)]
    numbers = sorted(map(float, labels)) if SECONDS in valid else [np.inf]
    if period_minutes := _get_period_minutes(table, column):
        first = table.schema.first_period
        valid = [SECONDS] * (numbers[0] >= first and _is_count(column, 1440 // period_minutes + first - 1))
        notations[SECONDS] = lambda x: (int(x[0]) - first + 1) * 60 * period_minutes
    elif column.key in INTERVAL_NAMES and numbers[0] <= 1 and numbers[-1] - numbers[0] + 1 == len(numbers):
        # Numbered periods, each of which is timed by its end.
        valid = [SECONDS] * (len(numbers) in PERIODS_PER_DAY)
        notations[SECONDS] = lambda x: (int(x[0]) - numbers[0] + 1) * 86_400 / len(numbers)
    elif column.key == "epoch" and numbers[-1] <= 288:
        valid = []  # periods of an unknown length
    elif valid[:1] == [HHMMSS]:
        is_padded = all(len(label.partition(".")[0]) == 6 for label in labels)
        valid = valid * (is_padded or numbers[-1] > 86_400)
    elif valid[:1] == [SECONDS]:
        valid = valid * (1440 < numbers[-1] <= 86_400)
    if not valid:
        raise table.create_error(
            f"the notation of the times of day in {column.title!r}, such as {labels[-1][:40]!r}, is unclear; "
            "pass --schema with its role (hour, minute or second), a time_format or, if it numbers the "
            "periods of a day, matching period_minutes and first_period"
        )

    def format_label(label: str) -> str:
        if not (match := re.fullmatch(valid[0], label.lower())):
            return label
        minutes, seconds = divmod(notations[valid[0]](match), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"

    return column.map_labels(format_label)


def skip_non_data_rows(table: Table, time: Column) -> None:
    """Skip the summary, unit and header rows of `table` and of `time`, where they have no digit."""
    mask = time.match_rows(lambda label: not label[:1].isdigit() and not re.search(r"\d", label))
    rows = np.flatnonzero(mask)
    others = [
        column for column in table.columns if column is not time and column.role not in ("ignore", "period")
    ]
    texts = [Column("", column.cells.take(rows)).to_strings() for column in others if len(rows)]
    for index, row in enumerate(rows.tolist()):
        label, cells = time.labels[time.codes[row]], [strings[index] for strings in texts]
        is_header = bool(label) and time.name.casefold().startswith(label.casefold())
        for column, cell in zip(others, cells, strict=True) if is_header and row else ():
            if cell and column.number and normalize_name(cell) != normalize_name(column.name):
                message = f"a new header has {cell[:60]!r} in place of {column.title!r}; split the file there"
                raise table.create_error(message, row)
        is_summary = any(map(SUMMARY_LABEL.fullmatch, cells if label.casefold() in NULL_TOKENS else [label]))
        has_values = any(re.match(r"-?\d", cell) for cell in cells) or (row and any(cells))
        if has_values and not is_header and not is_summary:
            raise table.create_error(
                f"{label[:60]!r} is not a date and time" if label else "it has no time", row
            )
    if mask.all():
        raise table.create_error("no row has a time")
    if len(rows) and time not in table.columns:
        time.take_rows(np.flatnonzero(~mask))
    table.skip_rows(mask, "total or units")
