"""Keeps a vehicle on its route through the map matcher's brief errors, which would each cause a reroute."""

from collections.abc import Sequence

import numpy as np

from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.shapes import Shapes

MAX_DEVIATION_M = 25.0
LOOK_AHEAD_M = 100.0


def follow_route(
    roads: RoadMap, spans: Sequence[Span], previous: RoadPoint, matched: RoadPoint, fix: GpsFix
) -> RoadPoint:
    """Return `matched`, unless it is off the route `spans` and `fix` is on the part after `previous`."""
    if not spans or spans[0].segment != previous.segment or matched.segment == previous.segment:
        return matched
    window, distance_m = [], 0.0
    for span in [spans[0]._replace(from_m=min(previous.offset_m, spans[0].to_m)), *spans[1:]]:
        if distance_m > LOOK_AHEAD_M:
            break
        if span.segment == matched.segment:
            return matched
        window.append(span)
        distance_m += span.to_m - span.from_m
    point = get_geometry(roads).project_position(fix.lat, fix.lon)
    shapes, (_, from_m, to_m) = Shapes(roads, [span.segment for span in window]), np.array(window).T
    offsets_m = shapes.find_nearest(point)[0].clip(from_m, to_m)
    deviations_m = np.abs(shapes.interpolate_points(np.arange(len(window)), offsets_m) - point)
    row = int(deviations_m.argmin())
    return (
        RoadPoint(window[row].segment, offsets_m.item(row))
        if deviations_m[row] <= MAX_DEVIATION_M
        else matched
    )
