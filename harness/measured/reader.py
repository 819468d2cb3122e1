"""Reads measured travel times from a table or a site directory."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadword.harness.measured.travel_times import MeasuredTimes, format_time
from roadword.node.advisor.history import Site
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.numbers import NumberParser
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Table
from roadword.node.common.tabular.time_columns import infer_clock_columns, infer_date_columns, read_times
from roadword.node.roads.network import RoadMap
from roadword.node.roadside.readings import MEASURE, find_segment_by_name

MAX_TRAVEL_S = 86_400
# NumberParser would drop another unit, and read infinity as an empty cell.
_NOT_SECONDS = re.compile(r".*\d ?(?!s$|sec$)[%°a-z/]+|[+-]?inf(inity)?", re.IGNORECASE)

type Columns = list[tuple[int, NDArray[np.number]]]  # a segment index, and its seconds with NaN where empty


def read_measured_times(path: Path, roads: RoadMap) -> MeasuredTimes:
    """Read the columns of `path` that name segments of `roads`."""
    times_s, columns = _read_site(path, roads) if path.is_dir() else _read_file(path, roads)
    if not columns:
        raise RoadwordError(
            f"{path}: no column matches a segment of the map; name each with its segment's id, "
            f"such as {roads.ids.item(0):016x}"
        )
    segments = np.array([segment for segment, _ in columns], np.intp)
    distinct, counts = np.unique(segments, return_counts=True)
    for segment in distinct[counts > 1][:1]:
        raise RoadwordError(f"{path}: segment {roads.ids.item(segment):016x} has more than one column")
    if not len(times_s):
        raise RoadwordError(f"{path}: no rows")
    order = np.argsort(times_s, kind="stable")
    times_s, values_s = times_s[order], np.empty((len(order), len(columns)), np.float32)
    is_repeat = np.diff(times_s) == 0
    for index, (segment, cells) in enumerate(columns):
        name, cells = f"{path}: {roads.ids.item(segment):016x}", cells[order]
        for row in np.flatnonzero((cells <= 0) | (cells > MAX_TRAVEL_S))[:1]:
            raise RoadwordError(
                f"{name} at {format_time(times_s[row])}: a travel time must be positive and at most "
                f"{MAX_TRAVEL_S:,} s, got {cells[row]:g}; leave the cell empty if it is unknown"
            )
        filled_rows = np.flatnonzero(~np.isnan(cells))
        if is_repeat.any():
            is_conflict = (np.diff(times_s[filled_rows]) == 0) & (np.diff(cells[filled_rows]) != 0)
            for row in filled_rows[1:][is_conflict][:1]:
                raise RoadwordError(f"{name} has two different values at {format_time(times_s[row])}")
        held_s = np.concatenate([roads.free_flow_s[[segment]], cells[filled_rows]])
        values_s[:, index] = held_s[np.cumsum(~np.isnan(cells))]
    is_last = np.append(~is_repeat, True)
    return MeasuredTimes(roads.free_flow_s, 1000 * times_s[is_last], segments, values_s[is_last])


def _find_segment(roads: RoadMap, name: str) -> int | None:
    return find_segment_by_name(roads, name.strip().lower().removesuffix(f":{MEASURE}"))


def _read_site(directory: Path, roads: RoadMap) -> tuple[NDArray[np.int64], Columns]:
    site = Site(directory)
    columns: Columns = []
    for index, variable in enumerate(site.variables):
        if (segment := _find_segment(roads, variable.name)) is not None:
            if variable.categorical:
                raise RoadwordError(f"{directory}: {variable.name} is categorical; expected seconds")
            columns.append((segment, site.values()[:, index]))
    return site.grid.times_s(), columns


def _read_file(path: Path, roads: RoadMap) -> tuple[NDArray[np.int64], Columns]:
    table = read_table(path, Schema())
    columns = [
        (s, column) for column in table.columns if (s := _find_segment(roads, column.name)) is not None
    ]
    if not columns:
        return np.empty(0, np.int64), []
    for _, column in columns:
        column.role = "journey_time"
    try:
        infer_clock_columns(table, infer_date_columns(table))
        times_s = -(-read_times(table).to_unix_ms() // 1000)
    except RoadwordError as error:  # its advice names options of `roadword history import`
        cause = str(error).partition("; pass --")[0]
        raise RoadwordError(f"{cause}; expected a column of times such as 2014-09-01T05:15:00Z") from None
    if table.delimiter != ",":  # so that 57.125 and 57,125 are not ambiguous
        has_comma = any(
            "," in label for _, column in columns if column.numbers is None for label in column.labels
        )
        table.schema = table.schema.override_fields(decimal="," if has_comma else ".")
    parser = NumberParser(table)
    return times_s, [(segment, _parse_seconds(table, parser, column)) for segment, column in columns]


def _parse_seconds(table: Table, parser: NumberParser, column: Column) -> NDArray[np.number]:
    try:
        is_plain = column.numbers is not None and not np.isinf(column.numbers).any()
        for label in filter(_NOT_SECONDS.fullmatch, () if is_plain else column.labels):
            raise table.create_cell_error(column, label, f"in {column.name!r} is not a number")
        return parser.parse_column(column)
    except RoadwordError as error:
        cause = str(error).partition("; ")[0].removesuffix(" in that column's format")
        raise RoadwordError(f"{cause}; expected seconds, such as 57.5, or an empty cell") from None
