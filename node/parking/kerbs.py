"""Spatial queries on the segments that may have kerbside spaces. A point is east + i north, in metres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.matching.geometry import MAX_MATCH_DISTANCE_M, Geometry
from roadword.node.roads.network import RoadMap, RoadType

MIN_CANDIDATE_COUNT, MAX_RADIUS_DOUBLINGS = 8, 4
SAME_STREET_M = 15.0


def has_kerb(roads: RoadMap, segments: Any) -> Any:
    """Return whether each of `segments` (an index or an array) is a street, not a highway or a ramp."""
    return (roads.road_type[segments] > RoadType.RAMP.value) & (segments < roads.main_count)


def compute_centres(roads: RoadMap, segments: Any) -> Any:
    """Return the point halfway between the ends of each of `segments` (an index or an array)."""
    starts = roads.point_starts
    lon_lat = (roads.points[starts[segments]] + roads.points[starts[segments + 1] - 1]) / 2
    return roads.project(lon_lat) @ np.array([1, 1j])


def compute_midpoint(geometry: Geometry, segment: int) -> tuple[float, float]:
    """Return the (lon, lat) halfway along the polyline of `segment`."""
    offset_m = geometry.get_length_m(segment) / 2
    edge = [edge for edge in geometry.get_line_segments(segment) if edge.offset_m <= offset_m][-1]
    return geometry.to_lon_lat(edge.start + (offset_m - edge.offset_m) / edge.rotation)


def snap_to_kerb(geometry: Geometry, lat: float, lon: float, current_segment: int | None) -> int | None:
    """Return the nearest street segment within REACH_M, if any.

    Both directions of a street have one shape, so `current_segment` is preferred if it is about as near.
    """
    point = geometry.project_position(lat, lon)
    distances_m = {
        segment: distance_m - SAME_STREET_M * (segment == current_segment)
        for segment in sorted({geometry.pieces[index].segment for index in geometry.find_nearby(point)})
        if has_kerb(geometry.roads, segment)
        and (distance_m := geometry.compute_distance_m(segment, point)) <= MAX_MATCH_DISTANCE_M
    }
    return min(distances_m, key=distances_m.__getitem__, default=None)


def find_candidates(geometry: Geometry, destination: int, radius_m: float) -> NDArray[np.intp]:
    """Return the street segments within `radius_m` of `destination`, or further if those are few.

    Segments from which a driver could not return to the map's largest component are excluded.
    """
    roads = geometry.roads
    centre, component = complex(compute_centres(roads, destination)), roads.largest_component
    for _ in range(MAX_RADIUS_DOUBLINGS + 1):
        corner = complex(radius_m, radius_m)
        segments = geometry.find_segments_in(centre - corner, centre + corner)
        is_candidate = has_kerb(roads, segments) & (
            abs(compute_centres(roads, segments) - centre) <= radius_m
        )
        if destination in component:
            is_candidate &= component.take(component.searchsorted(segments), mode="clip") == segments
        if np.count_nonzero(is_candidate) >= MIN_CANDIDATE_COUNT:
            break
        radius_m *= 2
    candidates: NDArray[np.intp] = segments[is_candidate]
    return candidates
