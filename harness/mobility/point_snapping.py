"""Snaps a scenario's points to the map's junctions."""

import numpy as np

from roadword.harness.scenario import Point
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats, RoadMap

MAX_SNAP_DISTANCE_M = 2000


def compute_segment_ends_m(roads: RoadMap) -> Floats:
    """Return the projected coordinates of each segment's end."""
    return roads.project(roads.points[roads.point_starts[1:] - 1])


def find_nearest_segment(roads: RoadMap, point: Point, key: str) -> int:
    """Return a drivable segment that ends at the junction nearest to `point`. Errors name `key`."""
    offsets_m = compute_segment_ends_m(roads)[roads.largest_component] - roads.project([point.lon, point.lat])
    distance_m = np.hypot(*offsets_m.T)
    if distance_m.min() > MAX_SNAP_DISTANCE_M:
        lon, lat = roads.origin
        raise RoadwordError(
            f"{key}: lat {point.lat}, lon {point.lon} is {distance_m.min() / 1000:.0f} km from "
            f"the drivable roads; the map's centre is lat {lat:.4f}, lon {lon:.4f}"
        )
    segment: int = roads.largest_component.item(distance_m.argmin())
    return segment
