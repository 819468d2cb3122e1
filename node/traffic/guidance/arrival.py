"""Decides when a vehicle has reached a stop."""

import math
from collections.abc import Sequence

from roadword.node.roads.network import RoadMap
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.road_snapping import Candidate

ARRIVAL_DISTANCE_M = 20.0
POSITION_ERROR_M = 30.0
MAX_LAG_M = 80.0


def trim_spans(spans: Sequence[Span], offset_m: float) -> list[Span]:
    """Return the part of `spans` that is ahead of `offset_m` on the first one."""
    return [span._replace(from_m=min(offset_m, span.to_m)) for span in spans[:1]] + [*spans[1:]]


def compute_distance_m(spans: Sequence[Span]) -> float:
    """Return the length of `spans`."""
    return sum(span.to_m - span.from_m for span in spans)


class ArrivalDetector:
    """`goal` is the stop on the road, and `requested` is the point that the driver chose.

    Proximity is not sufficient, because the other carriageway or a bridge can be as near.
    """

    def __init__(self, roads: RoadMap, goal: Candidate, requested: complex) -> None:
        self._goal, self._requested = goal, requested
        self._is_minor = all(point.segment >= roads.main_count for point in goal.points)
        self._previous, self._remaining_m = 0j, math.inf

    def check_fix(self, point: complex, position: RoadPoint | None, spans: Sequence[Span]) -> bool:
        """Return whether the fix at `point`, matched to `position`, ends the route `spans`."""
        location, previous, previous_remaining_m = self._goal.location, self._previous, self._remaining_m
        self._previous = point
        self._remaining_m = (
            compute_distance_m(trim_spans(spans, position.offset_m)) if position and spans else math.inf
        )
        distance_m = abs(point - location)
        if not position:
            return min(distance_m, abs(point - self._requested)) <= POSITION_ERROR_M
        # The matcher lags after a turn, and does not notice a minor road beside a main one.
        if distance_m <= ARRIVAL_DISTANCE_M and (self._is_minor or self._remaining_m <= MAX_LAG_M):
            return True
        offsets_m = (
            abs(offset_m - position.offset_m)
            for segment, offset_m in self._goal.points
            if segment == position.segment
        )
        if min([self._remaining_m, *offsets_m]) <= ARRIVAL_DISTANCE_M:
            return distance_m <= ARRIVAL_DISTANCE_M + POSITION_ERROR_M
        # A fast vehicle passes the stop between two fixes.
        motion = point - previous
        if previous_remaining_m > abs(motion) + ARRIVAL_DISTANCE_M or not motion:
            return False
        fraction = ((location - previous) / motion).real
        return fraction <= 1 and abs(previous + max(fraction, 0) * motion - location) <= POSITION_ERROR_M
