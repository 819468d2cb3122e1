"""A* with landmarks and the triangle inequality (Goldberg and Harrelson's ALT), for routing a fleet."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from roadword.harness.routing.astar import POTENTIAL_COUNT, Graph, build_graph, compute_costs, find_path
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Route, Router

LANDMARK_COUNT = POTENTIAL_COUNT // 2  # each has one column of times from it and one of times to it
MAX_TICKS = 2**14 - 1  # the difference of two potentials must fit in int16


class LandmarkRouter(Router):
    """A goal-directed Router: it finds the same routes while visiting a small part of a large map."""

    def __init__(self, roads: RoadMap, cache_bytes: int, base_times_s: Floats | None = None) -> None:
        """Precompute landmark potentials for `base_times_s` (default: free flow).

        Searches are fastest when their travel times are slightly above `base_times_s`.
        """
        super().__init__(roads, cache_bytes)
        self._base_times_s = _as_read_only(roads.free_flow_s if base_times_s is None else base_times_s)
        graph = roads.build_turn_graph(roads.free_flow_s)
        order = reverse_cuthill_mckee(graph)  # improves memory locality
        turns = graph[order][:, order]
        forward = build_graph(turns.tocsr(), order, self.penalties_s)
        backward = build_graph(turns.T.tocsr(), order, self.penalties_s)
        potentials_s = np.array(list(self._iter_potentials_s(forward, backward)), np.float32)
        tick_s = float(np.abs(potentials_s).max(initial=1, where=np.isfinite(potentials_s))) / MAX_TICKS
        potentials = np.floor(potentials_s / tick_s).clip(-MAX_TICKS, MAX_TICKS).astype(np.int16)
        self._search_args = self._base_times_s, tick_s, np.ascontiguousarray(potentials.T), *forward

    def specialize_for(self, times_s: Floats) -> Router:
        return LandmarkRouter(self.roads, 0, times_s)

    def find_route(self, times_s: Floats, start: int, goal: int, known_route: Route | None = None) -> Route:
        route: Route = find_path(_as_read_only(times_s), *self._search_args, start, goal).tolist()
        return route

    def _iter_potentials_s(self, forward: Graph, backward: Graph) -> Iterator[Floats]:
        """Yield two potentials per landmark. None increases along a route by more than its base time."""
        base_times_s, component = self._base_times_s, self.roads.largest_component
        # A backward search pays for a route's first segment instead of its last.
        vertex_times_s = base_times_s[forward.vertex_of.argsort()]
        nearest_s = np.full(len(component), np.inf)
        for _ in range(LANDMARK_COUNT):
            landmark = component.item(nearest_s.argmax())  # farthest-point selection
            from_s = compute_costs(base_times_s, *forward, landmark)
            nearest_s = np.minimum(nearest_s, from_s[forward.vertex_of[component]])
            yield from_s
            yield vertex_times_s - compute_costs(base_times_s, *backward, landmark) - base_times_s[landmark]


def _as_read_only(times_s: Floats) -> Floats:
    """Return a read-only view of `times_s`, so that numba compiles one signature only."""
    times_s = times_s.view()
    times_s.setflags(write=False)
    return times_s
