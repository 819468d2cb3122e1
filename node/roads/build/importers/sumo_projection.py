"""Conversion of a SUMO network's coordinates, in metres, to longitude and latitude."""

import re
from typing import NamedTuple

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import DEGREE_M, Floats

type Point = tuple[float, float]

# Krüger's series for the transverse Mercator projection on WGS 84, truncated to two terms. It is within
# 15 cm of PROJ. A more exact inverse would change the digest of every map built from a UTM network.
N = 1 / (2 * 298.257223563 - 1)  # the third flattening
UTM_RADIUS_M = 0.9996 * 6_378_137 / (1 + N) * (1 + N**2 / 4)
TO_SPHERE = (N / 2 - 2 * N**2 / 3 + 37 * N**3 / 96, N**2 / 48 + N**3 / 15)
TO_LATITUDE = (2 * N - 2 * N**2 / 3 - 2 * N**3, 7 * N**2 / 3 - 8 * N**3 / 5)
FALSE_EAST_M, FALSE_NORTH_M = 500_000, 10_000_000


class SumoProjection(NamedTuple):
    offset_m: Point = (0.0, 0.0)
    projection: str = "!"

    @property
    def zone(self) -> int:
        """The UTM zone, or zero if the projection is not UTM."""
        match = re.search(r"\+zone=(\d\d?)\b", self.projection)
        return int(match[1]) if match and "+proj=utm" in self.projection else 0

    @property
    def is_georeferenced(self) -> bool:
        """Whether the network has a UTM zone."""
        return self.zone > 0

    def to_lon_lat(self, points_m: list[Point]) -> list[Point]:
        """Convert `points_m` to (lon, lat). A non-UTM network keeps its shape and size, at origin (0, 0)."""
        return [(lon, lat) for lon, lat in self.convert_points(np.array(points_m)).tolist()]

    def convert_points(self, points: Floats) -> Floats:
        """Like `to_lon_lat`, for an array of rows."""
        degrees = self._invert_utm(points) if self.is_georeferenced else points / DEGREE_M
        if not (np.abs(degrees) <= (180, 90)).all():
            raise RoadwordError(f"coordinates are out of range for projParameter {self.projection[:80]!r}")
        return degrees

    def _invert_utm(self, points_m: Floats) -> Floats:
        east_m, north_m = (points_m - self.offset_m).T
        north_m -= FALSE_NORTH_M * ("+south" in self.projection)
        plane = (north_m + 1j * (east_m - FALSE_EAST_M)) / UTM_RADIUS_M
        with np.errstate(all="ignore"):
            sphere = plane - TO_SPHERE[0] * np.sin(2 * plane) - TO_SPHERE[1] * np.sin(4 * plane)
            lat = np.arcsin(np.sin(sphere.real) / np.cosh(sphere.imag))
            lat += TO_LATITUDE[0] * np.sin(2 * lat) + TO_LATITUDE[1] * np.sin(4 * lat)
            lon = 6 * self.zone - 183 + np.degrees(np.arctan2(np.sinh(sphere.imag), np.cos(sphere.real)))
        return np.column_stack([(lon + 180) % 360 - 180, np.degrees(lat)])
