"""Snaps a user-supplied point, or a fix that matches no road, to the roads near it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from roadword.node.roads.access import Access
from roadword.node.roads.matching.geometry import Geometry, get_geometry
from roadword.node.roads.network import Floats, RoadType
from roadword.node.roads.position import GpsFix
from roadword.node.roads.vehicle_router import RoadPoint, RoutePlan, VehicleRouter
from roadword.node.traffic.guidance.shapes import Shapes

MAX_DISTANCE_M = 500.0
SAME_POINT_M = 3.0  # candidates this close together are one point, such as both directions of a street
MAX_SEARCH_COUNT = 4  # candidate points that are tried for one endpoint


class Candidate(NamedTuple):
    """`points` are at `location`, one for each segment there. It is `distance_m` from the snapped point."""

    points: list[RoadPoint]
    location: complex
    distance_m: float


def iter_candidates(
    geometry: Geometry, point: complex, radius_m: float = MAX_DISTANCE_M, *, main_only: bool = False
) -> Iterator[Candidate]:
    """Yield the nearest point of each road within `radius_m` of `point`, nearest first, except ferries."""
    roads, corner = geometry.roads, complex(radius_m, radius_m)
    segments = geometry.find_segments_in(point - corner, point + corner)
    segments = segments[roads.road_type[segments] <= (RoadType.STREET if main_only else RoadType.BUSWAY)]
    if not len(segments):
        return
    offsets_m, locations = Shapes(roads, segments).find_nearest(point)
    distances_m = np.abs(locations - point)
    remaining = distances_m.argsort(kind="stable")[: np.count_nonzero(distances_m <= radius_m)]
    while len(remaining):
        nearest = remaining.item(0)
        is_same = np.abs(locations[remaining] - locations[nearest]) <= SAME_POINT_M
        rows, remaining = remaining[is_same], remaining[~is_same]
        points = list(map(RoadPoint, segments[rows].tolist(), offsets_m[rows].tolist(), strict=True))
        yield Candidate(points, locations.item(nearest), distances_m.item(nearest))


def snap_to_road(geometry: Geometry, lat: float, lon: float) -> GpsFix | None:
    """Return a stationary fix on the main road nearest to `lat`, `lon`, or None beyond MAX_DISTANCE_M."""
    candidate = next(iter_candidates(geometry, geometry.project_position(lat, lon), main_only=True), None)
    return GpsFix(*geometry.to_lon_lat(candidate.location)[::-1], 0.0) if candidate else None


def iter_usable_candidates(router: VehicleRouter, point: complex, utc_s: float | None) -> Iterator[Candidate]:
    """Yield the candidates for `point` that are not closed to the vehicle at the Unix time `utc_s`."""
    for candidate in iter_candidates(get_geometry(router.roads), point):
        if points := [item for item in candidate.points if router.get_access(item, utc_s) < Access.CLOSED]:
            yield candidate._replace(points=points)


def select_goal(
    router: VehicleRouter, times_s: Floats, start: RoadPoint, point: complex, utc_s: float | None
) -> tuple[Candidate, RoutePlan | None] | None:
    """Return the candidate nearest to `point` that a route from `start` reaches, and that route.

    If none is reachable, return the nearest one without a route. If there is no usable road, return None.
    """
    candidates = iter_usable_candidates(router, point, utc_s)
    if not (nearest := next(candidates, None)):
        return None
    if plan := router.plan_route(times_s, start, nearest.points, utc_s):
        return nearest, plan
    costs_s = router.compute_costs_s(times_s, start, utc_s)
    reachable = (item for item in candidates if any(costs_s[goal.segment] < math.inf for goal in item.points))
    for candidate in islice(reachable, MAX_SEARCH_COUNT):
        if plan := router.plan_route(times_s, start, candidate.points, utc_s):
            return candidate, plan
    return nearest, None


def select_start(
    router: VehicleRouter,
    times_s: Floats,
    candidates: Iterable[Candidate],
    goals: Sequence[RoadPoint],
    utc_s: float | None,
) -> RoutePlan | None:
    """Return the route to `goals` from the first of `candidates` that has one, in any direction."""
    for candidate in islice(candidates, MAX_SEARCH_COUNT):
        plans = (router.plan_route(times_s, start, goals, utc_s) for start in _list_starts(router, candidate))
        if plan := min(filter(None, plans), key=lambda plan: _rank_plan(router, plan, utc_s), default=None):
            return plan
    return None


def _list_starts(router: VehicleRouter, candidate: Candidate) -> list[RoadPoint]:
    """Return the points of `candidate`, without those that only lead into a junction where it lies."""
    length_m = router.roads.length_m.item
    exits = [point for point in candidate.points if point.offset_m < length_m(point.segment) - 1e-3]
    return exits or candidate.points


def _rank_plan(router: VehicleRouter, plan: RoutePlan, utc_s: float | None) -> tuple[int, float]:
    """Return a sort key: the most restricted access on `plan` after its first span, then its duration."""
    points = (RoadPoint(span.segment, (span.from_m + span.to_m) / 2) for span in plan.spans[1:])
    return max((router.get_access(point, utc_s) for point in points), default=0), plan.duration_s
