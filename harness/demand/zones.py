"""Reads a matrix's zones, and assigns road segments to them."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from roadword.harness.demand.matrix_columns import ID_NAMES, ZONE_NAMES, normalize_zone
from roadword.harness.mobility.point_snapping import MAX_SNAP_DISTANCE_M, compute_segment_ends_m
from roadword.node.common.tabular.coordinates import infer_coordinate_columns
from roadword.node.common.tabular.numbers import parse_degrees
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Table
from roadword.node.roads.network import RoadMap

SEGMENT_ID = re.compile(r"(?:0x)?([0-9a-f]{16})", re.IGNORECASE)
POINT = re.compile(r"\(?(-?\d{1,2}\.\d+)[,; ]+(-?\d{1,3}\.\d+)\)?")
ZONE_COLUMN = re.compile(f"({ZONE_NAMES}|zones|geo)?({ID_NAMES})?|label")

type Location = int | tuple[float, float]  # a segment id, or latitude and longitude
type Zones = dict[str, list[Location]]  # by normalized name, in the order of the file


def parse_location(label: str) -> Location | None:
    """Return the segment id or the `lat, lon` pair in `label`, if it is one."""
    if match := SEGMENT_ID.fullmatch(label):
        return int(match[1], 16)
    return (float(match[1]), float(match[2])) if (match := POINT.fullmatch(label)) else None


def read_points(table: Table, lat: Column, lon: Column) -> np.ndarray:
    """Return the columns `lat` and `lon` of `table` as lat + i lon, with NaN where a cell is empty."""
    points: np.ndarray = parse_degrees(table, lat, "NS") + 1j * parse_degrees(table, lon, "EW")
    return points


def read_zones(path: Path, schema: Schema, used_names: set[str]) -> Zones:
    """Return the zones in the table `path`. Its name column is the one that has most of `used_names`."""
    table = read_table(path, schema)
    locations: list[list[Location]]
    if segments := next((column for column in table.columns if _has_segment_ids(column)), None):
        segments.role = "segment"
        locations = [_parse_segment_ids(table, segments, label) for label in segments.to_strings()]
    elif infer_coordinate_columns(table) or (table.infer_role("lat", "y") and table.infer_role("lon", "x")):
        points = read_points(table, table.get_columns("lat")[0], table.get_columns("lon")[0])
        locations = [[] if np.isnan(point) else [(point.real, point.imag)] for point in points.tolist()]
    else:
        raise table.create_error("expected the columns zone, lat and lon, or zone and segment_id")
    if not (candidates := table.get_columns("")):
        raise table.create_error("no column names the zones; add the column zone")

    def rank_column(column: Column) -> tuple[int, bool]:
        match_count = len(used_names.intersection(map(normalize_zone, column.labels)))
        return match_count, bool(column.key and ZONE_COLUMN.fullmatch(column.key))

    zones: Zones = defaultdict(list)
    for name, row_locations in zip(max(candidates, key=rank_column).to_strings(), locations, strict=True):
        if row_locations:
            zones[normalize_zone(name)] += row_locations
    return dict(zones)


def assign_segments(roads: RoadMap, zones: list[list[Location]], radius_m: float) -> list[list[int]]:
    """Return the drivable segments of each of `zones`; none if it is off the map.

    A point gets the segments that end within `radius_m` of it and nearer to it than to any other point, and
    always those that end at its nearest junction.
    """
    drivable = roads.largest_component
    segments: defaultdict[Location, set[int]] = defaultdict(set)
    for segment_id, segment in zip(roads.ids[drivable].tolist(), drivable.tolist(), strict=True):
        segments[segment_id].add(segment)
    if points := sorted({location for zone in zones for location in zone if isinstance(location, tuple)}):
        points_m, ends_m = roads.project(np.array(points)[:, ::-1]), compute_segment_ends_m(roads)[drivable]
        distances_m, owners = map(np.asarray, cKDTree(points_m).query(ends_m))
        is_near = distances_m <= radius_m
        for owner, segment in zip(owners[is_near].tolist(), drivable[is_near].tolist(), strict=True):
            segments[points[owner]].add(segment)
        ends = cKDTree(ends_m)
        distances_m = np.asarray(ends.query(points_m)[0])
        on_map = np.flatnonzero(distances_m <= MAX_SNAP_DISTANCE_M)
        nearest = ends.query_ball_point(points_m[on_map], distances_m[on_map] + 0.01)
        for index, rows in zip(on_map.tolist(), nearest, strict=True):
            segments[points[index]].update(map(drivable.item, rows))
    return [sorted(set[int]().union(*(segments[location] for location in zone))) for zone in zones]


def _has_segment_ids(column: Column) -> bool:
    is_named = column.key in ("segment", "segments", "segmentid", "segmentids")
    return is_named or any(re.fullmatch(r"(?!\d+$)[0-9a-fA-F]{16}", label) for label in column.sample)


def _parse_segment_ids(table: Table, column: Column, label: str) -> list[Location]:
    matches = [SEGMENT_ID.fullmatch(word) for word in re.findall(r"[^\s,;|]+", label)]
    if not all(matches):
        raise table.create_cell_error(column, label, "is not a segment id of 16 hexadecimal digits")
    return [int(match[1], 16) for match in matches if match]
