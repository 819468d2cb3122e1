"""A map's polylines as line segments, computed lazily and shared by all users of the map.

A point is a complex number: metres east + i metres north. In this package, an edge is one straight line
segment of a road segment's polyline.
"""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.network import DEGREE_M, RoadMap

MAX_MATCH_DISTANCE_M = 60.0  # the maximum distance from a fix to its road
CELL_M = 100.0
MAX_CACHED_EDGES = 30_000  # cached at once, at about 400 bytes each
EDGES_PER_CELL = 15  # ratio of the two cache sizes


class LineSegment(NamedTuple):
    """One edge of a road segment's polyline."""

    start: complex
    rotation: complex  # (point - start) * rotation is metres along + i metres to the left
    length_m: float
    segment: int
    offset_m: float  # of its start, along the segment's polyline
    is_last: bool  # whether it ends its segment
    successors: tuple[int, ...]  # indices of the edges that may follow


class EdgeCache(dict[int, LineSegment]):
    """A cache of edges, keyed by the index of their first point in `RoadMap.points`."""

    def __init__(self, roads: RoadMap) -> None:
        self._roads = roads
        self.max_size = MAX_CACHED_EDGES

    def __missing__(self, index: int) -> LineSegment:
        if len(self) > self.max_size:
            self.clear()
        roads = self._roads
        segment = int(roads.point_starts.searchsorted(np.int32(index), "right")) - 1
        first = roads.point_starts.item(segment)
        points = [complex(*point) for point in roads.project(roads.get_shape(segment)).tolist()]
        exits = tuple(roads.point_starts[roads.get_successors(segment)].tolist())
        offset_m = 0.0
        for position, start in enumerate(points[:-1]):
            span = points[position + 1] - start or 1e-6 + 0j
            is_last = position == len(points) - 2
            successors = exits if is_last else (first + position + 1,)
            edge = LineSegment(start, abs(span) / span, abs(span), segment, offset_m, is_last, successors)
            self[first + position] = edge
            offset_m += abs(span)
        return self[index]


class Geometry:
    """Spatial queries on one map, with a lazily filled grid index."""

    def __init__(self, roads: RoadMap) -> None:
        self.roads = roads
        self.pieces = EdgeCache(roads)
        self._lon, self._lat = roads.origin.tolist()
        self._lon_degree_m = DEGREE_M * math.cos(math.radians(self._lat))
        self.limit_caches(MAX_CACHED_EDGES)

    def limit_caches(self, max_edges: int) -> None:
        """Size the caches for `max_edges` edges. The default suits a fleet; one vehicle needs fewer."""
        self.pieces.max_size = max_edges
        self._get_cell_edges = lru_cache(max_edges // EDGES_PER_CELL)(self._find_cell_edges)

    def project_position(self, lat: float, lon: float) -> complex:
        """Return the point for `lat` and `lon`, like `RoadMap.project` but without NumPy's overhead."""
        return complex((lon - self._lon) * self._lon_degree_m, (lat - self._lat) * DEGREE_M)

    def to_lon_lat(self, point: complex) -> tuple[float, float]:
        """Return the (lon, lat) of `point`, in degrees."""
        return self._lon + point.real / self._lon_degree_m, self._lat + point.imag / DEGREE_M

    def find_nearby(self, point: complex, *, is_minor: bool = False) -> list[int]:
        """Return a superset of the edges within `MAX_MATCH_DISTANCE_M` of `point`, on main or minor roads."""
        return self._get_cell_edges(point.real // CELL_M, point.imag // CELL_M, is_minor)

    def get_line_segments(self, segment: int) -> list[LineSegment]:
        """Return the edges of `segment`, in driving order."""
        starts = self.roads.point_starts
        return [self.pieces[index] for index in range(starts.item(segment), starts.item(segment + 1) - 1)]

    def get_length_m(self, segment: int) -> float:
        """Return the polyline length of `segment`, which may differ slightly from `RoadMap.length_m`."""
        last = self.pieces[self.roads.point_starts.item(segment + 1) - 2]
        return last.offset_m + last.length_m

    def compute_distance_m(self, segment: int, point: complex) -> float:
        """Return the distance in metres from `point` to the polyline of `segment`."""
        return min(project_point(edge, point)[1] for edge in self.get_line_segments(segment))

    def is_within(self, segment: int, point: complex, radius_m: float) -> bool:
        """Return whether any part of `segment` is within `radius_m` of `point`."""
        start_distance_m = abs(self.pieces[self.roads.point_starts.item(segment)].start - point)
        return start_distance_m <= radius_m or (
            start_distance_m <= radius_m + self.get_length_m(segment)
            and self.compute_distance_m(segment, point) <= radius_m
        )

    def find_segments_in(self, south_west: complex, north_east: complex) -> NDArray[np.intp]:
        """Return the segments whose bounding boxes overlap the box from `south_west` to `north_east`."""
        west, south, east, north = self._boxes_m
        return np.flatnonzero(
            (west < north_east.real)
            & (east > south_west.real)
            & (south < north_east.imag)
            & (north > south_west.imag)
        )

    @cached_property
    def _boxes_m(self) -> NDArray[np.float32]:
        """Bounding boxes, as rows of west, south, east and north. A scan per cell beats an R-tree."""
        roads, boxes_m = self.roads, np.empty((4, len(self.roads)), np.float32)
        for row, extremum in (0, np.minimum), (2, np.maximum):
            boxes_m[row : row + 2] = roads.project(extremum.reduceat(roads.points, roads.point_starts[:-1])).T
        return boxes_m

    def _find_cell_edges(self, column: float, row: float, is_minor: bool) -> list[int]:
        centre, radius_m = (
            complex(column + 0.5, row + 0.5) * CELL_M,
            MAX_MATCH_DISTANCE_M + CELL_M * math.sqrt(0.5),
        )
        corner = complex(radius_m, radius_m)
        starts = self.roads.point_starts
        return [
            index
            for segment in self.find_segments_in(centre - corner, centre + corner).tolist()
            if (segment >= self.roads.main_count) == is_minor
            for index in range(starts.item(segment), starts.item(segment + 1) - 1)
            if project_point(self.pieces[index], centre)[1] < radius_m
        ]


def project_point(edge: LineSegment, point: complex) -> tuple[float, float]:
    """Return the offset along `edge` of the point nearest to `point`, and their distance, in metres."""
    local = (point - edge.start) * edge.rotation
    along_m = min(max(local.real, 0.0), edge.length_m)
    return along_m, abs(local - along_m)


_geometries: WeakValueDictionary[int, Geometry] = WeakValueDictionary()


def get_geometry(roads: RoadMap) -> Geometry:
    """Return the shared Geometry of `roads`, which is cached while any reference to it exists."""
    return _geometries.get(id(roads)) or _geometries.setdefault(id(roads), Geometry(roads))
