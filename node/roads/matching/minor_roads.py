"""Locates a vehicle on a minor road, where no main road explains its position.

Minor roads are not states of the map matcher, so a driveway or an alley cannot change a measurement.
"""

import math
from collections.abc import Iterable

from roadword.node.roads.matching.geometry import Geometry, LineSegment, project_point

MIN_MAIN_DISTANCE_M = 25.0  # a receiver's error between tall buildings is seldom larger
MAX_MINOR_DISTANCE_M = 10.0
CONFIRMATION_COUNT = 3  # consecutive fixes, before the vehicle counts as having left the main roads
HEADING_BASELINE_M = 10.0
MIN_ALIGNMENT = 0.0  # the cosine between the headings of the vehicle and of a road that it may be on


class MinorRoadLocator:
    def __init__(self, geometry: Geometry) -> None:
        self.position: tuple[int, float] | None = None  # a minor segment, and the offset along it
        self._geometry = geometry
        self._anchor: complex | None = None
        self._heading = 0j  # a unit vector, or zero if it is unknown
        self._confirmations = 0

    def add_fix(self, point: complex, matched: LineSegment | None) -> None:
        """Update `position` for `point`, which the map matcher puts on the main edge `matched`."""
        if self._anchor is None:
            self._anchor, self._confirmations = point, CONFIRMATION_COUNT
        elif abs(motion := point - self._anchor) >= HEADING_BASELINE_M:
            self._anchor, self._heading = point, motion / abs(motion)
        # A vehicle that is on a minor road remains there until a main road is nearer.
        is_on_minor, self.position = self.position is not None, None
        if not is_on_minor and matched and self._find_nearest(point, [matched])[0] < MIN_MAIN_DISTANCE_M:
            self._confirmations = 0
            return
        minor_m, edge = self._find_nearest(point, self._list_edges(point, is_minor=True))
        if edge and minor_m < (MIN_MAIN_DISTANCE_M if is_on_minor else MAX_MINOR_DISTANCE_M):
            main_m, _ = self._find_nearest(point, self._list_edges(point, is_minor=False))
            if main_m > (minor_m if is_on_minor else MIN_MAIN_DISTANCE_M):
                self._confirmations += 1
                if self._confirmations >= CONFIRMATION_COUNT:
                    self.position = edge.segment, edge.offset_m + project_point(edge, point)[0]
                return
        self._confirmations = 0

    def _list_edges(self, point: complex, is_minor: bool) -> Iterable[LineSegment]:
        return map(self._geometry.pieces.__getitem__, self._geometry.find_nearby(point, is_minor=is_minor))

    def _find_nearest(self, point: complex, edges: Iterable[LineSegment]) -> tuple[float, LineSegment | None]:
        """Return the distance to the nearest of `edges` that does not oppose the heading, and that edge."""
        min_m, nearest = math.inf, None
        for edge in edges:
            is_aligned = (self._heading * edge.rotation).real >= MIN_ALIGNMENT
            if is_aligned and (distance_m := project_point(edge, point)[1]) < min_m:
                min_m, nearest = distance_m, edge
        return min_m, nearest
