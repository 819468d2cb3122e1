"""Road maps defined in planar coordinates, in metres, for the generated city and for tests."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.raw_network import RawNetwork, Restriction, Road
from roadword.node.roads.network import DEGREE_M, RoadMap

type Point = tuple[float, float]

ORIGIN_LON, ORIGIN_LAT = -87.665, 41.873  # Chicago's Near West Side


def to_lon_lat(point_m: Point) -> Point:
    """Convert `point_m`, in metres east and north of the origin, to (lon, lat)."""
    east_m, north_m = point_m
    lon = ORIGIN_LON + east_m / DEGREE_M / math.cos(math.radians(ORIGIN_LAT))
    return lon, ORIGIN_LAT + north_m / DEGREE_M


def sketch_map(
    junctions: Mapping[int, Point],
    two_way: Iterable[Sequence[int]] = (),
    one_way: Iterable[Sequence[int]] = (),
    *,
    roads: Iterable[Road] = (),
    banned_turns: Iterable[tuple[int, int, int]] = (),
) -> RoadMap:
    """Return a map of straight roads between `junctions`, whose positions are in metres east and north.

    `two_way` and `one_way` list chains of junctions, driven at 10 m/s; `roads` takes any other road.
    `banned_turns` lists (from, via, to) junction ids.

        sketch_map({1: (0, 0), 2: (100, 0), 3: (100, 50)}, two_way=[(1, 2, 3)], one_way=[(3, 1)])
    """
    chains = [*roads, *map(Road, two_way), *(Road(nodes, backward_kph=0) for nodes in one_way)]
    return build_map(
        RawNetwork(
            positions={node: to_lon_lat(point) for node, point in junctions.items()},
            roads=[
                road._replace(nodes=(a, b), length_m=road.length_m or math.dist(junctions[a], junctions[b]))
                for road in chains
                for a, b in pairwise(road.nodes)
            ],
            restrictions=[Restriction([start], via, [end]) for start, via, end in banned_turns],
            junctions=set(junctions),
        )
    )


def find_segment_between(roads: RoadMap, start: int, end: int) -> int:
    """Return the index of the only segment from junction `start` to junction `end`."""
    return int(np.flatnonzero((roads.start_junction == start) & (roads.end_junction == end)).item())
