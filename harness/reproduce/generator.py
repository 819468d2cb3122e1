"""The paper's synthetic examples, labelled by whether a report changes a vehicle's route.

In each epoch, vehicles get random trips, and one random segment gets a random travel time. Each vehicle has
its own estimate from a random period, and is evaluated against that report at every age.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import dijkstra

from roadword.models.published import COEFFICIENTS
from roadword.node.roads.network import Floats, Indices, RoadMap
from roadword.node.roads.routing import MAX_DISTANCE_S, Route, Router, compute_cost_s, trace_route
from roadword.node.training_data import ExampleSet

FEATURES = tuple(COEFFICIENTS)
CURRENT_PERIOD = 100  # the current period; a report of age `a` is from period NOW - a
AGES = np.arange(CURRENT_PERIOD + 1)
TIE_TOLERANCE_S = 1e-6  # a route that is faster by less than this is not a change
NEAR_FRACTION = 0.1  # of the map's segments


@dataclass(frozen=True)
class Interpretation:
    """One interpretation of the paper's method. The defaults follow its text."""

    segment: Literal["uniform", "by length", "half highways", "whole file"] = "uniform"
    period: Literal["per vehicle", "per epoch", "unset"] = "per vehicle"
    straight_line: bool = False
    slower: bool = False
    near_trips: bool = False


@dataclass(frozen=True)
class Trips:
    """The routes of one epoch's vehicles."""

    routes: list[Route]
    origins: Indices
    destinations: Indices
    costs_s: Floats


@dataclass(frozen=True)
class Trials:
    """One row per vehicle and epoch. Each row represents one example per age."""

    distance: Floats
    highway: NDArray[np.bool_]
    changed_ages: NDArray[np.int64]  # the report changes the route at every age below this

    @staticmethod
    def concatenate(batches: Sequence[Trials]) -> Trials:
        """Return the rows of all `batches`, in order."""
        columns = zip(*((item.distance, item.highway, item.changed_ages) for item in batches), strict=True)
        return Trials(*map(np.concatenate, columns))

    def to_balanced_examples(self, rng: np.random.Generator) -> ExampleSet:
        """Return all positive examples, and an equal number of negatives sampled with `rng`."""
        positive = (self.changed_ages[:, None] > AGES).ravel()
        positives, negatives = np.flatnonzero(positive), np.flatnonzero(~positive)
        sampled_negatives = rng.choice(negatives, min(len(positives), len(negatives)), replace=False)
        indices = np.concatenate([positives, sampled_negatives])
        vehicles, ages = np.divmod(indices, len(AGES))
        matrix = np.column_stack([ages, self.distance[vehicles], self.highway[vehicles]]).astype(np.float32)
        return ExampleSet(FEATURES, "path-change", matrix, positive[indices].astype(float), vehicles)


class Region:
    """A map with precomputed trips, so that a new draw of reports costs two graph searches per epoch."""

    def __init__(
        self,
        roads: RoadMap,
        vehicle_count: int,
        epoch_count: int,
        seed: Sequence[int],
        progress: Callable[[float], object],
    ) -> None:
        self.roads = roads
        self._router = Router(roads)
        self._reverse_graph = roads.build_turn_graph(roads.free_flow_s).T.tocsr()
        self._starts_m = roads.project(roads.points[roads.point_starts[:-1]])
        self._ends_m = roads.project(roads.points[roads.point_starts[1:] - 1])
        rng = np.random.default_rng(seed)
        self.epochs: list[Trips] = []
        self._near_epochs: list[Trips] = []
        for epoch in range(epoch_count):
            routes, near_routes = zip(*(self._plan_routes(rng) for _ in range(vehicle_count)), strict=True)
            self.epochs.append(self._create_trips(routes))
            self._near_epochs.append(self._create_trips(near_routes))
            progress((epoch + 1) / epoch_count)
        self.mean_trip_s = float(np.mean([trips.costs_s for trips in self.epochs]))

    def draw_trials(self, interpretation: Interpretation, rng: np.random.Generator) -> Trials:
        """Draw one report per epoch with `rng` under `interpretation`, and evaluate it for every vehicle."""
        epochs = self._near_epochs if interpretation.near_trips else self.epochs
        trials = []
        for trips, segment in zip(epochs, self._draw_segments(interpretation, rng), strict=True):
            factor = rng.uniform(1, 8) if interpretation.slower else rng.uniform(0, 1)
            periods = rng.integers(0, CURRENT_PERIOD + 1, len(trips.routes))
            if interpretation.period != "per vehicle":
                periods[:] = periods[0] if interpretation.period == "per epoch" else -1
            travel_s = factor * self.roads.free_flow_s[segment]
            trials.append(
                self.evaluate_report(trips, segment, travel_s, periods, interpretation.straight_line)
            )
        return Trials.concatenate(trials)

    def evaluate_report(
        self,
        trips: Trips,
        segment: int,
        travel_s: float,
        periods: NDArray[np.int64],
        straight_line: bool = False,
    ) -> Trials:
        """Evaluate a report of `travel_s` seconds on `segment` for `trips`. `periods` are those of the
        vehicles' own estimates; `straight_line` selects Euclidean distance in metres instead of free-flow
        seconds.
        """
        free_flow_s = self.roads.free_flow_s[segment]
        to_segment_s = dijkstra(self._reverse_graph, indices=[segment])[0, trips.origins] - free_flow_s
        # A newer report replaces the estimate, one of the same period is averaged in, an older is dropped.
        estimates_s = travel_s, (travel_s + free_flow_s) / 2
        if travel_s > free_flow_s:
            replaced, averaged = (self._find_rerouted(trips, segment, time_s) for time_s in estimates_s)
        else:
            from_segment_s = self._router.compute_tree(self.roads.free_flow_s, segment)[0][trips.destinations]
            slack_s = trips.costs_s - to_segment_s - from_segment_s - TIE_TOLERANCE_S
            replaced, averaged = slack_s > estimates_s[0], slack_s > estimates_s[1]
            for vehicle in np.flatnonzero(replaced):
                if segment in trips.routes[vehicle]:
                    replaced[vehicle] = averaged[vehicle] = False
        distance = to_segment_s.clip(0, MAX_DISTANCE_S)
        if straight_line:
            distance = np.linalg.norm(self._ends_m[trips.origins] - self._starts_m[segment], axis=1)
        changed_ages = np.minimum(replaced * (CURRENT_PERIOD - periods) + averaged, len(AGES))
        return Trials(distance, np.full(len(periods), self.roads.is_highway[segment]), changed_ages)

    def _find_rerouted(self, trips: Trips, segment: int, time_s: float) -> NDArray[np.bool_]:
        """Return which of `trips` leave `segment` when its travel time rises to `time_s`."""
        times_s = self.roads.free_flow_s.copy()
        times_s[segment] = time_s

        def is_rerouted(route: Route) -> bool:
            fastest = self._router.find_route(times_s, route[0], route[-1], route)
            return compute_cost_s(fastest, times_s) < compute_cost_s(route, times_s) - TIE_TOLERANCE_S

        return np.array([segment in route and is_rerouted(route) for route in trips.routes])

    def _draw_segments(self, interpretation: Interpretation, rng: np.random.Generator) -> list[int]:
        segment_ids = (
            np.arange(len(self.roads))
            if interpretation.segment == "whole file"
            else self.roads.largest_component
        )
        weights = np.ones(len(segment_ids))
        if interpretation.segment == "by length":
            weights = self.roads.length_m[segment_ids]
        elif interpretation.segment == "half highways":
            highway = self.roads.is_highway[segment_ids].astype(int)
            weights = 1 / np.bincount(highway)[highway]
        segments: list[int] = rng.choice(segment_ids, len(self.epochs), p=weights / weights.sum()).tolist()
        return segments

    def _plan_routes(self, rng: np.random.Generator) -> tuple[Route, Route]:
        """Return two routes from one random origin: to a random destination, and to a nearby one."""
        segment_ids = self.roads.largest_component
        origin, destination = rng.choice(segment_ids, 2, replace=False).tolist()
        costs_s, predecessors = self._router.compute_tree(self.roads.free_flow_s, origin)
        rank = 1 + int(rng.random() * NEAR_FRACTION * len(segment_ids))
        near = segment_ids.item(costs_s[segment_ids].argpartition(rank)[rank])
        return trace_route(predecessors, origin, destination), trace_route(predecessors, origin, near)

    def _create_trips(self, routes: Sequence[Route]) -> Trips:
        origins, destinations = (np.array([route[end] for route in routes], np.int32) for end in (0, -1))
        costs_s = np.array([compute_cost_s(route, self.roads.free_flow_s) for route in routes])
        return Trips(list(routes), origins, destinations, costs_s)
