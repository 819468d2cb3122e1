"""Directions between two points, for a caller that runs no node."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.common.timestamps import format_iso_time
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.vehicle_router import RoadPoint, RoutePlan, VehicleRouter
from roadword.node.traffic.guidance.instructions import MIN_SPAN_M, build_steps
from roadword.node.traffic.guidance.road_snapping import (
    MAX_DISTANCE_M,
    MAX_SEARCH_COUNT,
    Candidate,
    iter_usable_candidates,
    select_goal,
    select_start,
)
from roadword.node.traffic.guidance.shapes import Shapes
from roadword.node.traffic.guidance.trip_time import predict_trip_time

MAX_SHIFT_M = 150.0  # of an endpoint on an isolated road; a larger shift could cross a river or a wall


def plan_trip(
    router: VehicleRouter, times_s: Floats, origin: complex, destination: complex, utc_s: float
) -> RoutePlan:
    """Return the fastest legal route between the roads nearest to two points, or raise RoadwordError."""
    start, goal = (
        _snap_point(router, origin, "origin", utc_s),
        _snap_point(router, destination, "destination", utc_s),
    )
    starts = [
        candidate
        for candidate in islice(iter_usable_candidates(router, origin, utc_s), MAX_SEARCH_COUNT)
        if candidate.distance_m <= start.distance_m + MAX_SHIFT_M
    ]
    plan = select_start(router, times_s, starts, goal.points, utc_s)
    # The goal may be on an isolated road. Then it moves to one that the start or the main network reaches.
    for point in start.points[0], None:
        if not plan:
            point = point or RoadPoint(router.roads.largest_component.item(0))
            selection = select_goal(router, times_s, point, destination, utc_s)
            if (
                selection
                and selection[0].points != goal.points
                and selection[0].distance_m <= goal.distance_m + MAX_SHIFT_M
            ):
                plan = select_start(router, times_s, starts, selection[0].points, utc_s)
    if not plan:
        raise RoadwordError(
            f"no road that this {router.vehicle.profile} may use leads from the origin to the destination"
        )
    while len(plan.spans) > 1 and plan.spans[0].to_m - plan.spans[0].from_m < MIN_SPAN_M:
        del plan.spans[0]
    return plan


def build_directions(
    roads: RoadMap, plan: RoutePlan, times_s: Floats, is_measured: NDArray[np.bool_], utc_s: float
) -> dict[str, Any]:
    """Return the times, steps and geometry of `plan`, for a departure at the Unix time `utc_s`."""
    lines = Shapes(roads, plan.segments).slice_lines(plan.spans)
    expected_s, earliest_s, latest_s = predict_trip_time(roads, plan.spans, times_s, is_measured)
    return {
        "duration_s": round(plan.duration_s, 1),
        "distance_m": round(plan.distance_m, 1),
        "expected_s": round(expected_s, 1),
        "earliest_s": round(earliest_s, 1),
        "latest_s": round(latest_s, 1),
        "arrival": format_iso_time(1000 * (utc_s + expected_s)),
        "earliest_arrival": format_iso_time(1000 * (utc_s + earliest_s)),
        "latest_arrival": format_iso_time(1000 * (utc_s + latest_s)),
        "steps": [step._asdict() for step in build_steps(roads, plan.spans, times_s)],
        "geometry": {
            "type": "LineString",
            "coordinates": [lines[0][0], *(point for line in lines for point in line[1:])],
        },
    }


def _snap_point(router: VehicleRouter, point: complex, role: str, utc_s: float) -> Candidate:
    if candidate := next(iter_usable_candidates(router, point, utc_s), None):
        return candidate
    lon, lat = get_geometry(router.roads).to_lon_lat(point)
    west, south, east, north = router.roads.bounds
    raise RoadwordError(
        f"no road that this {router.vehicle.profile} may use is within {MAX_DISTANCE_M:.0f} m of the {role}, "
        f"{lat:.5f},{lon:.5f}; the map covers "
        f"latitude {south:.4f} to {north:.4f}, longitude {west:.4f} to {east:.4f}"
    )
