"""Classification of the intersection at the end of each segment, a predictor of control delay."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import RoadMap, RoadType

MIN_COLLINEARITY = 0.75  # mean resultant length of doubled headings: 1 if collinear, 0 if perpendicular


class IntersectionType(IntEnum):
    HIGHWAY = 0
    STREET = 1
    MAIN_ROAD = 2
    CROSSING = 3  # of two main roads, typically with a traffic signal


@cache_per_map
def get_intersection_types(roads: RoadMap) -> NDArray[np.uint8]:
    """Return the `IntersectionType` at the end of each segment of `roads`."""
    is_main = roads.road_type < RoadType.STREET
    last = roads.point_starts[1:][is_main] - 1
    heading = (roads.project(roads.points[last]) - roads.project(roads.points[last - 1])) @ np.array([1, 1j])
    axis = np.exp(2j * np.angle(heading))
    junctions, inverse = np.unique(roads.end_junction[is_main], return_inverse=True)
    resultant = np.hypot(np.bincount(inverse, axis.real), np.bincount(inverse, axis.imag))
    crossings = junctions[resultant / np.bincount(inverse) < MIN_COLLINEARITY]
    types = np.where(is_main, IntersectionType.MAIN_ROAD, IntersectionType.STREET).astype(np.uint8)
    types[np.isin(roads.end_junction, crossings)] = IntersectionType.CROSSING
    types[roads.is_highway] = IntersectionType.HIGHWAY
    return types
