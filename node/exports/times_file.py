"""Reads a table with the columns `segment_id` and `travel_time_s`."""

import re
from pathlib import Path

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.numbers import NumberParser
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Table
from roadword.node.exports.segment_times import SegmentTimes
from roadword.node.roads.network import Floats, RoadMap

ID_HEADINGS = ("segmentid", "segment", "id")
TIME_HEADINGS = ("traveltimes", "traveltime", "travels")
# A larger time, such as 1e9 for a blocked road, would outweigh the penalties for restricted roads.
MIN_TIME_S, MAX_TIME_S = 0.001, 86_400.0
_HEXADECIMAL_ID = re.compile(r"(0x)?[0-9a-f]{1,16}", re.IGNORECASE)
_DECIMAL_ID = re.compile(r"[0-9]{1,20}")
_ROUNDED_ID = re.compile(r"\d[.,]\d+e\+?\d+", re.IGNORECASE)
_OTHER_UNIT = re.compile(
    r"(\b|_)(ms|min|mins|minutes?|h|hours?)\b|\d ?(min|h|m|km|km/?h|mph)$", re.IGNORECASE
)
_IMPORT_ADVICE = re.compile(r"; [^;]*pass --(encoding|sheet).*")  # options that only other commands have
_UNKNOWN = -1


def read_times_file(path: Path, roads: RoadMap) -> SegmentTimes:
    """Return the times in the table `path` for `roads`. A row without a time is skipped."""
    try:
        table, id_column, time_column = _read_columns(path)
    except RoadwordError as error:
        raise RoadwordError(_IMPORT_ADVICE.sub("; save the table as CSV in UTF-8", str(error))) from error
    table.skip_rows(id_column.match_rows(lambda label: label.lower() in ("total", "sum")), "total")
    values_s = _parse_times_s(table, time_column)
    table.skip_rows(is_empty := np.isnan(values_s), "no travel time")
    values_s = values_s[~is_empty].clip(MIN_TIME_S, MAX_TIME_S)
    label_segments = [_find_segment(table, id_column, label, roads) for label in id_column.labels]
    unknown_count = label_segments.count(_UNKNOWN)
    if unknown_count and unknown_count == len(label_segments):
        raise table.create_error(
            f"none of its {unknown_count:,} segment ids is on the map; `roadword map export` lists the map's"
        )
    segments = np.array(label_segments, np.intp)[id_column.codes]
    rows = np.flatnonzero(segments != _UNKNOWN)
    times_s, is_measured = np.array(roads.free_flow_s), np.zeros(len(roads), np.bool_)
    times_s[segments[rows]], is_measured[segments[rows]] = values_s[rows], True
    for row in rows[times_s[segments[rows]] != values_s[rows]][:1]:
        label = id_column.labels[id_column.codes[row]]
        raise table.create_error(f"segment {label} has a different travel time in a later row", row)
    return SegmentTimes(times_s, is_measured, unknown_count)


def _read_columns(path: Path) -> tuple[Table, Column, Column]:
    """Return the table in `path`, its id column and its time column."""
    table = read_table(path, Schema())
    id_column, time_column = table.infer_role("sensor", ID_HEADINGS), table.find_column(TIME_HEADINGS)
    if id_column and time_column:
        return table, id_column, time_column
    if len(table.columns) == 2 and (not table.has_header or _parse_ids(table.columns[0].name)):
        table = read_table(path, Schema(header_line=0))
        table.columns[0].role = "sensor"
        return table, table.columns[0], table.columns[1]
    titles = ", ".join(column.title for column in table.columns[:20])
    raise table.create_error(
        f"expected the columns segment_id and travel_time_s, but it has {titles[:200]!r}"
    )


def _parse_times_s(table: Table, column: Column) -> Floats:
    """Return the seconds in `column`, with NaN for an empty cell."""
    parser = NumberParser(table)
    for text in filter(_OTHER_UNIT.search, (column.name, *column.sample)):
        raise table.create_error(f"travel times must be in seconds, unlike {text[:60]!r}")
    try:
        values_s = np.asarray(parser.parse_column(column), np.float64)
    except RoadwordError as error:  # its advice names the options of `history import`
        raise RoadwordError(f"{str(error).rpartition('; ')[0]}; write seconds like 1234.5") from error
    for row in np.flatnonzero((values_s <= 0) | np.isinf(values_s))[:1]:
        raise table.create_error(f"travel_time_s must be positive and finite, not {values_s[row]:g}", row)
    return values_s


def _parse_ids(text: str) -> list[int]:
    """Return the values of `text` as a hexadecimal and as a decimal id, where it is one."""
    return [
        int(text, base) for base, form in ((16, _HEXADECIMAL_ID), (10, _DECIMAL_ID)) if form.fullmatch(text)
    ]


def _find_segment(table: Table, column: Column, label: str, roads: RoadMap) -> int:
    """Return the index of the id `label`, or _UNKNOWN. Ids are hashes, so at most one base gives a match."""
    if not (ids := _parse_ids(label)):
        cause = (
            "was rounded by a spreadsheet; import the id column as text"
            if _ROUNDED_ID.fullmatch(label)
            else "is not a segment id, which has 16 hexadecimal digits"
        )
        raise table.create_cell_error(column, label, cause)
    return max(roads.index_of.get(segment_id, _UNKNOWN) for segment_id in ids)
