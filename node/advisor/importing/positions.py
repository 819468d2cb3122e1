"""Reads sensor positions from a table."""

import re

import numpy as np

from roadword.node.advisor.history import SensorLocation
from roadword.node.common.tabular.numbers import parse_degrees
from roadword.node.common.tabular.table import Indices, Table

POINT = re.compile(r"\(?(-?\d\d?\.\d+), ?(-?\d{1,3}\.\d+)\)?")  # latitude, longitude
AXES = {"lat": "NS", "lon": "EW", "end_lat": "NS", "end_lon": "EW"}


def read_locations(table: Table, names: list[str], name_codes: Indices) -> dict[str, SensorLocation]:
    """Return the last position of each sensor in `table`. `name_codes` maps rows to `names`."""
    columns = [column for role in AXES if (column := table.get_column(role))]
    if point := table.get_column("point"):
        columns = [point.map_labels(lambda x, g=group: POINT.sub(g, x)) for group in (r"\1", r"\2")]  # type: ignore[misc]
    if len(columns) not in (2, 4):
        raise table.create_error("a position needs the columns lat and lon; or state them with --schema")
    pairs = zip(columns, AXES.values(), strict=False)
    degrees = np.column_stack([parse_degrees(table, column, hemispheres) for column, hemispheres in pairs])
    rows = np.flatnonzero(~np.isnan(degrees[:, :2]).any(axis=1) & degrees[:, :2].any(axis=1))
    last_rows = np.full(len(names), -1)
    np.maximum.at(last_rows, name_codes[rows], rows)
    locations = {
        name: SensorLocation(*(degrees[row, :2] if np.isnan(degrees[row]).any() else degrees[row]).tolist())
        for name, row in zip(names, last_rows.tolist(), strict=True)
        if row >= 0
    }
    if missing := sorted(set(names) - locations.keys()):
        table.notes.append(f"sensors with no position: {len(missing):,}, such as {missing[0]!r}")
    if len(moved := rows[(degrees[rows, :2] != degrees[last_rows[name_codes[rows]], :2]).any(axis=1)]):
        table.notes.append(
            f"sensors such as {names[name_codes[moved[0]]]!r} have several positions; the last is used"
        )
    return locations
