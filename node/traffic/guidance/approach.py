"""The way to the road from a position that matches none, such as an unmapped car park."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import Floats, RoadMap, RoadType
from roadword.node.roads.position import GpsFix
from roadword.node.roads.vehicle_router import RoadPoint, VehicleRouter
from roadword.node.traffic.guidance.instructions import find_street_name
from roadword.node.traffic.guidance.road_snapping import Candidate, iter_usable_candidates, select_start
from roadword.node.traffic.guidance.shapes import (
    Shapes,
    compute_bearing_deg,
    format_compass_point,
    unproject_points,
)

MAX_START_DISTANCE_M = 150.0  # from further away, the road that the vehicle will join is unpredictable
MAX_CAR_PARK_SPEED_MPS = 10.0
RESELECT_DISTANCE_M = 30.0  # a selection costs several route searches, so it holds within this distance


class Approach(NamedTuple):
    """A straight line from `origin`, the vehicle's position, to `point` at `location`."""

    point: RoadPoint
    location: complex
    origin: complex

    @property
    def distance_m(self) -> float:
        return abs(self.location - self.origin)

    @property
    def starts_route(self) -> bool:
        """Whether the route is planned from `point`."""
        return self.distance_m <= MAX_START_DISTANCE_M


class ApproachFinder:
    def __init__(self, router: VehicleRouter, goals: Sequence[RoadPoint]) -> None:
        self._router, self._geometry, self._goals = router, get_geometry(router.roads), goals
        self._selection_origin = complex(math.inf)
        self._segment: int | None = None
        self._approach: Approach | None = None

    def find_approach(self, fix: GpsFix, times_s: Floats, utc_s: float | None) -> Approach | None:
        """Return the approach from `fix` to the nearest road that leads to the goals, if there is one."""
        origin = self._geometry.project_position(fix.lat, fix.lon)
        if abs(origin - self._selection_origin) > RESELECT_DISTANCE_M:
            candidates = iter_usable_candidates(self._router, origin, utc_s)
            if (fix.speed_mps or 0) <= MAX_CAR_PARK_SPEED_MPS:
                candidates = filter(self._has_frontage, candidates)
            plan = select_start(self._router, times_s, candidates, self._goals, utc_s)
            self._selection_origin, self._segment, self._approach = (
                origin,
                plan.segments[0] if plan else None,
                None,
            )
        if self._segment is not None and not (self._approach and self._approach.origin == origin):
            offsets_m, locations = Shapes(self._router.roads, [self._segment]).find_nearest(origin)
            self._approach = Approach(RoadPoint(self._segment, offsets_m.item()), locations.item(), origin)
        return self._approach

    def _has_frontage(self, candidate: Candidate) -> bool:
        """Return whether a vehicle can enter the road at `candidate` from the land beside it."""
        road_type = self._router.roads.road_type.item(candidate.points[0].segment)
        return road_type not in (RoadType.MOTORWAY, RoadType.RAMP)


def describe_approach(roads: RoadMap, approach: Approach) -> dict[str, object]:
    """Return the instruction for `approach`, with its street, distance, bearing and (lon, lat) location."""
    direction, street = approach.location - approach.origin, find_street_name(roads, approach.point)
    return {
        "instruction": f"Drive to {street or 'the nearest road'}, to the {format_compass_point(direction)}",
        "street": street,
        "distance_m": round(approach.distance_m, 1),
        "bearing_deg": round(compute_bearing_deg(direction), 1),
        "location": unproject_points(roads, np.array([approach.location]))[0].tolist(),
    }
