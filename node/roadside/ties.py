"""Maps sensors to the directed segments that they measure. It has no I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from roadword.node.advisor.history import SensorLocation
from roadword.node.roads.matching.geometry import MAX_MATCH_DISTANCE_M, Geometry, project_point
from roadword.node.roads.network import RoadMap
from roadword.node.roads.streets import get_streets
from roadword.node.roadside.readings import find_segment_by_name, format_sensor_name

MIN_LINK_LENGTH_M = 50.0  # a shorter link only specifies the direction of a point sensor
AMBIGUITY_MARGIN_M = 5.0
OFF_ROAD_COST = 3.0  # in metres of route, for each metre between an endpoint and its road
MAX_EXTRA_COST_M = 25.0  # endpoints within this cost of the best are alternatives
MAX_EXTRA_LENGTH_M = 60.0  # routes within this length of the shortest are alternatives
MIN_OVERLAP = 0.5  # the length-weighted Jaccard index at which two routes are the same road
MAX_DETOUR_RATIO = 2.0  # of a link's route to its straight-line length


class SensorMapping(NamedTuple):
    segments: tuple[int, ...]  # indices, in driving order
    method: Literal["name", "override", "position"]
    free_flow_s: float | None  # over the measured path; None for a point sensor


class Unmatched(NamedTuple):
    reason: str
    candidates: tuple[int, ...] = ()


class _Projection(NamedTuple):
    distance_m: float
    fraction: float  # of the segment's length


class Ties:
    """`overrides` has hexadecimal segment ids by sensor; an empty sequence excludes the sensor."""

    def __init__(self, roads: RoadMap, overrides: Mapping[str, Sequence[str]] | None = None) -> None:
        self.roads = roads
        self.tied: dict[str, SensorMapping] = {}
        self.unmatched: dict[str, Unmatched] = {}
        self._overrides = overrides or {}
        self._geometry = Geometry(roads)  # not shared with the node, which runs on another thread
        self._cache: dict[tuple[str, SensorLocation | None], SensorMapping | Unmatched] = {}

    def update(self, sensors: Iterable[str], places: Mapping[str, SensorLocation]) -> None:
        """Map the new and moved `sensors`, whose locations are in `places`, and replace `tied` and
        `unmatched`.
        """
        keys = [(sensor, places.get(sensor)) for sensor in sensors]
        self._cache = {key: self._cache.get(key) or self._map_sensor(*key) for key in keys}
        results = {sensor: mapping for (sensor, _), mapping in self._cache.items()}
        unknown = Unmatched("it has an override, but the site has no such sensor")
        self.tied = {s: m for s, m in results.items() if isinstance(m, SensorMapping) and m.segments}
        failures = {sensor: result for sensor, result in results.items() if isinstance(result, Unmatched)}
        self.unmatched = dict.fromkeys(sorted(self._overrides.keys() - results.keys()), unknown) | failures

    def find_street_names(self) -> dict[str, str]:
        """Return the map's street name by sensor, such as "Oak St" or "Oak St to Elm St".

        An unmatched sensor has one if all of its candidates agree, as the two directions of a road do.
        """
        names = {sensor: self._format_street(mapping.segments) for sensor, mapping in self.tied.items()}
        for sensor, failure in self.unmatched.items():
            if len(candidates := {self._format_street((segment,)) for segment in failure.candidates}) == 1:
                names[sensor] = candidates.pop()
        return {sensor: name for sensor, name in names.items() if name}

    def _format_street(self, segments: tuple[int, ...]) -> str:
        streets, starts = get_streets(self.roads), self.roads.point_starts
        points = np.concatenate([np.arange(starts[s], starts[s + 1] - 1) for s in segments])
        indices = [index for index, _ in groupby(streets.find_indices(points).tolist())]
        names = [name for street in map(streets.get_street, indices) if (name := street.name or street.ref)]
        return " to ".join(dict.fromkeys(names[:1] + names[-1:]))

    def to_json(self) -> dict[str, Any]:
        """Return the mappings and the unmatched sensors, as `/api/ties` serves them."""

        def format_ids(segments: tuple[int, ...]) -> list[str]:
            return [format_sensor_name(self.roads.ids.item(segment)) for segment in segments]

        def get_polyline(segments: tuple[int, ...]) -> Any:
            return np.vstack([self.roads.get_shape(segment) for segment in segments]).round(6).tolist()

        return {
            "tied": [
                {"sensor": sensor, "by": method, "segments": format_ids(path), "line": get_polyline(path)}
                for sensor, (path, method, _) in self.tied.items()
            ],
            "unmatched": [
                {"sensor": sensor, "reason": failure.reason, "candidates": format_ids(failure.candidates)}
                for sensor, failure in self.unmatched.items()
            ],
        }

    def _map_sensor(self, sensor: str, location: SensorLocation | None) -> SensorMapping | Unmatched:
        roads = self.roads
        if sensor in self._overrides:
            results = {name: find_segment_by_name(roads, name) for name in self._overrides[sensor]}
            if missing := [name for name, segment in results.items() if segment is None]:
                return Unmatched(f"its override names segment {missing[0]}, which is not on the map")
            segments = [segment for segment in results.values() if segment is not None]
            return SensorMapping(tuple(segments), "override", float(roads.free_flow_s[segments].sum()))
        if (segment := find_segment_by_name(roads, sensor)) is not None:
            return SensorMapping((segment,), "name", roads.free_flow_s.item(segment))
        if not location:
            return Unmatched("it has no position")
        start = self._geometry.project_position(location.lat, location.lon)
        end = self._geometry.project_position(*location.end)
        starts, ends = self._project_onto_roads(start), self._project_onto_roads(end)
        if not (starts and ends):
            return Unmatched(
                f"no road is within {MAX_MATCH_DISTANCE_M:g} m of {'its end' if starts else 'it'}"
            )
        if start != end:
            return self._map_link(starts, ends, abs(end - start))
        nearest_m = min(p.distance_m for p in starts.values())
        nearest = tuple(sorted(s for s, p in starts.items() if p.distance_m < nearest_m + AMBIGUITY_MARGIN_M))
        if len(nearest) > 1:
            return Unmatched("its direction is unknown", nearest)
        return SensorMapping(nearest, "position", None)

    def _project_onto_roads(self, point: complex) -> dict[int, _Projection]:
        geometry, projections = self._geometry, dict[int, _Projection]()
        for edge in map(geometry.pieces.__getitem__, geometry.find_nearby(point)):
            along_m, distance_m = project_point(edge, point)
            if distance_m < projections.get(edge.segment, (MAX_MATCH_DISTANCE_M,))[0]:
                fraction = (edge.offset_m + along_m) / geometry.get_length_m(edge.segment)
                projections[edge.segment] = _Projection(distance_m, fraction)
        return projections

    @cached_property
    def _graph(self) -> Any:
        return self.roads.build_turn_graph(self.roads.length_m)

    @cached_property
    def _reverse_graph(self) -> Any:
        return self._graph.T.tocsr()

    def _map_link(
        self, starts: dict[int, _Projection], ends: dict[int, _Projection], straight_m: float
    ) -> SensorMapping | Unmatched:
        """Return the shortest legal route from `starts` to `ends`, if it is unambiguous."""
        length_m, longest_m = self.roads.length_m, MAX_DETOUR_RATIO * straight_m
        limit_m = longest_m + length_m[list(ends)].max()
        forward_m, predecessors = dijkstra(
            self._graph, indices=list(starts), limit=limit_m, return_predecessors=True
        )
        candidates = []
        for row, (first, start) in enumerate(starts.items()):
            for last, end in ends.items():
                route_m = forward_m[row, last] + (1 - start.fraction) * length_m[first]
                route_m -= (1 - end.fraction) * length_m[last]
                if straight_m / MAX_DETOUR_RATIO <= route_m <= longest_m:
                    cost_m = route_m + OFF_ROAD_COST * (start.distance_m + end.distance_m)
                    candidates.append((cost_m, row, first, last))
        if not candidates:
            return Unmatched("no road leads directly from its start to its end", tuple(sorted(starts)))
        candidates.sort()
        best_cost_m, row, first, last = candidates[0]
        best = self._create_mapping(_trace_path(predecessors[row], last)[::-1], starts[first], ends[last])
        for cost_m, row, first, last in candidates:
            if cost_m >= best_cost_m + MAX_EXTRA_COST_M:
                break
            for route in self._find_alternative_routes(forward_m[row], predecessors[row], last):
                alternative = self._create_mapping(route, starts[first], ends[last]).segments
                union = list(dict.fromkeys(best.segments + alternative))
                common = list(set(best.segments) & set(alternative))
                if length_m[common].sum() < MIN_OVERLAP * length_m[union].sum():  # for example, two decks
                    return Unmatched("two roads fit it", tuple(union))
        return best if straight_m >= MIN_LINK_LENGTH_M else best._replace(free_flow_s=None)

    def _find_alternative_routes(self, forward_m: Any, predecessors: Any, last: int) -> Iterator[list[int]]:
        """Yield the routes to `last` that exceed the shortest by less than MAX_EXTRA_LENGTH_M."""
        limit_m = forward_m[last] + MAX_EXTRA_LENGTH_M
        (backward_m,), (successors,) = dijkstra(
            self._reverse_graph, indices=[last], limit=limit_m, return_predecessors=True
        )
        seen: set[int] = set()
        for via in np.flatnonzero(forward_m + backward_m < limit_m).tolist():
            if via not in seen:
                route = _trace_path(predecessors, via)[::-1] + _trace_path(successors, via)[1:]
                seen.update(route)
                yield route

    def _create_mapping(self, route: list[int], start: _Projection, end: _Projection) -> SensorMapping:
        covered = np.ones(len(route))
        covered[0] -= start.fraction
        covered[-1] -= 1 - end.fraction
        selected = np.array(route)[covered >= min(0.5, covered.max())]
        free_flow_s = float(covered @ self.roads.free_flow_s[route])
        return SensorMapping(tuple(selected.tolist()), "position", free_flow_s)


def _trace_path(predecessors: Any, segment: int) -> list[int]:
    """Return the segments from `segment` back to the source of the search."""
    path = [segment]
    while predecessors[path[-1]] >= 0:
        path.append(int(predecessors[path[-1]]))
    return path
