"""Reads an origin-destination matrix from a long or a square table."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.demand.matrix_columns import (
    TOTAL,
    TripEnd,
    find_row_labels,
    find_trip_ends,
    normalize_zone,
)
from roadword.harness.demand.zones import read_points
from roadword.node.common.tabular.numbers import NumberParser, is_null_token
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Table
from roadword.node.roads.network import Floats

ROLES = ("origin", "destination", "trips", "ignore")
COUNT_NAME = re.compile(
    r"(n|num|number|no|total|od|car|vehicle)?(of)?"
    r"(trips?|counts?|flows?|demand|volume|vehicles|veh|cars|journeys|fahrten|viajes|anzahl)(count|perhour|h)?"
)
WEAK_COUNT_NAMES = ("value", "weight", "total", "n", "freq", "frequency", "amount", "quantity", "vph", "s000")
ROW_NUMBER_NAME = re.compile(r"trip|index|unnamed0|")
NON_COUNT_WORDS = frozenset(["id", "lat", "lon", "lng", "latitude", "longitude", "x", "y"])
PERIOD_WORDS = frozenset(["hour", "hr", "time", "period", "interval", "begin", "date", "day", "slice", "hod"])


class TripTable(NamedTuple):
    """Row i has `trips[i]` trips from the zone `names[origins[i]]` to `names[destinations[i]]`."""

    names: list[str]  # normalized; a point is "lat, lon"
    origins: NDArray[np.intp]
    destinations: NDArray[np.intp]
    trips: Floats
    is_positional: bool = False  # whether the names are only row numbers, from 0
    notes: tuple[str, ...] = ()


def read_trip_table(path: Path, schema: Schema, zone_count: int) -> TripTable:
    """Return the matrix in `path`, without its totals. `zone_count` is that of the zones file, or 0."""
    table = _read_with_header(path, schema, zone_count)
    table.apply_schema(schema, ROLES)
    if not table.row_count:
        raise table.create_error("no rows")
    if not find_row_labels(table) and (ends := find_trip_ends(table, bool(zone_count))):
        return _read_long(table, *ends)
    if table.has_header:
        return _read_square(table)
    count, columns = table.row_count, table.columns
    if len(columns) == 3 != count:
        columns[2].role = "trips"
        return _read_long(table, (columns[0],), (columns[1],))
    if len(columns) == count == zone_count != 3:
        names = list(map(str, range(count)))
        return _stack_columns(table, names, names, columns)._replace(is_positional=True)
    raise table.create_error(
        "no header; name the columns origin, destination and trips, or name each row and column by its zone"
    )


def _read_with_header(path: Path, schema: Schema, zone_count: int) -> Table:
    """Read `path`, again if its header was taken for a title or, being all numbers, for a row."""
    table = read_table(path, schema)
    width, lines = len(table.columns), [line for line, text in table.text_rows if text[:1] == table.delimiter]
    if schema.header_line is not None or table.lines is None or not table.row_count:
        return table
    if not table.has_header and width not in (3, zone_count):
        lines.append(table.lines.item(0))
    for line in lines[-1:] if width == 3 or not table.has_header else ():
        if find_row_labels(candidate := read_table(path, schema.override_fields(header_line=line))):
            return candidate
    return table


def _read_long(table: Table, origin: TripEnd, destination: TripEnd) -> TripTable:
    for column in (*origin, *destination):
        column.role = "sensor"  # so that its cells do not determine the decimal mark
    count_column = _find_count_column(table)
    trips = (
        _parse_trips(NumberParser(table), table, count_column) if count_column else np.ones(table.row_count)
    )
    indexes: dict[str, int] = {}
    origins, destinations = (_encode_zones(table, end, indexes) for end in (origin, destination))
    is_total = np.array([bool(TOTAL.fullmatch(name)) for name in indexes])
    trips[is_total[origins] | is_total[destinations]] = 0
    blank = indexes.get("", -1)
    for row in np.flatnonzero(((origins == blank) | (destinations == blank)) & (trips > 0))[:1]:
        raise table.create_error("the origin or the destination is empty", row)
    notes: tuple[str, ...] = ()
    if periods := [c for c in table.get_columns("") if _has_period_name(c) and len(c.labels) > 1]:
        name, pairs = periods[0].title, (origins * len(indexes) + destinations)[trips > 0]
        if count_column and len(np.unique(pairs)) < len(pairs):
            raise table.create_error(
                f"the column {name!r} has several periods, and a matrix has one; keep one period's rows, "
                f"or sum them all with columns = {{ ignore = {name!r} }} in the file of --schema"
            )
        notes = (f"the column {name!r} is not used; departures are uniform over matrix.period_minutes",)
    return TripTable(list(indexes), origins, destinations, trips, notes=notes)


def _has_period_name(column: Column) -> bool:
    words = {*column.words} - {"start", "end", "departure", "pickup", "dropoff", "of", "id"}
    return bool(words) and words <= PERIOD_WORDS | {"datetime", "timestamp"}


def _find_count_column(table: Table) -> Column | None:
    """Return the column of trip counts, or None if each row is one trip."""
    if stated := table.get_column("trips"):
        return stated
    parser = NumberParser(table)
    # A first column without a name, or named `trip`, numbers the rows.
    columns = [c for c in table.get_columns("") if not (c.number == 1 and ROW_NUMBER_NAME.fullmatch(c.key))]
    numeric = [column for column in columns if parser.has_number(column) and parser.is_numeric(column)]
    candidates = [c for c in columns if COUNT_NAME.fullmatch(c.key) and c.key != "trip"]
    candidates = candidates or [column for column in numeric if column.key in WEAK_COUNT_NAMES]
    if len(candidates) == 1:
        return candidates[0]
    unexplained = [c for c in numeric if not _has_period_name(c) and NON_COUNT_WORDS.isdisjoint(c.words)]
    if candidates := candidates or unexplained:
        titles = ", ".join(repr(column.title) for column in candidates[:8])
        raise table.create_error(
            f"cannot tell whether a column of {titles} counts the trips; name only that one trips, "
            "or add a column trips with 1 in each row"
        )
    return None


def _encode_zones(table: Table, end: TripEnd, indexes: dict[str, int]) -> NDArray[np.intp]:
    """Return each row's index into `indexes`, to which the zones in the columns `end` are added."""
    if len(end) == 1:
        table.check_encoding(end[0].labels)
        names, codes = list(map(normalize_zone, end[0].labels)), end[0].codes
    else:
        points, codes = np.unique(read_points(table, *end[:2]), return_inverse=True)
        names = [f"{point.real:.7f}, {point.imag:.7f}" if point == point else "" for point in points.tolist()]
    return np.array([indexes.setdefault(name, len(indexes)) for name in names], np.intp)[codes]


def _read_square(table: Table) -> TripTable:
    """Read origins from the row labels, and destinations from the other headings."""
    parser, labels = NumberParser(table), find_row_labels(table)
    columns = [c for c in table.columns if c.role != "ignore" and (c.name or c.sample)]
    if labels:  # without a data frame's index, or remarks
        zones = set(map(normalize_zone, labels.labels))
        columns = [
            column
            for column in columns
            if column is not labels
            and (normalize_zone(column.name) in zones or (column.name and parser.is_numeric(column)))
        ]
    elif len(columns) != table.row_count or not (columns[0].name and parser.is_numeric(columns[0])):
        labels, *columns = columns
    origins = list(map(normalize_zone, labels.to_strings() if labels else (c.name for c in columns)))
    if labels:
        labels.role = "sensor"
    columns = [column for column in columns if not TOTAL.fullmatch(normalize_zone(column.name))]
    destinations = [normalize_zone(column.name) for column in columns]
    if not columns or not all(map(parser.is_numeric, columns)):
        titles = ", ".join(column.title for column in table.columns[:8])
        raise table.create_error(
            "expected the columns origin, destination and trips, or a row of numbers for each origin under "
            f"a heading for each destination; it has {titles[:200]!r}"
        )
    table.check_encoding([*origins, *destinations])
    for kind, names in ("row", origins), ("column", destinations):
        distinct, counts = np.unique([name for name in names if name], return_counts=True)
        for name in distinct[counts > 1][:1].tolist():
            raise table.create_error(
                f"the zone {name!r} has more than one {kind}; "
                "for a row per pair, name the columns origin, destination and trips"
            )
    return _stack_columns(table, origins, destinations, columns)


def _stack_columns(
    table: Table, origins: list[str], destinations: list[str], columns: list[Column]
) -> TripTable:
    parser, indexes = NumberParser(table), dict[str, int]()
    trips = np.column_stack([_parse_trips(parser, table, column) for column in columns])
    trips[[bool(TOTAL.fullmatch(name)) for name in origins]] = 0
    if "" in origins and np.allclose(2 * trips[row := origins.index("")], trips.sum(axis=0)):
        trips[row] = 0  # totals without a label
    row_zones, column_zones = (
        np.array([indexes.setdefault(name, len(indexes)) for name in names], np.intp)
        for names in (origins, destinations)
    )
    rows, cells = np.nonzero(trips)
    return TripTable(list(indexes), row_zones[rows], column_zones[cells], trips[rows, cells])


def _parse_trips(parser: NumberParser, table: Table, column: Column) -> Floats:
    """Return `column` as trip counts, with 0 for an empty cell."""
    for label in () if column.numbers is not None else column.labels:
        if not (is_null_token(label) or label in table.schema.missing or re.search(r"\d", label)):
            raise table.create_cell_error(column, label, f"in {column.title!r} is not a number of trips")
    trips = parser.parse_column(column).astype(np.float64)
    for row in np.flatnonzero((trips < 0) | (trips > 1e12))[:1]:
        raise table.create_error(f"{trips[row]:g} in {column.title!r} is not a number of trips", row)
    return np.nan_to_num(trips)
