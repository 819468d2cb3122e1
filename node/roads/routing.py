"""Shortest-path routing on the turn graph, with Dijkstra's algorithm.

A route is a list of segment indices from a vehicle's current segment to its destination. Its cost excludes
the first segment, which all routes have in common.
"""

import math
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from roadword.node.roads.network import Floats, Indices, RoadMap

type Route = list[int]

MAX_TIE_BREAK_S, TIE_BREAK_LEVELS = 1e-6, 1_000_003  # the level count is prime
MAX_DISTANCE_S = 7200.0  # assigned to segments that are further away or unreachable


def compute_cost_s(route: Route, times_s: Floats) -> float:
    """Return the sum of `times_s` over `route`, excluding its first segment."""
    return math.fsum(map(times_s.item, route[1:]))


def trace_route(predecessors: Indices, start: int, goal: int) -> Route:
    """Return the route from `start` to `goal` in the tree `predecessors`, or [] if `goal` is unreachable."""
    route = [goal]
    while goal != start:
        goal = predecessors.item(goal)
        if goal < 0:
            return []
        route.append(goal)
    return route[::-1]


def compute_tie_breaks_s(roads: RoadMap) -> Floats:
    """Return a tiny penalty for each segment, which makes a route independent of the search algorithm."""
    tie_breaks_s = (roads.ids % TIE_BREAK_LEVELS).astype(np.float64)
    tie_breaks_s *= MAX_TIE_BREAK_S / TIE_BREAK_LEVELS
    return tie_breaks_s


class Router:
    """Route search on a map's main roads, as a simulation needs it; `VehicleRouter` adds the access rules.

    Results do not depend on earlier calls, so nodes may share a router.

    A subclass that adds `penalties_s` to each segment's travel time finds the same routes. A penalty is
    infinite on a segment closed to the vehicle, and otherwise a tie-break below `MAX_TIE_BREAK_S`.
    """

    def __init__(
        self, roads: RoadMap, cache_bytes: int = 1 << 20, *, height_m: float = 0, weight_t: float = 0
    ) -> None:
        """Route on `roads`, avoiding segments whose limits are below `height_m` or `weight_t`.

        `cache_bytes` bounds the cache of `distances_s`.
        """
        self.roads, self._height_m, self._weight_t = roads, height_m, weight_t
        self.distances_s = lru_cache(max(2, cache_bytes // (4 * len(roads))))(self._compute_distances_s)

    @cached_property
    def penalties_s(self) -> Floats:
        """Per segment, the cost that is added to its travel time."""
        is_closed = (self.roads.max_height_m < self._height_m) | (self.roads.max_weight_t < self._weight_t)
        return np.where(is_closed, math.inf, compute_tie_breaks_s(self.roads))

    @cached_property
    def _graph(self) -> csr_array[np.float64, tuple[int, int]]:
        return self.roads.build_turn_graph(self.roads.free_flow_s)

    def compute_tree(self, times_s: Floats, start: int, limit_s: float = math.inf) -> tuple[Floats, Indices]:
        """Return each segment's minimum cost from `start` under `times_s`, and its predecessor.

        Costs above `limit_s` are infinite.
        """
        (times_s + self.penalties_s).take(self.roads.turns, out=self._graph.data, mode="clip")
        costs_s, parents = dijkstra(self._graph, indices=[start], return_predecessors=True, limit=limit_s)
        return costs_s[0], parents[0]

    def find_route(self, times_s: Floats, start: int, goal: int, known_route: Route | None = None) -> Route:
        """Return the fastest route from `start` to `goal` under `times_s`, or [] if there is none.

        The cost of a `known_route` between the two bounds the search.
        """
        limit_s = math.inf
        if known_route:
            limit_s = compute_cost_s(known_route, times_s) + 2 * MAX_TIE_BREAK_S * len(known_route)
        return trace_route(self.compute_tree(times_s, start, limit_s)[1], start, goal)

    def specialize_for(self, times_s: Floats) -> Router:
        """Return a router with the same results that may be faster for repeated queries with `times_s`."""
        return self

    def _compute_distances_s(self, start: int) -> NDArray[np.float32]:
        """Return the free-flow seconds from the end of `start` to the beginning of every segment."""
        distances_s = self._compute_free_flow_costs_s(start, MAX_DISTANCE_S)
        distances_s -= self.roads.free_flow_s
        distances_s -= self._get_tie_breaks_s()
        return distances_s.clip(0, MAX_DISTANCE_S, out=distances_s).astype(np.float32)

    def _compute_free_flow_costs_s(self, start: int, limit_s: float) -> Floats:
        return self.compute_tree(self.roads.free_flow_s, start, limit_s)[0]

    def _get_tie_breaks_s(self) -> Floats:
        return self.penalties_s.clip(0, MAX_TIE_BREAK_S)
