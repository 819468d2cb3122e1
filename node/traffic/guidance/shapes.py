"""Vectorized linear referencing on the polylines of several segments.

A point is a complex number: metres east + i metres north of the map's origin.
"""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.roads.network import DEGREE_M, Floats, RoadMap
from roadword.node.roads.vehicle_router import Span

type Points = NDArray[np.complex128]
type Integers = NDArray[np.integer[Any]]

COORDINATE_DIGITS = 7  # the precision of a map file
_COMPASS_POINTS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")


class Shapes:
    """The polylines of `segments`. A row is an index into them, and offsets are those of `length_m`."""

    def __init__(self, roads: RoadMap, segments: ArrayLike) -> None:
        self._roads, self.segments = roads, np.asarray(segments, np.intp)
        self.lengths_m = roads.length_m[self.segments]
        starts, ends = roads.point_starts[self.segments], roads.point_starts[self.segments + 1]
        self.point_indices, self.point_rows = expand_ranges(starts, ends)
        self.points = project_points(roads, roads.points[self.point_indices])
        self._lasts = (ends - starts).cumsum() - 1
        firsts = self._lasts - (ends - starts - 1)
        distances_m = (np.abs(np.diff(self.points, prepend=self.points[:1])) + 1e-6).cumsum()
        distances_m -= distances_m[firsts][self.point_rows]
        self.offsets_m = distances_m * (self.lengths_m / distances_m[self._lasts])[self.point_rows]
        # All rows share one increasing axis, with a gap of a metre between them.
        self._bases_m = (self.lengths_m + 1).cumsum() - self.lengths_m
        self._axis_m = self._bases_m[self.point_rows] + self.offsets_m

    def interpolate_points(self, rows: Integers, offsets_m: ArrayLike) -> Points:
        """Return the points at `offsets_m` along `rows`. An offset beyond an end gives that end."""
        return np.interp(self._locate_on_axis(rows, offsets_m), self._axis_m, self.points)

    def find_edges(self, rows: Integers, offsets_m: ArrayLike) -> Integers:
        """Return the index into `points` of the start of the edge at `offsets_m` along `rows`."""
        edges = self._axis_m.searchsorted(self._locate_on_axis(rows, offsets_m), "right") - 1
        return np.minimum(edges, self._lasts[rows] - 1)

    def find_nearest(self, point: complex) -> tuple[Floats, Points]:
        """Return, for each row, the offset and the position of its point that is nearest to `point`."""
        edges = np.flatnonzero(np.diff(self.point_rows) == 0)
        starts, vectors = self.points[edges], self.points[edges + 1] - self.points[edges]
        fractions = ((point - starts) / np.where(vectors == 0, 1, vectors)).real.clip(0, 1)
        projections, rows = starts + fractions * vectors, self.point_rows[edges]
        best = np.lexsort((np.abs(projections - point), rows))[np.flatnonzero(np.diff(rows, prepend=-1))]
        offsets_m = self.offsets_m[edges] + fractions * np.diff(self.offsets_m)[edges]
        return offsets_m[best], projections[best]

    def slice_lines(self, spans: Sequence[Span]) -> list[list[list[float]]]:
        """Return the (lon, lat) points of each of `spans`, which correspond to the rows."""
        rows, (_, from_m, to_m) = np.arange(len(spans)), np.array(spans).T
        starts, ends, points = (
            unproject_points(self._roads, array).tolist()
            for array in (
                self.interpolate_points(rows, from_m),
                self.interpolate_points(rows, to_m),
                self.points,
            )
        )
        firsts, lasts = self.find_edges(rows, from_m) + 1, self.find_edges(rows, to_m - 1e-3) + 1
        return [
            [start, *points[first:last], end]
            for start, first, last, end in zip(starts, firsts.tolist(), lasts.tolist(), ends, strict=True)
        ]

    def _locate_on_axis(self, rows: Integers, offsets_m: ArrayLike) -> Floats:
        positions_m: Floats = self._bases_m[rows] + np.clip(np.asarray(offsets_m), 0, self.lengths_m[rows])
        return positions_m


def expand_ranges(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """Return the concatenated ranges from `starts` to `ends`, and the index of each element's range."""
    counts = ends - starts
    rows = np.repeat(np.arange(len(counts)), counts)
    return (starts - counts.cumsum() + counts)[rows] + np.arange(len(rows)), rows


def project_points(roads: RoadMap, lon_lat: Floats) -> Points:
    """Return the point for each row of `lon_lat`."""
    return np.ascontiguousarray(roads.project(lon_lat)).view(np.complex128)[:, 0]


def unproject_points(roads: RoadMap, points: Points) -> Floats:
    """Return a row of (lon, lat) for each of `points`."""
    east_deg = points.real / (DEGREE_M * math.cos(math.radians(roads.origin[1])))
    lon_lat: Floats = np.column_stack((east_deg, points.imag / DEGREE_M)) + roads.origin
    return lon_lat.round(COORDINATE_DIGITS)


def compute_bearing_deg(direction: complex) -> float:
    """Return the angle of the vector `direction`, clockwise from north."""
    return (90 - math.degrees(cmath.phase(direction))) % 360


def format_compass_point(direction: complex) -> str:
    """Return the nearest of eight compass points to the vector `direction`."""
    return _COMPASS_POINTS[round(compute_bearing_deg(direction) / 45) % 8]
