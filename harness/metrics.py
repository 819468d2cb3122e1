"""Samples the regret and the path difference of each vehicle's route, once a minute."""

import math
from statistics import fmean

from roadword.harness.fleets.messages import STEP_MS, Fleet
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.harness.scenario import Scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Route, Router, compute_cost_s

SAMPLE_INTERVAL_STEPS = 60
SPECIALIZE_AFTER_SEARCHES = 200  # on unchanged travel times; then a specialized router is faster


class RouteSampler:
    def __init__(self, router: Router, mobility: MobilityModel, scenario: Scenario) -> None:
        self._vehicle_count = scenario.measured_vehicle_count
        self._router = self._search_router = router
        self._truth_s: Floats | None = None
        self._search_count = 0  # since `_truth_s` changed
        self._best_routes: dict[int, Route] = {}  # by vehicle index, for `_truth_s`
        self._mobility = mobility
        self._regrets_s: list[float] = []
        self._differences_s: list[float] = []

    def get_due_vehicles(self, now_ms: int) -> range:
        """Return the vehicles to sample at `now_ms`, staggered to avoid aliasing with 5-minute updates."""
        return range(now_ms // STEP_MS % SAMPLE_INTERVAL_STEPS, self._vehicle_count, SAMPLE_INTERVAL_STEPS)

    def sample_routes(self, now_ms: int, fleet: Fleet) -> None:
        """Record both metrics for the vehicles that are due at `now_ms`."""
        routes = {
            index: self._mobility.vehicles[index].route
            for index in self.get_due_vehicles(now_ms)
            if index not in self._mobility.absent
        }
        if not routes:
            return
        truth_s = self._mobility.get_true_times_s(now_ms)
        estimates_s = fleet.get_estimates_s(routes)
        for index, route in routes.items():
            best = self._find_best_route(index, route, truth_s)
            best_s = compute_cost_s(best, truth_s)
            self._regrets_s.append(max(compute_cost_s(route, truth_s) - best_s, 0.0))
            self._differences_s.append(abs(math.fsum(estimates_s[index][1:]) - best_s))

    def _find_best_route(self, index: int, route: Route, truth_s: Floats) -> Route:
        if truth_s is not self._truth_s:
            self._truth_s, self._search_count, self._search_router, self._best_routes = (
                truth_s,
                0,
                self._router,
                {},
            )
        best = self._best_routes.get(index)
        if best and best[-1] == route[-1] and route[0] in best:  # a suffix of a shortest path is optimal
            return best[best.index(route[0]) :]
        self._search_count += 1
        if self._search_count == SPECIALIZE_AFTER_SEARCHES:
            self._search_router = self._router.specialize_for(truth_s)
        self._best_routes[index] = best = self._search_router.find_route(truth_s, route[0], route[-1], route)
        return best or route

    def compute_means(self) -> dict[str, float]:
        """Return the mean of each metric, in seconds."""
        if not self._regrets_s:
            raise RoadwordError("no equipped vehicle was on the road at its sample time; increase --minutes")
        return {"regret_s": fmean(self._regrets_s), "path_difference_s": fmean(self._differences_s)}
