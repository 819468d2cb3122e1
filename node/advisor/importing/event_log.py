"""Reads an event log from a table."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from roadword.node.advisor.history.events import MAX_EVENTS, Event, validate_event
from roadword.node.advisor.history.key_words import EVENT_WORDS, SENSOR_NAMES
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.history.variables import WEATHER_WORDS, Quantity, Variable, infer_quantity
from roadword.node.advisor.importing.interval_inference import convert_to_utc_s
from roadword.node.advisor.importing.series_keys import is_identifier
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.headings import create_word_set
from roadword.node.common.tabular.numbers import NULL_TOKENS, NumberParser, parse_degrees
from roadword.node.common.tabular.table import Column, Table
from roadword.node.common.tabular.time_columns import (
    has_clock,
    is_clock_column,
    is_date_column,
    is_duration,
    join_date_and_time,
    skip_non_data_rows,
)
from roadword.node.common.tabular.timestamps import is_date_only, parse_times

CAUSE_NAMES = ("cause", "reason", "incidenttype", "eventtype", "incident")
FIELD_NAMES = {
    "start": (
        *("start", "starttime", "startdatetime", "startutc", "begin", "begintime", "started", "from"),
        *("time", "timestamp", "datetime", "startdate", "date"),
    ),
    "end": (
        "end",
        "endtime",
        "enddatetime",
        "endutc",
        "ended",
        "to",
        "until",
        "finish",
        "cleared",
        "enddate",
    ),
    "date": ("startdate", "date"),
    "end_date": ("enddate",),
    "duration": ("duration", "durationmin", "durationminutes", "durationmins", "durations", "durationh"),
    "cause": (*CAUSE_NAMES, "type", "event"),
    "intervention": ("intervention", "interventions", "action", "actions", "actiontaken", "response"),
    "outcome": ("outcome", "cost"),
    "sensor": ("sensors", "links", *(x for x in SENSOR_NAMES if x.startswith(("sensor", "link", "det")))),
    "place": ("place", "location", "where"),
    "note": ("note", "notes", "description", "comment", "comments", "remarks"),
    "id": ("eventid", "incidentid", "id"),
}
CATEGORY_WORDS = create_word_set("type category issue description")
UNITS_S = {"min": 60, "mins": 60, "minutes": 60, "s": 1, "seconds": 1, "h": 3600, "hours": 3600}
NULL_TIMES = NULL_TOKENS | {"ongoing", "open", "unknown"}
MAX_JSON_BYTES = 16 << 20
type OptionalTimes = list[int | None]


def is_event_log(table: Table) -> bool:
    """Return whether `table` is an event log. A table of readings may have the same columns, but also has
    numeric measurements.
    """
    found = {role: table.find_column(names) for role, names in FIELD_NAMES.items()}
    columns, parser, end = table.get_columns(""), NumberParser(table), found["end"]
    has_cause, has_end = table.find_column(CAUSE_NAMES), end and (is_date_column(end) or is_clock_column(end))
    is_named = any(EVENT_WORDS.intersection(column.words) and column.key != "event" for column in columns)
    is_scattered = _is_scattered(table)
    has_evidence = is_scattered or has_cause or has_end or is_named or found["intervention"] or found["note"]
    if not has_evidence or not (found["start"] or any(map(is_date_column, columns))):
        return False
    if table.find_column(["cause", "intervention"]) and (end or table.find_column(["start", "starttime"])):
        return True
    if has_cause and found["intervention"]:
        return True
    known = {*found.values()} - {None if has_cause or is_named or found["note"] else found["duration"]}
    numeric = [
        c for c in columns if c not in known and not is_identifier(c) and c.sample and parser.is_numeric(c)
    ]
    if any(infer_quantity(c.name) is not Quantity.OTHER or c.key == "value" for c in numeric):
        return False
    has_event_id = any(EVENT_WORDS.intersection(column.words) and is_identifier(column) for column in columns)
    if not numeric or has_event_id or is_scattered:
        return True
    is_located = found["place"] or table.get_column("lat", "point")
    return bool(found["note"] and is_located and (has_end or found["duration"]))


def _is_scattered(table: Table) -> bool:
    """Return whether most rows of `table` have a position and a timestamp of their own, and a category."""
    columns, position = table.get_columns(""), table.get_column("lat", "point")
    if (
        not position
        or table.find_column(FIELD_NAMES["sensor"])
        or len(position.labels) * 2 <= table.row_count
    ):
        return False
    has_category = any(
        CATEGORY_WORDS.intersection(column.words) and column.numbers is None for column in columns
    )
    has_weather = any(WEATHER_WORDS.intersection(column.words) for column in columns)
    times = (c for c in columns if is_date_column(c) and has_clock(c) and len(c.labels) * 2 > table.row_count)
    return has_category and not has_weather and any(times)


def _infer_roles(table: Table, is_sensor: Callable[[str], object]) -> Column:
    """Assign the roles of the event log `table`, and return its start column."""
    if not table.has_header and not table.get_column("start"):
        has_date = any(map(is_clock_column, table.columns[1:2]))
        for column, role in zip(table.columns, ["date"] * has_date + ["start", "end"], strict=False):
            column.role = column.role or role
    for column in table.get_columns("time"):
        column.role = "start"
    for role, names in FIELD_NAMES.items():
        table.infer_role(role, names)
    dates = sorted(
        filter(is_date_column, table.get_columns("")),
        key=lambda c: "modified" in c.words or "updated" in c.words,
    )
    if not (start := table.infer_role("start", [column.key for column in dates])):
        raise table.create_error("an event log needs a column named start; or state it with --schema")
    clock = next((c for c in table.get_columns("") if is_clock_column(c) and not is_duration(c)), None)
    if clock and is_date_column(start) and not has_clock(start) and not table.get_column("date"):
        start.role, clock.role, start = "date", "start", clock
    texts = [column for column in table.get_columns("") if column.sample and column.numbers is None]
    table.infer_role(
        "id", [c.key for c in table.get_columns("") if EVENT_WORDS.intersection(c.words) and is_identifier(c)]
    )
    table.infer_role("cause", [c.key for c in texts if CATEGORY_WORDS.intersection(c.words)])
    table.infer_role("sensor", [column.key for column in texts if all(map(is_sensor, column.sample))])
    if (outcome := table.get_column("outcome")) and not NumberParser(table).has_number(outcome):
        table.ignore_columns([outcome], "not a number")
    if (duration := table.get_column("duration")) and (table.get_column("end") or not _get_unit_s(duration)):
        table.ignore_columns([duration], "the log has an end, or the heading no unit")
    table.ignore_columns(table.get_columns("", "end_lat", "end_lon", "point"), "not an event field")
    return start


def _get_unit_s(duration: Column) -> int | None:
    return UNITS_S.get(duration.words[-1]) if duration.words else None


def read_events(table: Table, zone: str, is_sensor: Callable[[str], object]) -> list[Event]:
    """Parse the event log `table`, whose local times are in `zone`."""
    if table.row_count > MAX_EVENTS:
        raise table.create_error(f"{table.row_count:,} events; the limit is {MAX_EVENTS:,}")
    start = _infer_roles(table, is_sensor)
    skip_non_data_rows(table, table.get_column("date") or start)
    starts_s = _parse_times_s(table, start, table.get_column("date"), zone)[0]
    fields: dict[str, Sequence[object]] = {"start_s": starts_s, "end_s": _read_ends_s(table, starts_s, zone)}
    for column in table.get_columns("cause", "intervention", "place", "note", "id", "sensor"):
        table.check_encoding(column.labels)
        texts = ["" if text.casefold() in NULL_TOKENS else text for text in column.to_strings()]
        fields |= (
            {"sensors": list(map(split_list, texts))} if column.role == "sensor" else {column.role: texts}
        )
    for column in table.get_columns("outcome"):
        fields["outcome"] = _nan_to_none(NumberParser(table).parse_column(column).tolist())
    for column in table.get_columns("lat", "lon"):
        degrees = parse_degrees(table, column, "NS" if column.role == "lat" else "EW")
        fields[column.role] = _nan_to_none(degrees.tolist())
    events = []
    for row, cells in enumerate(zip(*fields.values(), strict=True)):
        try:
            events.append(validate_event(Event(**dict(zip(fields, cells, strict=True)))))
        except RoadwordError as error:
            raise table.create_error(str(error), row) from None
    return _assign_ids(events)


def split_list(text: str) -> tuple[str, ...]:
    """Return the non-empty items of `text`, split at semicolons, commas and vertical bars."""
    return tuple(filter(None, re.split(r"\s*[;,|]\s*", text)))


def _nan_to_none(numbers: list[float]) -> list[float | None]:
    return [None if number != number else number for number in numbers]


def _read_ends_s(table: Table, starts_s: OptionalTimes, zone: str) -> OptionalTimes:
    """Return the end of each row in Unix seconds."""
    if end := table.get_column("end"):
        day = table.get_column("end_date") or table.get_column("date")
        # Use the first candidate that is not before the start: a repeated DST hour, or the next day.
        candidates = _parse_times_s(table, end, day, zone)
        if is_clock_column(end) and not table.get_column("end_date"):
            candidates += _parse_times_s(table, end, day, zone, DAY_S)
        elif all(is_date_only(text) for text in end.labels if text.casefold() not in NULL_TIMES):
            candidates = _parse_times_s(table, end, day, zone, DAY_S)  # include the last day
        return [
            next((end_s for end_s in row_ends_s if (end_s or 0) >= (start_s or 0)), row_ends_s[0])
            for start_s, *row_ends_s in zip(starts_s, *candidates, strict=True)
        ]
    if (duration := table.get_column("duration")) and (unit_s := _get_unit_s(duration)):
        pairs = zip(starts_s, NumberParser(table).parse_column(duration).tolist(), strict=True)
        return [s + round(length * unit_s) if s and abs(length) < 1e9 else None for s, length in pairs]
    return [None] * len(starts_s)


def read_windows(path: Path, variables: Sequence[Variable]) -> Table:
    """Read labelled windows in NAB's format, {file: [[start, end], ...]}, for the files in `variables`."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise RoadwordError(f"{path}: over {MAX_JSON_BYTES >> 20} MB; split the file")
    try:
        windows = msgspec.json.decode(path.read_bytes(), type=dict[str, list[tuple[str, str]]])
    except msgspec.DecodeError as error:
        raise RoadwordError(f"{path}: JSON must map file names to [start, end] windows: {error}") from None
    sensors = {variable.name: variable.sensor for variable in variables}
    files = {file: name for file in windows if (name := Path(file).stem) in sensors}
    rows = [(*window, sensors[name], name) for file, name in files.items() for window in windows[file]]
    if not rows:
        raise RoadwordError(f"{path}: none of its windows is for a variable of this site")
    columns = enumerate(zip(("start", "end", "sensors", "place"), zip(*rows, strict=True), strict=True), 1)
    table = Table(path, [Column(name, pa.array(cells), number) for number, (name, cells) in columns])
    table.skipped["for another file"] = sum(map(len, windows.values())) - len(rows)
    return table


def _parse_times_s(
    table: Table, column: Column, day: Column | None, zone: str, shift_s: int = 0
) -> list[OptionalTimes]:
    """Return each row's Unix time plus `shift_s`, for fold 0 and fold 1. `day` dates a time of day."""
    if day and is_clock_column(column):
        column = join_date_and_time(day, column)
    filled = column.match_rows(lambda text: text.casefold() not in NULL_TIMES)
    if not filled.any():
        return [[None] * len(filled)]
    placeholder = column.labels[column.codes[filled.argmax()]]
    times = parse_times(table, column.map_labels(lambda x: placeholder if x.casefold() in NULL_TIMES else x))
    times.clock_ms += 1000 * shift_s
    folds_s = [times_s[times.codes] for times_s in convert_to_utc_s(times, zone)]
    for row in np.flatnonzero(folds_s[0] < 0)[:1]:
        raise table.create_error(f"the time in {column.title!r} does not exist in {zone} (DST gap)", row)
    return [np.where(filled, times_s.astype(object), np.array(None)).tolist() for times_s in folds_s]


def _assign_ids(events: list[Event]) -> list[Event]:
    """Give each event without an id a hash of its start and location, so that a later log can amend it."""
    result, seen = [], Counter[str]()
    for event in dict.fromkeys(events):
        key = repr((event.start_s, sorted(event.sensors), event.place, event.lat, event.lon))
        seen[key] += 1
        digest = hashlib.sha256(f"{key}{seen[key]}".encode()).hexdigest()[:12]
        result.append(replace(event, id=event.id or digest))
    return result
