"""Finds the latitude and longitude columns of a table."""

import re

import numpy as np

from roadword.node.common.tabular.headings import AXIS_NAMES
from roadword.node.common.tabular.numbers import parse_degrees
from roadword.node.common.tabular.table import Column, Table

START_TAGS, END_TAGS = "|start|from|point1|1|begin|gps|deg|ns|ew", "end|to|point2|2"
type Bounds = tuple[float, float, float, float]  # west, south, east and north


def infer_coordinate_columns(table: Table) -> bool:
    """Assign the roles lat and lon, and end_lat and end_lon for links. Return whether there is a position."""
    for prefix, tags in ("", START_TAGS), ("end_", END_TAGS):
        lat, lon = (table.get_column(prefix + axis) or _find_axis(table, axis, tags) for axis in AXIS_NAMES)
        if not (lat and lon):
            break
        lat.role, lon.role = f"{prefix}lat", f"{prefix}lon"
    return bool(table.get_column("lat") and table.get_column("lon"))


def _find_axis(table: Table, axis: str, tags: str) -> Column | None:
    names, columns = AXIS_NAMES[axis], table.get_columns("")
    pattern = re.compile(f"({tags})({names})({tags})?|({names})({tags})")
    matches = [column for column in columns if pattern.fullmatch(column.key)]
    if tags == START_TAGS:  # any other prefix or suffix, as in NB_LATITUDE
        words = set(names.split("|"))
        matches.sort(key=lambda column: column.key not in words)
        matches += [column for column in columns if words.intersection(column.words)]
    return next(iter(matches), None)


def infer_unnamed_coordinates(table: Table, bounds: Bounds | None = None) -> bool:
    """Assign lat and lon to the first two adjacent columns of fractions, and return whether there are any.

    Their order follows from a value beyond 90 or from `bounds`; otherwise raise RoadwordError.
    """
    fraction = re.compile(r"-?(1[0-7]\d|\d\d?)[.,]\d+")
    columns = {c.number: c for c in table.get_columns("") if any(map(fraction.fullmatch, c.sample))}
    if not (pair := next(([c, columns[n + 1]] for n, c in columns.items() if n + 1 in columns), None)):
        return False
    degrees = [np.nan_to_num(parse_degrees(table, column, "EW")) for column in pair]
    orders = [index for index in (0, 1) if np.abs(degrees[index]).max() <= 90]
    if bounds and len(orders) > 1:
        west, south, east, north = np.add(bounds, [-0.05, -0.05, 0.05, 0.05])
        inside = [
            (south <= y) & (y <= north) & (west <= x) & (x <= east) for y, x in (degrees, degrees[::-1])
        ]
        orders = [index for index in orders if inside[index].any()]
    if len(orders) != 1:
        first, second = (column.number for column in pair)
        raise table.create_error(
            f"column {first} or {second} may be the latitude; add a header, or pass --schema with "
            f"columns = {{lat = {first}, lon = {second}}} or the reverse"
        )
    pair[orders[0]].role, pair[1 - orders[0]].role = "lat", "lon"
    return True
