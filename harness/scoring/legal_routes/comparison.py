"""Compares Roadword's routes with what Valhalla allows, and names the cause of each difference."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from roadword.harness.scoring.legal_routes.edge_index import TOLERANCE_M, EdgeIndex
from roadword.harness.scoring.legal_routes.reference import ReferenceRouter
from roadword.node.roads.access import Access, compute_access, select_clauses
from roadword.node.roads.build.importers.access_tags import parse_node_rule
from roadword.node.roads.network import Floats
from roadword.node.roads.vehicle_router import RoadPoint, RoutePlan, VehicleRouter

MAX_EXCESS_M = 3.0  # of a path that is the same as another
WINDOW_SIZE, CONTEXT_SIZE = 16, 4  # in spans: of one query, and of a sequence that needs confirming once
UNEXPLAINED = "unexplained"


class Difference(NamedTuple):
    cause: str
    lon: float
    lat: float


class Comparison:
    """Compares one vehicle's routes on one map."""

    def __init__(self, index: EdgeIndex, router: VehicleRouter, reference: ReferenceRouter) -> None:
        self._index, self._router, self._reference = index, router, reference
        self._confirmed: set[tuple[int, ...]] = set()

    def plan_trip(self, start: int, goal: int) -> RoutePlan | None:
        """Return Roadword's route between the middles of two edges, in any direction that is legal."""
        starts, goals = (self._list_open_points(edge) for edge in (start, goal))
        times_s = self._index.roads.free_flow_s
        plans = [
            plan for point in starts if goals and (plan := self._router.plan_route(times_s, point, goals))
        ]
        return min(plans, key=lambda plan: plan.duration_s, default=None)

    def find_reference_path(self, start: int, goal: int) -> Floats | None:
        """Return Valhalla's path between the middles of two edges, in any direction."""
        probes = (self._index.get_probe(edge)._replace(heading_deg=None) for edge in (start, goal))
        return self._reference.find_path(self._router.vehicle, *probes)

    def iter_violations(self, plan: RoutePlan) -> Iterator[Difference]:
        """Yield each part of `plan` that Valhalla does not allow."""
        spans = self._index.list_edges(plan)
        edges = [edge for span in spans for edge in span]
        starts = np.cumsum([0, *map(len, spans)]).tolist()
        probes = [
            start + int(self._index.lengths_m[span].argmax())
            for start, span in zip(starts, spans, strict=False)
        ]
        probes = sorted({0, *probes, len(edges) - 1})
        keys = [
            tuple(edges[probe] for probe in probes[first : first + CONTEXT_SIZE])
            for first in range(len(probes) - 1)
        ]
        for first, key in enumerate(keys):
            if key not in self._confirmed:
                if violations := list(self._check_window(edges, probes[first : first + WINDOW_SIZE])):
                    yield from violations
                else:
                    self._confirmed.update(keys[first : first + WINDOW_SIZE - CONTEXT_SIZE + 1])

    def explain_reference_path(self, start: int, goal: int, path: Floats) -> Difference:
        """Return why Roadword does not allow Valhalla's `path` between the edges `start` and `goal`."""
        index, vehicle = self._index, self._router.vehicle
        for edge in start, goal:
            if not self._list_open_points(edge):
                return self._describe_edge(
                    edge, f"starts or ends on {index.describe_tags('w', index.way_ids[edge])}"
                )
        path = path[np.append(True, np.diff(path, axis=0).any(axis=1))]
        points_m, edges = index.roads.project(path), []
        for first in range(1, len(path) - 2):
            if not (candidates := index.find_edges(points_m[first], points_m[first + 1])):
                lon, lat = path[first : first + 2].mean(axis=0).tolist()
                way = min(self._reference.find_ways(vehicle, lon, lat), default=0)
                return Difference(f"uses {index.describe_tags('w', way)}", lon, lat)
            edges.append(edge := min(candidates, key=self._get_access))
            if self._get_access(edge) == Access.CLOSED:
                return self._describe_edge(edge, f"uses {index.describe_tags('w', index.way_ids[edge])}")
        nodes = [(edge, index.node_ids.item(edge + end)) for edge in edges for end in (0, 1)]
        for level in Access.CLOSED, Access.PRIVATE:
            for edge, node in nodes:
                clauses = select_clauses(parse_node_rule(index.tags["n"].get(node, {})), vehicle)
                if compute_access(clauses, lambda _: None)[1] == level:
                    return self._describe_edge(edge, f"passes {index.describe_tags('n', node)}")
        for edge in edges:
            if self._get_access(edge) == Access.PRIVATE:
                return self._describe_edge(edge, "uses a private road between public roads")
        for first, second in pairwise(edges):
            points = index.get_road_point(first), index.get_road_point(second)
            if not self._router.plan_route(index.roads.free_flow_s, points[0], points[1:]):
                is_u_turn = index.node_ids[first] == index.node_ids[second + 1]
                return self._describe_edge(
                    first, "makes a U-turn at a junction" if is_u_turn else "makes a restricted turn"
                )
        for edge, point_m in (start, points_m[0]), (goal, points_m[-1]):
            if math.dist(point_m, index.points_m[edge : edge + 2].mean(axis=0)) > TOLERANCE_M / 2:
                return self._describe_edge(edge, "starts or ends on another road within 1 m")
        return self._describe_edge(start, UNEXPLAINED)

    def _check_window(self, edges: list[int], probes: list[int]) -> Iterator[Difference]:
        """Compare `edges`, between the first and the last index in `probes`, with Valhalla's shortest path.

        A longer path shows that Valhalla forbids the edges. A shorter one shows nothing, so they are split.
        """
        index, window = self._index, edges[probes[0] : probes[-1] + 1]
        ends = index.get_probe(window[0]), index.get_probe(window[-1])
        excess_m = math.inf
        if (path := self._reference.find_path(self._router.vehicle, *ends)) is not None:
            path_m, lengths_m = index.roads.project(path), index.lengths_m[window]
            excess_m = (
                np.hypot(*np.diff(path_m, axis=0).T).sum() - lengths_m.sum() + lengths_m[[0, -1]].mean()
            )
            distances_m, _ = KDTree(path_m).query(index.points_m[window[1:]])
            if abs(excess_m) < MAX_EXCESS_M and np.max(distances_m) < TOLERANCE_M:
                return
        violations = []
        if len(probes) == 2 and len(window) > 2:
            probes = list(range(probes[0], probes[1] + 1))
        if len(probes) > 2:
            middle = len(probes) // 2
            violations = [
                *self._check_window(edges, probes[: middle + 1]),
                *self._check_window(edges, probes[middle:]),
            ]
        if not violations and (excess_m > MAX_EXCESS_M or len(window) == 2):
            violations = [self._explain_violation(window)]
        yield from violations

    def _explain_violation(self, window: list[int]) -> Difference:
        index = self._index
        for edge in window:
            lon, lat, _ = index.get_probe(edge)
            if index.way_ids[edge] not in self._reference.find_ways(self._router.vehicle, lon, lat):
                return self._describe_edge(edge, f"uses {index.describe_tags('w', index.way_ids[edge])}")
        for first, second in pairwise(window):
            if index.node_ids[first] == index.node_ids[second + 1]:
                return self._describe_edge(first, "makes a U-turn")
        ways = dict.fromkeys(index.way_ids[window].tolist())
        return self._describe_edge(window[0], f"{UNEXPLAINED} on ways {', '.join(map(str, ways))}")

    def _list_open_points(self, edge: int) -> list[RoadPoint]:
        edges = [other for other in self._index.add_reverse(edge) if self._get_access(other) < Access.CLOSED]
        return list(map(self._index.get_road_point, edges))

    def _get_access(self, edge: int) -> Access:
        return self._router.get_access(self._index.get_road_point(edge))

    def _describe_edge(self, edge: int, cause: str) -> Difference:
        return Difference(cause, *self._index.get_probe(edge)[:2])
