"""How far congestion probably extends along its road, beyond the reported segment."""

import math
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.parameters import CongestionExtentParameters


class CongestionExtents:
    """Keeps the map's arrays and not the map, so that an unused map can be freed."""

    def __init__(self, roads: RoadMap, parameters: CongestionExtentParameters) -> None:
        self._parameters = parameters
        self._points, self._point_starts = roads.points, roads.point_starts
        self._east_scale = math.cos(math.radians(roads.origin[1]))
        self._length_m, self._free_flow_s, self._road_type = (
            roads.length_m,
            roads.free_flow_s,
            roads.road_type,
        )
        self._successors = (roads.turn_starts, roads.turns)
        turns = (np.ones(len(roads.turns), np.bool_), roads.turns, roads.turn_starts)
        transposed = csr_array(turns, (len(roads),) * 2).tocsc()
        self._predecessors = (transposed.indptr, transposed.indices)
        self.get_edges = lru_cache(2048)(self._search_edges)
        self.get_adjacent = lru_cache(512)(self._find_adjacent)

    def _find_adjacent(self, segment: int) -> list[tuple[int, float]]:
        """Return the segments that continue the road at either end of `segment`, each with its share."""
        split = self._compute_split(segment, True) + self._compute_split(segment, False)
        return [(other, share) for other, share in split if share > self._parameters.minor_road_weight]

    def _search_edges(self, segment: int) -> list[tuple[int, int, float, float]]:
        """Return (source, target, propagation probability, target's free-flow time), breadth first."""
        parameters, visited = self._parameters, {segment}
        edges: list[tuple[int, int, float, float]] = []
        for is_downstream in True, False:
            base = parameters.downstream_probability if is_downstream else parameters.upstream_probability
            frontier = [(segment, 1.0, self._length_m.item(segment))]
            for source, probability, distance_m in frontier:
                for target, fraction in self._compute_split(source, is_downstream):
                    step = base * fraction * max(1 - (distance_m / parameters.max_length_m) ** 2, 0.0)
                    if probability * step >= parameters.min_probability and target not in visited:
                        visited.add(target)
                        edges.append((source, target, step, self._free_flow_s.item(target)))
                        frontier.append(
                            (target, probability * step, distance_m + self._length_m.item(target))
                        )
        return edges

    def _compute_split(self, segment: int, is_downstream: bool) -> list[tuple[int, float]]:
        """Return how congestion divides among the segments at one end of `segment`."""
        starts, adjacent = self._successors if is_downstream else self._predecessors
        parameters, weights = self._parameters, {}
        for other in adjacent[starts[segment] : starts[segment + 1]].tolist():
            first, second = (segment, other) if is_downstream else (other, segment)
            entry_point, exit_point = self._point_starts[second], self._point_starts[first + 1] - 2
            cosine = math.cos(self._compute_heading(entry_point) - self._compute_heading(exit_point))
            weight = (
                parameters.minor_road_weight if self._road_type[other] > self._road_type[segment] else 1.0
            )
            weights[other] = weight * (
                1.0 if cosine > parameters.min_straight_cosine else parameters.turn_weight
            )
        total = max(sum(weights.values()), parameters.minor_road_weight)
        return [(other, weight / total) for other, weight in weights.items()]

    def _compute_heading(self, point: int) -> float:
        (lon, lat), (next_lon, next_lat) = self._points[point : point + 2].tolist()
        return math.atan2(next_lat - lat, (next_lon - lon) * self._east_scale)


@cache_per_map
def _get_cache(roads: RoadMap) -> dict[CongestionExtentParameters, CongestionExtents]:
    return {}


def get_congestion_extents(roads: RoadMap, parameters: CongestionExtentParameters) -> CongestionExtents:
    """Return the instance that all nodes with `roads` and `parameters` share."""
    cache = _get_cache(roads)
    if parameters not in cache:
        cache.clear()
        cache[parameters] = CongestionExtents(roads, parameters)
    return cache[parameters]
