"""Recognizes the columns of an origin-destination table."""

import re
import unicodedata

from roadword.node.common.tabular.headings import AXIS_NAMES
from roadword.node.common.tabular.table import Column, Table

ORIGIN_NAMES = "origin|origins|orig|o|from|source|src|start|pickup|pu|home|h|von|quelle|origen|origine"
DESTINATION_NAMES = "destination|destinations|dest|d|to|target|dst|end|dropoff|do|work|w|nach|ziel|destino"
ZONE_NAMES = (
    "zone|taz|area|district|tract|centroid|segment|node|station|location|geocode|censustract|communityarea"
)
ID_NAMES = "id|no|nr|num|number|code|name"
TOTAL = re.compile(r"((grand|row|column) )?(totals?|sum)|all|summe|gesamt")

type TripEnd = tuple[Column, ...]  # a zone column, or a latitude and a longitude column


def normalize_zone(label: str) -> str:
    """Return the comparison key of the zone `label`, which ignores what a spreadsheet may change."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return match[1] if len(key) != 16 and (match := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)) else key


def find_trip_ends(table: Table, prefers_zones: bool = False) -> tuple[TripEnd, TripEnd] | None:
    """Return the origin and destination columns of `table`, or None unless it has both.

    Coordinates take precedence over zones, unless `prefers_zones`.
    """
    stated = table.get_columns("origin"), table.get_columns("destination")
    if all(stated):
        return tuple(stated[0]), tuple(stated[1])
    finders = [_find_coordinates, _find_zone]
    for find_end in reversed(finders) if prefers_zones else finders:
        origin, destination = find_end(table, ORIGIN_NAMES), find_end(table, DESTINATION_NAMES)
        if origin and destination:
            return origin, destination
    return None


def find_row_labels(table: Table) -> Column | None:
    """Return the column of a square `table` that has most of the other headings as its cells, if any."""
    columns, headings = table.columns, {normalize_zone(column.name) for column in table.columns} - {""}
    for column in (columns[0], columns[1], columns[-1]) if len(columns) > 2 else ():
        is_text = column is columns[0] or column.numbers is None
        if is_text and 2 * len(headings.intersection(map(normalize_zone, column.labels))) >= len(columns):
            return column
    return None


def _find_zone(table: Table, end_names: str) -> TripEnd:
    noun = f"({ZONE_NAMES})?({ID_NAMES})?"
    return _find_first(table, f"({end_names}){noun}|{noun}({end_names})")


def _find_coordinates(table: Table, end_names: str) -> TripEnd:
    axes = f"{AXIS_NAMES['lat']}|y", f"{AXIS_NAMES['lon']}|x"
    patterns = (f"({end_names})({ZONE_NAMES})?({axis})|({axis})({end_names})" for axis in axes)
    lat, lon = (_find_first(table, pattern) for pattern in patterns)
    return lat + lon if lat and lon else ()


def _find_first(table: Table, pattern: str) -> TripEnd:
    """Return the first column whose key matches `pattern`, preferring an id to a name."""
    matches = [c for c in table.columns if c.role != "ignore" and re.fullmatch(pattern, c.key)]
    return tuple(sorted(matches, key=lambda column: "name" in column.words)[:1])
