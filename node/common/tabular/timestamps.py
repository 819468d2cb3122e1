"""Parses dates and times in any common notation."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.common.tabular.table import Column, Indices, Table

DATE_NAMES = ("date", "localdate", "utcdate", "day", "datum", "fecha", "dato", "yymmdd", "jjmmtt", "yyyymmdd")
CLOCK_NAMES = ("time", "localtime", "timeutc", "utctime", "timeofday", "zeit", "uhrzeit", "hhmm", "hhmmss")
TIME_NAMES = (
    *("timestamp", "datetime", *CLOCK_NAMES, *DATE_NAMES),
    *("ts", "t", "utc", "epoch", "unixtime", "start", "starttime"),
)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
CLOCK = r"(\d{1,2})[:.h](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?"
ZONE = r" ?(?:(z|utc|gmt)? ?(?:([+-])(\d\d?):?(\d\d)?)?)(?: utc)?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
DATE = WEEKDAY + r"(\d{1,4}|[a-z]{3,9})[-/._ ]+(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,_ ]+(\d{1,4})"
DATETIME = re.compile(rf"{DATE}(?:(?:[t_]|,? +(?:at )?)({CLOCK}{ZONE}))?")
CLOCK_ONLY = re.compile(CLOCK + ZONE)
_END = r"\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?"
INTERVAL = re.compile(rf"(.{{1,40}} )?({_END})( ?(?:-|\u2013|to) ?)({_END})")
COMPACT = re.compile(
    r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])([0-3]\d)"
    r"(?:[t _]?([0-2]\d)([0-5]\d)?([0-6]\d(?:\.\d+)?)?(z|[+-][\d:]+)?)?"
)
COMPACT_YEAR_LAST = re.compile(r"([0-3]?\d)([0-3]\d)((?:19|20)\d\d)(?: (.+))?")
NUMBER = re.compile(r"\d+(?:[.,]\d*)?(?:e\+?\d\d?)?")
MAX_DAYS = 84_000  # from 1970 to 2200
NAIVE = 1 << 20  # the offset of a time that has none
ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}
EPOCH, EPOCH_FIELDS, SPREADSHEET_EPOCH_DAYS = datetime(1970, 1, 1), ("1970", "1", "1"), 25569
DAY_MS, MAX_UNIX_S = 86_400_000, 4e9  # a larger Unix time is in milliseconds or a finer unit
type DateFields = tuple[str, str, str]
type Timestamp = tuple[
    DateFields, int, int
]  # the date, milliseconds after its start, and UTC offset in seconds


@dataclass
class ParsedTimes:
    """Local times `clock_ms` since 1970 with their UTC `offset_s`, and each row's index into them."""

    codes: Indices
    clock_ms: NDArray[np.int64]
    offset_s: NDArray[np.int64]

    def to_unix_ms(self) -> NDArray[np.int64]:
        """Return each row's Unix time, where a time without an offset is in UTC."""
        offsets_ms = 1000 * np.where(self.offset_s == NAIVE, 0, self.offset_s)
        return np.asarray(self.clock_ms - offsets_ms)[self.codes]


def looks_like_date(cell: str) -> bool:
    """Return whether `cell` has the form of a date, a compact timestamp or a Unix time."""
    if len(cell) < 6:
        return False
    text = _normalize_text(cell)
    if match := DATETIME.fullmatch(text):
        return all(part.isdigit() or part[:3] in MONTHS for part in match.group(1, 2, 3))
    return bool(re.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?", text) or (len(text) > 9 and COMPACT.fullmatch(text)))


def is_date_only(cell: str) -> bool:
    """Return whether `cell` is a date without a time of day."""
    match = DATETIME.fullmatch(_normalize_text(cell))
    return bool(match and not match[4])


def looks_like_clock(cell: str) -> bool:
    """Return whether `cell` is a time of day with a colon and without a date."""
    return ":" in cell and bool(CLOCK_ONLY.fullmatch(_normalize_text(cell)))


def parse_times(table: Table, column: Column, allow_elapsed: bool = False) -> ParsedTimes:
    """Parse the timestamps in `column`. With `allow_elapsed`, a small number is seconds, and not a date."""
    texts = list(map(_normalize_text, column.labels))
    if table.schema.time_format:
        parse = partial(_parse_formatted, time_format=table.schema.time_format)
    elif _are_intervals(texts):
        parse = partial(_parse_interval_end)
    else:
        # 2024051308 is also a Unix time, so it is a date only if every cell is one.
        is_compact = all(map(COMPACT.fullmatch, texts))
        parse = partial(_parse_timestamp, is_compact=is_compact, allow_elapsed=allow_elapsed)
    days: dict[DateFields, int] = {}
    rows, examples = [], list[str]()
    for label, text in zip(column.labels, texts, strict=True):
        try:
            fields, clock_ms, offset_s = parse(text)
        except ValueError, OverflowError, re.error:
            expected = table.schema.time_format or "2024-05-06 08:00:00"
            raise table.create_cell_error(column, label, f"is not a date and time like {expected}") from None
        if clock_ms > 1e11 and "e" in text and text.index("e") < len("1.2345678"):
            raise table.create_cell_error(column, label, "has lost digits; export it at full precision")
        if (day := days.setdefault(fields, len(examples))) == len(examples):
            examples.append(label)
        rows.append((day, clock_ms, offset_s))
    day_codes, clocks_ms, offsets_s = np.array(rows, np.int64).reshape(-1, 3).T
    clocks_ms = _resolve_dates(table, column, list(days), examples)[day_codes] * DAY_MS + clocks_ms
    for index in np.flatnonzero((clocks_ms < DAY_MS * (not allow_elapsed)) | (clocks_ms > MAX_DAYS * DAY_MS))[
        :1
    ]:
        raise table.create_cell_error(column, column.labels[index], "is not between 1970 and 2200")
    if {"utc", "gmt"}.intersection(column.words) or "utc" in column.key:
        offsets_s = np.where(offsets_s == NAIVE, 0, offsets_s)
    return ParsedTimes(column.codes, clocks_ms, offsets_s)


def parse_time_ms(text: str) -> int:
    """Return the one timestamp `text`, with the year first, in Unix milliseconds; UTC by default."""
    with suppress(ValueError, OverflowError):
        fields, clock_ms, offset_s = _parse_timestamp(_normalize_text(text), allow_elapsed=True)
        day = _to_epoch_day(fields, "ymd")
        if len(fields[0]) == 4 and day is not None and 0 <= day < MAX_DAYS:
            return day * DAY_MS + clock_ms - 1000 * offset_s * (offset_s != NAIVE)
    raise RoadwordError(f"{text[:60]!r} is not a date and time like 2024-05-06T08:00:00Z")


def _normalize_text(cell: str) -> str:
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell)).strip().lower()


def _are_intervals(texts: list[str]) -> bool:
    """Return whether `texts` are intervals. 08:00-08:15 could be a time and offset, but offsets
    do not vary.
    """
    matches = list(takewhile(bool, map(INTERVAL.fullmatch, texts)))
    if len(matches) < len(texts):
        return False
    starts, separators, ends = ({match[group] for match in matches if match} for group in (2, 3, 4))
    return separators != {"-"} or texts[0].endswith("m") or len(starts) == len(ends) > 1


def _parse_formatted(text: str, time_format: str) -> Timestamp:
    time = datetime.strptime(text.upper(), time_format)
    offset_s = NAIVE if (offset := time.utcoffset()) is None else int(offset.total_seconds())
    return EPOCH_FIELDS, (time.replace(tzinfo=None) - EPOCH) // timedelta(milliseconds=1), offset_s


def _parse_interval_end(text: str) -> Timestamp:
    """Parse the end of the interval `text`, which is when its reading becomes available."""
    day, start, _, end = INTERVAL.findall(text)[0]
    is_shared = end.endswith("m") and not start.endswith("m")  # 11:00-12:00AM ends at midnight
    fields, start_ms, _ = _parse_timestamp(day + ("0:00" if is_shared else start))
    return fields, start_ms + ((_parse_clock(end)[0] - start_ms) % DAY_MS or DAY_MS), NAIVE


def _parse_timestamp(text: str, is_compact: bool = False, allow_elapsed: bool = False) -> Timestamp:
    if (match := COMPACT.fullmatch(text)) and (is_compact or len(text) != 10):
        clock = f"{match[4] or 0}:{match[5] or '00'}:{match[6] or '00'}{match[7] or ''}"
        return (match[1], match[2], match[3]), *_parse_clock(clock)
    if not allow_elapsed and (match := COMPACT_YEAR_LAST.fullmatch(text)):
        return (match[1], match[2], match[3]), *_parse_clock(match[4] or "0:00")
    if NUMBER.fullmatch(text) and (allow_elapsed or not re.fullmatch(r"\d{6}", text)):
        number = float(text.replace(",", "."))
        if not allow_elapsed and 20_000 <= number < 70_000:  # a spreadsheet's days since 1899
            return EPOCH_FIELDS, 1000 * round((number - SPREADSHEET_EPOCH_DAYS) * 86_400), NAIVE
        for units_per_s in (1, 1e3, 1e6, 1e9):
            if (0 if allow_elapsed else 1e8) <= number / units_per_s < MAX_UNIX_S:
                return EPOCH_FIELDS, round(number / units_per_s * 1000), 0
    elif (match := DATETIME.fullmatch(text)) or (
        match := re.fullmatch(r"(\d\d)(\d\d)(\d\d)(?: (.+))?", text)
    ):
        return (match[1], match[2], match[3]), *_parse_clock(match[4] or "0:00")
    elif match := re.fullmatch(r"(\d{5}|\d{8}) (.+)", text):
        (fields, day_ms, _), (clock_ms, offset_s) = _parse_timestamp(match[1]), _parse_clock(match[2])
        return fields, day_ms + clock_ms, offset_s
    raise ValueError(text)


@lru_cache(maxsize=1 << 17)
def _parse_clock(text: str) -> tuple[int, int]:
    if not (match := CLOCK_ONLY.fullmatch(text)):
        raise ValueError(text)
    hour, minute, second, fraction, meridiem, utc, sign, zone_hours, zone_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (meridiem == "p") if meridiem else int(hour)
    clock_ms = (hours * 3600 + int(minute) * 60 + int(second or 0)) * 1000 + int(f"{fraction:0<3.3}")
    if clock_ms > DAY_MS or int(minute) > 59 or int(second or 0) > 60 or int(zone_hours or 0) > 14:
        raise ValueError(text)
    if sign:
        return clock_ms, int(sign + "1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60)
    return clock_ms, 0 if utc else NAIVE


@lru_cache(maxsize=1024)
def _to_epoch_day(fields: DateFields, order: str) -> int | None:
    """Return `fields` in `order` as days since 1970, or None. A long year or a month name
    overrides `order`.
    """
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and order == "mdy":
        order = "dmy"
    year, month, day = (fields[index] for index in ORDERS[order])
    try:
        century = 0 if len(year) > 2 else 2000 if int(year) < 70 else 1900
        month_number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return date(century + int(year), month_number, int(day)).toordinal() - EPOCH.toordinal()
    except ValueError:
        return None


def _resolve_dates(table: Table, column: Column, dates: list[DateFields], examples: list[str]) -> Indices:
    """Return `dates` as days since 1970, in the only field order that is valid for all of them."""
    orders = [table.schema.date_order] if table.schema.date_order else list(ORDERS)
    candidates = {name: [_to_epoch_day(fields, name) for fields in dates] for name in orders}
    valid = {name: np.array(days, np.int64) for name, days in candidates.items() if None not in days}
    if not valid:
        example = examples[min(candidates.values(), key=lambda days: days.count(None)).index(None)]
        raise table.create_cell_error(column, example, "is not a date in the column's field order")
    if "ymd" in valid and len(valid) > 1:
        # A two-digit year is usually first in 240513 and last in 13/05/24, unless that spans more days.
        margin = min(np.ptp(valid[name]) for name in valid.keys() - {"ymd"}) - np.ptp(valid["ymd"])
        if margin >= 0 and re.match(r"\d{6}( |$)", examples[0]) and dates[0] != EPOCH_FIELDS:
            table.notes += [f"{examples[0][:6]!r} is read as yymmdd; --date-order changes that"] * int(
                not margin
            )
            return valid["ymd"]
        if margin <= 0:
            del valid["ymd"]
    if "dmy" in valid and re.match(r"\d\d?\.\d\d?\.\d", examples[0]):  # no locale writes month.day.year
        valid.pop("mdy", None)
    first, *others = valid.values()
    for other in others:
        for index in np.flatnonzero(first != other)[:1]:
            message = f"is ambiguous; pass --date-order {' or '.join(valid)}"
            raise table.create_cell_error(column, examples[index], message)
    return first
