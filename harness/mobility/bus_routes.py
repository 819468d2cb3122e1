"""Converts bus lines to closed circuits."""

import numpy as np

from roadword.harness.mobility.point_snapping import find_nearest_segment
from roadword.harness.scenario import Line, Point
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.fixed_routes import load_fixed_route
from roadword.node.roads.routing import Route, Router, trace_route


def build_bus_circuits(router: Router, line: Line) -> list[Route]:
    """Return one circuit per bus of `line`, evenly spaced in time. Each ends with its first segment."""
    free_flow_s = router.roads.free_flow_s
    route = load_fixed_route(line.file, router.roads) if line.file else _route_through(router, line.points)
    return_route = router.find_route(free_flow_s, route[-1], route[0])
    if not return_route:
        raise RoadwordError(f"{line.file}: the map has no legal route from the line's end back to its start")
    circuit = (route + return_route[1:])[:-1]
    if not circuit:
        raise RoadwordError(f"{line.file or 'lines.points'}: the line must span more than one junction")
    cumulative_s = np.cumsum(free_flow_s[circuit])
    starts = np.searchsorted(cumulative_s, np.arange(line.buses) * cumulative_s[-1] / line.buses).tolist()
    return [circuit[start:] + circuit[: start + 1] for start in starts]


def _route_through(router: Router, points: tuple[Point, ...]) -> Route:
    """Return the fastest route through the junctions nearest to `points`."""
    roads = router.roads
    first, *others = (find_nearest_segment(roads, point, "lines.points") for point in points)
    route = [first]
    for segment in others:
        costs_s, previous = router.compute_tree(roads.free_flow_s, route[-1])
        incoming = roads.largest_component[
            roads.end_junction[roads.largest_component] == roads.end_junction[segment]
        ]
        route += trace_route(previous, route[-1], incoming.item(costs_s[incoming].argmin()))[1:]
    return route
