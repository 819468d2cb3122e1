"""Look-ups on the straight edges of a map, by which paths from two routers are compared."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import osmium
from scipy.spatial import KDTree

from roadword.harness.scoring.legal_routes.reference import Probe
from roadword.node.roads.build.importers.access_tags import ALL_MODES
from roadword.node.roads.build.links import compute_distance_m
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.source_ids import decode_source_ids
from roadword.node.roads.vehicle_router import RoadPoint, RoutePlan

TOLERANCE_M = 0.3  # Valhalla rounds positions to a millionth of a degree
_DECIDING_KEYS = (
    "highway",
    "barrier",
    "oneway",
    "maxh",
    "maxw",
    "maxl",
    "maxa",
    "hov",
    "smoothness",
    *ALL_MODES,
)


class EdgeIndex:
    """A map's edges, identified by their first point, with the source file's tags."""

    def __init__(self, roads: RoadMap, source: Path) -> None:
        ids = decode_source_ids(roads)
        assert ids
        self.roads, self.node_ids, self.way_ids = roads, ids.node_ids, ids.way_ids
        self.points_m = roads.project(roads.points)
        self.segment = np.repeat(np.arange(len(roads)), np.diff(roads.point_starts))
        self.lengths_m = np.append(np.hypot(*np.diff(self.points_m, axis=0).T), 0)
        self.lengths_m[roads.point_starts[1:] - 1] = 0
        # Offsets are in the map's own metres, from which the projected lengths differ slightly.
        exact_m = np.append(compute_distance_m(roads.points[:-1], roads.points[1:]), 0) * (self.lengths_m > 0)
        distances_m = np.cumsum(exact_m) - exact_m
        self.offsets_m = distances_m - distances_m[roads.point_starts[self.segment]]
        self._tree = KDTree(self.points_m)
        self.tags: dict[str, dict[int, dict[str, str]]] = defaultdict(dict)  # by object type and id
        keys = osmium.filter.KeyFilter("highway", "route", "barrier", *ALL_MODES)
        for item in osmium.FileProcessor(source, osmium.osm.NODE | osmium.osm.WAY).with_filter(keys):
            self.tags[item.type_str()][item.id] = dict(item.tags)

    def get_road_point(self, edge: int) -> RoadPoint:
        """Return the middle of `edge`."""
        return RoadPoint(self.segment.item(edge), self.offsets_m[edge : edge + 2].mean().item())

    def get_probe(self, edge: int) -> Probe:
        """Return the middle of `edge`, with its heading."""
        east_m, north_m = self.points_m[edge + 1] - self.points_m[edge]
        lon, lat = self.roads.points[edge : edge + 2].mean(axis=0).tolist()
        return Probe(lon, lat, math.degrees(math.atan2(east_m, north_m)) % 360)

    def find_edges(self, start_m: Floats, end_m: Floats) -> list[int]:
        """Return the edges from the position `start_m` to `end_m`."""
        candidates = self._tree.query_ball_point(start_m, TOLERANCE_M)
        return [
            edge
            for edge in sorted(candidates)
            if self.lengths_m[edge] and math.dist(self.points_m[edge + 1], end_m) < TOLERANCE_M
        ]

    def add_reverse(self, edge: int) -> list[int]:
        """Return `edge` and, on a two-way road, its reverse."""
        return [edge, *self.find_edges(self.points_m[edge + 1], self.points_m[edge])]

    def list_edges(self, plan: RoutePlan) -> list[list[int]]:
        """Return the edges that each span of `plan` drives on."""
        result = []
        for segment, from_m, to_m in plan.spans:
            edges = np.arange(*(self.roads.point_starts[segment : segment + 2] - (0, 1)))
            overlaps_m = np.minimum(self.offsets_m[edges + 1], to_m) - np.maximum(
                self.offsets_m[edges], from_m
            )
            result.append(edges[overlaps_m > np.minimum(0.05, self.lengths_m[edges] / 4)].tolist())
        return [edges for edges in result if edges]

    def describe_tags(self, object_type: str, object_id: int) -> str:
        """Return the tags of a node ("n") or way ("w") that decide access."""
        tags = self.tags[object_type].get(object_id, {})
        return " ".join(
            f"{key}={value}" for key, value in sorted(tags.items()) if key.startswith(_DECIDING_KEYS)
        )
