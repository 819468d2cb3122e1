"""Legal routes for one vehicle, between points anywhere on a segment, at a given time."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.access import Access, Vehicle, compute_access, create_vehicle
from roadword.node.roads.network import Floats, Indices, RoadMap
from roadword.node.roads.routing import Route, Router, compute_tie_breaks_s, trace_route
from roadword.node.roads.schedules import Schedules
from roadword.node.roads.search_graph import PENALTIES_S, Levels, SearchGraph

_CLOSURE_PENALTIES_S = np.where(np.isfinite(PENALTIES_S), 0.0, math.inf)


class RoadPoint(NamedTuple):
    """`offset_m` metres along the segment with index `segment`; by default, its end."""

    segment: int
    offset_m: float = math.inf


class Span(NamedTuple):
    """The driven part of a segment. Offsets are in the metres of `RoadMap.length_m`."""

    segment: int
    from_m: float
    to_m: float


class RoutePlan(NamedTuple):
    """Each span starts where the previous one ends, which at a minor road is within a segment."""

    spans: list[Span]
    duration_s: float
    is_time_dependent: bool  # whether the route is restricted at some other time

    @property
    def segments(self) -> Route:
        return [span.segment for span in self.spans]

    @property
    def distance_m(self) -> float:
        return math.fsum(span.to_m - span.from_m for span in self.spans)


def create_router(roads: RoadMap, profile: str = "car", **dimensions: float | None) -> VehicleRouter:
    """Return a router on `roads` for `profile`. `dimensions`, such as `height_m`, replace its defaults.

    Raises RoadwordError if the map's source lacks the tags that this vehicle must obey.
    """
    vehicle = create_vehicle(profile, **dimensions)
    check_map_tags(roads, vehicle, {name for name, size in dimensions.items() if size})
    return VehicleRouter(roads, vehicle)


def check_map_tags(roads: RoadMap, vehicle: Vehicle, stated_dimensions: set[str]) -> None:
    """Reject a limit that `roads` cannot honour: one in `stated_dimensions`, or that of a truck or bus."""
    is_large = vehicle.profile in ("truck", "bus")
    needs = {"hgv": "profile = truck"} if vehicle.profile == "truck" else {}
    for tag, dimension in ("maxheight", "height_m"), ("maxweight", "weight_t"):
        if (size := getattr(vehicle, dimension)) and (is_large or dimension in stated_dimensions):
            needs[tag] = f"{dimension} = {size:g}"
    if missing := [tag for tag in needs if tag in roads.missing_tags]:
        raise RoadwordError(
            f"the map has no {' or '.join(missing)} data, so routes for this {vehicle.profile} cannot obey "
            f"{' and '.join(needs[tag] for tag in missing)}; build the map from an OpenStreetMap file"
        )


class VehicleRouter(Router):
    """Routes that obey every rule of the map for `vehicle`.

    `utc_s` is the Unix time of departure. If it is None, every time-conditional ban applies.
    """

    def __init__(self, roads: RoadMap, vehicle: Vehicle, cache_bytes: int = 1 << 20) -> None:
        super().__init__(roads, cache_bytes, height_m=vehicle.height_m, weight_t=vehicle.weight_t)
        self.vehicle = vehicle
        self._parts = graph = SearchGraph(roads, vehicle)
        self._timed_rules = set(np.flatnonzero(graph.best_access != graph.worst_access).tolist())
        expressions = {clause.hours for rule in self._timed_rules for clause in graph.rules[rule]} - {""}
        self._schedules = Schedules(expressions, graph.locale) if graph.locale and expressions else None

    @property
    def is_time_dependent(self) -> bool:
        """Whether any road or turn is restricted for this vehicle at some times only."""
        return bool(self._timed_rules)

    def get_access(self, point: RoadPoint, utc_s: float | None = None) -> Access:
        """Return how the vehicle may use the road at `point`."""
        return self._get_rule_access(self._parts.rule.item(self._find_part(point)), utc_s)

    def plan_route(
        self,
        times_s: Floats,
        start: RoadPoint,
        goals: Sequence[RoadPoint],
        utc_s: float | None = None,
        *,
        driven: Sequence[int] = (),
        limit_s: float = math.inf,
    ) -> RoutePlan | None:
        """Return the fastest legal route under `times_s` from `start` to any of `goals`, or None.

        A ban is obeyed if it holds at departure or when the route reaches it. `driven` lists the segments
        just before `start`, for restrictions that go via a way. `limit_s`, an estimate of the route's
        maximum cost, only makes the search faster.
        """
        access, source = self._get_access_levels(utc_s), self._find_source(start, driven)
        if limit_s < math.inf and any(self.get_access(goal, utc_s) for goal in goals):
            limit_s = math.inf  # the penalty for entering exceeds it
        while True:
            result = self._find_path(times_s, access, source, start, goals, limit_s)
            if not result:
                if limit_s == math.inf:
                    return None
                limit_s = math.inf
                continue
            path, goal = result
            pieces = self._trim_path(path, start, goal)
            durations_s = [(end - begin) * times_s.item(segment) for segment, begin, end in pieces]
            is_time_dependent, is_legal = False, True
            for rule, elapsed_s in self._find_timed_rules(path, durations_s):
                level = self._get_rule_access(rule, None if utc_s is None else utc_s + elapsed_s)
                is_time_dependent = True
                if level > access[rule]:
                    access[rule], is_legal = level, False
            if is_legal:
                return RoutePlan(self._merge_pieces(path, pieces), math.fsum(durations_s), is_time_dependent)

    def find_route(self, times_s: Floats, start: int, goal: int, known_route: Route | None = None) -> Route:
        """Return the segments of `plan_route` from the beginning of `start` to the end of `goal`."""
        limit_s = self.compute_limit_s(times_s, known_route)
        plan = self.plan_route(times_s, RoadPoint(start, 0), [RoadPoint(goal)], limit_s=limit_s)
        return plan.segments if plan else []

    def compute_limit_s(self, times_s: Floats, known_route: Route | None) -> float:
        """Return the `limit_s` for a search whose start and goal `known_route` connects."""
        return math.fsum(map(times_s.item, known_route)) + 1 if known_route else math.inf

    def compute_costs_s(self, times_s: Floats, start: RoadPoint, utc_s: float | None = None) -> Floats:
        """Return the cost from `start` to the end of each segment, or infinity if it cannot be reached.

        A cost is a travel time plus a large penalty for each entry into a restricted area.
        """
        return self._compute_end_costs_s(
            times_s, start, self._get_access_levels(utc_s), PENALTIES_S, math.inf
        )

    def _compute_free_flow_costs_s(self, start: int, limit_s: float) -> Floats:
        access, times_s = self._parts.best_access, self.roads.free_flow_s
        return self._compute_end_costs_s(times_s, RoadPoint(start), access, _CLOSURE_PENALTIES_S, limit_s)

    def _get_tie_breaks_s(self) -> Floats:
        return compute_tie_breaks_s(self.roads)

    def _compute_end_costs_s(
        self, times_s: Floats, start: RoadPoint, access: Levels, penalties_s: Floats, limit_s: float
    ) -> Floats:
        graph = self._parts
        weights_s = graph.compute_weights_s(self._compute_vertex_times_s(times_s), access, penalties_s)
        costs_s, _ = self._search(weights_s, self._find_part(start), limit_s)
        del weights_s
        for part, copies in graph.copies.items():
            costs_s[part] = costs_s[[part, *copies]].min()
        segments = graph.segment[: graph.part_count]
        last_parts = np.flatnonzero(np.append(segments[1:] != segments[:-1], True))
        return costs_s[last_parts]

    def _compute_vertex_times_s(self, times_s: Floats) -> Floats:
        segment_times_s = compute_tie_breaks_s(self.roads)
        segment_times_s += times_s
        vertex_times_s = segment_times_s[self._parts.segment]
        vertex_times_s *= self._parts.share
        return vertex_times_s

    def _search(self, weights_s: Floats, source: int, limit_s: float) -> tuple[Floats, Indices]:
        graph = self._parts
        matrix = csr_array((weights_s, graph.turns, graph.turn_starts), shape=(len(graph.segment),) * 2)
        costs_s, parents = dijkstra(matrix, indices=[source], return_predecessors=True, limit=limit_s)
        return costs_s[0], parents[0]

    def _find_path(
        self,
        times_s: Floats,
        access: Levels,
        source: int,
        start: RoadPoint,
        goals: Sequence[RoadPoint],
        limit_s: float,
    ) -> tuple[list[int], RoadPoint] | None:
        """Return the vertices of the cheapest legal path from `source` to one of `goals`, and that goal."""
        graph = self._parts
        weights_s = graph.compute_weights_s(self._compute_vertex_times_s(times_s), access, PENALTIES_S)
        costs_s, parents = self._search(weights_s, source, limit_s)
        candidates: list[tuple[float, int, list[int], RoadPoint]] = []
        for goal in goals:
            part, fraction = self._find_part(goal), self._get_fraction(goal)
            surplus_s = (graph.end_fraction.item(part) - fraction) * times_s.item(goal.segment)
            for vertex in part, *graph.copies.get(part, ()):
                if vertex != source or fraction >= self._get_fraction(start):
                    candidates.append((costs_s.item(vertex) - surplus_s, vertex, [], goal))
                    continue
                # The goal is behind the vehicle, so the path is a cycle.
                for turn in np.flatnonzero(graph.turns == source).tolist():
                    last = int(graph.turn_starts.searchsorted(np.int32(turn), "right")) - 1
                    candidates.append(
                        (costs_s.item(last) + weights_s.item(turn) - surplus_s, last, [source], goal)
                    )
        for cost_s, vertex, suffix, goal in sorted(candidates):
            if cost_s < math.inf:
                path = trace_route(parents, source, vertex)
                if not self._is_trespassing(
                    path + suffix, np.append(costs_s[path], [cost_s] * len(suffix)), access
                ):
                    return path + suffix, goal
        return None

    def _is_trespassing(self, path: list[int], costs_s: Floats, access: Levels) -> bool:
        """Return whether `path` uses a private road or gate to get from one public road to another."""
        graph = self._parts

        def is_public(vertices: list[int], endpoint: int) -> bool:
            is_main = graph.segment[endpoint] < self.roads.main_count
            return bool(
                (is_main and access[graph.rule[endpoint]] == Access.OPEN) or graph.is_core[vertices].any()
            )

        entries = np.flatnonzero(np.diff(costs_s) > PENALTIES_S[Access.PRIVATE] / 2) + 1
        return any(
            is_public(path[:entry], path[0]) and is_public(path[entry:], path[-1]) for entry in entries
        )

    def _trim_path(
        self, path: list[int], start: RoadPoint, goal: RoadPoint
    ) -> list[tuple[int, float, float]]:
        """Return the segment of each vertex in `path`, and the fractions between which it is driven."""
        graph = self._parts
        pieces = [(graph.segment.item(vertex), *graph.get_fractions(vertex)) for vertex in path]
        pieces[0] = start.segment, min(self._get_fraction(start), pieces[0][2]), pieces[0][2]
        pieces[-1] = goal.segment, pieces[-1][1], max(self._get_fraction(goal), pieces[-1][1])
        return pieces

    def _merge_pieces(self, path: list[int], pieces: list[tuple[int, float, float]]) -> list[Span]:
        spans: list[Span] = []
        previous_part = -2
        for part, (segment, begin, end) in zip(map(self._parts.get_part, path), pieces, strict=True):
            length_m = self.roads.length_m.item(segment)
            is_continuation = part == previous_part + 1 and spans[-1].segment == segment
            spans.append(
                Span(segment, spans.pop().from_m if is_continuation else begin * length_m, end * length_m)
            )
            previous_part = part
        return spans

    def _find_timed_rules(self, path: list[int], durations_s: list[float]) -> list[tuple[int, float]]:
        """Return each time-conditional rule on `path`, with the seconds after which it is reached or left."""
        if not self._timed_rules:
            return []
        graph, uses, elapsed_s = self._parts, [], durations_s[0]
        for (source, target), duration_s in zip(pairwise(path), durations_s[1:], strict=True):
            road_rule = graph.rule.item(target)
            uses += [(rule, elapsed_s) for rule in (road_rule, *graph.find_turn_rules(source, target))]
            uses.append((road_rule, elapsed_s := elapsed_s + duration_s))
        return [use for use in uses if use[0] in self._timed_rules]

    def _get_access_levels(self, utc_s: float | None) -> Levels:
        levels: Levels = self._parts.worst_access.copy()
        for rule in self._timed_rules:
            levels[rule] = self._get_rule_access(rule, utc_s)
        return levels

    def _get_rule_access(self, rule: int, utc_s: float | None) -> Access:
        if utc_s is None or not self._schedules or rule not in self._timed_rules:
            return Access(self._parts.worst_access.item(rule))
        return compute_access(self._parts.rules[rule], partial(self._schedules.is_in_effect, utc_s=utc_s))[1]

    def _find_source(self, start: RoadPoint, driven: Sequence[int]) -> int:
        graph = self._parts
        if (part := self._find_part(start)) not in graph.copies:
            return part
        bounds = [(graph.find_part(segment, 0), graph.find_part(segment, 1)) for segment in driven]
        bounds.append((graph.find_part(start.segment, 0), part))
        return graph.find_vertex(tuple(index for first, last in bounds for index in range(first, last + 1)))

    def _find_part(self, point: RoadPoint) -> int:
        return self._parts.find_part(point.segment, self._get_fraction(point))

    def _get_fraction(self, point: RoadPoint) -> float:
        return min(max(point.offset_m / self.roads.length_m.item(point.segment), 0.0), 1.0)
