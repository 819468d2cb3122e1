"""Maintains the route with the lowest estimated time, or the remainder of a fixed route."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Route, Router, compute_cost_s
from roadword.node.roads.vehicle_router import RoadPoint, RoutePlan, Span, VehicleRouter
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.parameters import RoutingParameters

INTERVAL_Z = 1.6448536269514715  # the 95th percentile of the standard normal distribution
MISSED_TURN_M = 40.0  # this far past a turn within a segment, the vehicle has not taken it
DRIVEN_SEGMENT_COUNT = 8  # remembered for turn restrictions that go via a way
BAN_CHECK_MS = 60_000  # the interval between searches on a map with time-conditional bans


class RouteEstimate(NamedTuple):
    remaining_s: float
    delay_s: float  # over free flow
    earliest_s: float  # the 90% interval of `remaining_s`
    latest_s: float


def compute_interval_s(mean_s: float, variance: float) -> tuple[float, float]:
    """Return the 90% interval of a log-normal time with `mean_s` and `variance`."""
    sigma = math.sqrt(math.log1p(variance / mean_s**2)) if mean_s else 0.0
    median_s = mean_s * math.exp(-(sigma**2) / 2)
    return median_s * math.exp(-sigma * INTERVAL_Z), median_s * math.exp(sigma * INTERVAL_Z)


class RoutePlanner:
    """Plans between the ends of segments, as a simulation does."""

    def __init__(self, router: Router) -> None:
        self.destination: int | None = None
        self.destination_m = math.inf  # along `destination`; infinity is its end
        self.goals: Sequence[RoadPoint] = ()  # if the destination is a point: each direction through it
        self.route: Route = []
        self._router = router
        self._segment: int | None = None
        self._fixed_route: Route = []
        self._is_invalid = False  # whether the route no longer connects the vehicle to its destination
        self._planned_times_s = router.roads.free_flow_s  # the times under which the route is the fastest
        self._cost_factors: NDArray[np.float32] | None = None
        self._min_gain_s = 0.0

    def enable_spreading(self, parameters: RoutingParameters, seed: int) -> None:
        """Perturb the costs by factors drawn from `seed`, and replace a route only for `min_gain_s`."""
        draws = np.random.default_rng(seed).random(len(self._router.roads), np.float32)
        self._cost_factors, self._min_gain_s = 1 + parameters.cost_spread * draws, parameters.min_gain_s

    def set_destination(self, destination: int | None, offset_m: float = math.inf) -> None:
        """Plan to `offset_m` along the segment `destination`, by default to its end, or not at all."""
        self.destination, self.destination_m = destination, offset_m
        self.goals, self._fixed_route, self._is_invalid = (), [], True

    def set_goals(self, goals: Sequence[RoadPoint]) -> None:
        """Plan to whichever of `goals` the vehicle reaches first. `destination` is that of the first."""
        self.set_destination(*goals[0])
        self.goals = goals

    def set_fixed_route(self, route: Route) -> None:
        """Follow `route` regardless of the estimates."""
        self.set_destination(None)
        self._fixed_route = route

    def update_segment(self, segment: int, offset_m: float = 0.0) -> None:
        """Record that the vehicle is `offset_m` along `segment`."""
        if segment == self._segment:
            return
        self._segment = segment
        if segment in self.route:
            self.route = self.route[self.route.index(segment) :]
        elif self.destination is not None or self._fixed_route:
            self._is_invalid = True

    def update_route(self, times_s: Floats, utc_ms: int | None = None) -> bool:
        """Search under `times_s` if necessary, and return whether the route changed.

        An estimator replaces its array at every change, so the same array needs no search.
        """
        if not self._is_invalid and times_s is self._planned_times_s:
            return False
        previous, segment, fixed_route = self.route, self._segment, self._fixed_route
        if self._is_invalid and fixed_route:
            self.route = fixed_route[fixed_route.index(segment) :] if segment in fixed_route else []
        elif segment is None or self.destination is None:
            self.route = [] if self._is_invalid else previous
        elif self._is_invalid:
            self.route = self._find_route(self._get_costs_s(times_s), segment, self.destination)
        elif self._may_be_suboptimal(times_s):
            self.route = self._improve_route(self._get_costs_s(times_s), segment, self.destination)
        self._is_invalid, self._planned_times_s = False, times_s
        return self.route != previous

    def get_spans(self) -> list[Span]:
        """Return the driven part of each segment in `route`."""
        length_m = self._router.roads.length_m.item
        spans = [Span(segment, 0.0, length_m(segment)) for segment in self.route]
        if spans:
            spans[-1] = spans[-1]._replace(to_m=min(spans[-1].to_m, self.destination_m))
        return spans

    def estimate_route(self, estimator: Estimator, offset_m: float) -> RouteEstimate | None:
        """Return the predicted time from `offset_m` on the first segment, or None without a route."""
        if not (route := self.route):
            return None
        roads = self._router.roads
        spans = self.get_spans()
        spans[0] = spans[0]._replace(from_m=offset_m)
        fractions = [
            max(to_m / (length_m := roads.length_m.item(segment)) - from_m / length_m, 0.0)
            for segment, from_m, to_m in spans
        ]
        estimated_s = estimator.predict_route_time_s(route, fractions)
        free_flow_s = float(roads.free_flow_s[route] @ fractions)
        bounds_s = compute_interval_s(estimated_s, estimator.compute_route_variance(route, fractions))
        return RouteEstimate(estimated_s, max(estimated_s - free_flow_s, 0.0), *bounds_s)

    def _find_route(self, costs_s: Floats, segment: int, destination: int) -> Route:
        return self._router.find_route(costs_s, segment, destination)

    def _improve_route(self, costs_s: Floats, segment: int, destination: int) -> Route:
        """Return the fastest route if it gains at least `_min_gain_s`, else the current one."""
        route = self._router.find_route(costs_s, segment, destination, self.route)
        if self._min_gain_s and route != self.route:
            gain_s = compute_cost_s(self.route, costs_s) - compute_cost_s(route, costs_s)
            return self.route if gain_s < self._min_gain_s else route
        return route

    def _get_costs_s(self, times_s: Floats) -> Floats:
        return times_s if self._cost_factors is None else times_s * self._cost_factors

    def _may_be_suboptimal(self, times_s: Floats) -> bool:
        """A route stays the fastest while it becomes no slower and no segment becomes faster."""
        if len(self.route) <= (1 if len(self.goals) > 1 else 2):  # another goal has another last segment
            return False
        if np.count_nonzero(times_s < self._planned_times_s):
            return True
        remaining = np.array(self.route[1:])
        return bool(np.count_nonzero(times_s[remaining] > self._planned_times_s[remaining]))


class VehicleRoutePlanner(RoutePlanner):
    """Plans from the vehicle's position within its segment, under the rules at the current time."""

    _router: VehicleRouter

    def __init__(self, router: VehicleRouter) -> None:
        super().__init__(router)
        self._offset_m = 0.0
        self._driven: deque[int] = deque(maxlen=DRIVEN_SEGMENT_COUNT)
        self._spans: list[Span] = []  # of the last accepted plan, which ends with `route`
        self._is_time_dependent = False
        self._utc_ms: int | None = None
        self._check_period: int | None = None
        self._is_check_due = False

    def update_segment(self, segment: int, offset_m: float = 0.0) -> None:
        if self._segment is not None and segment != self._segment:
            self._driven.append(self._segment)
        self._offset_m = offset_m
        super().update_segment(segment)
        if len(self.route) > 1 and not (self._is_invalid or self._fixed_route):
            self._is_invalid = offset_m > self._spans[-len(self.route)].to_m + MISSED_TURN_M

    def update_route(self, times_s: Floats, utc_ms: int | None = None) -> bool:
        self._utc_ms = utc_ms
        period = None if utc_ms is None else utc_ms // BAN_CHECK_MS
        if period != self._check_period and self._router.is_time_dependent:
            self._check_period = period
            if len(self.route) > 1 and not self._is_time_dependent:
                self._is_check_due, self._planned_times_s = True, times_s.view()  # a ban may have ended
            elif len(self.route) != 1:
                self._is_invalid = True
        return super().update_route(times_s)

    def get_spans(self) -> list[Span]:
        if self._fixed_route or not self.route or len(self._spans) < len(self.route):
            return super().get_spans()
        return self._spans[-len(self.route) :]

    def _find_route(self, costs_s: Floats, segment: int, destination: int) -> Route:
        return self._accept_plan(self._plan_route(costs_s, segment, destination, math.inf))

    def _improve_route(self, costs_s: Floats, segment: int, destination: int) -> Route:
        plan = self._plan_route(
            costs_s, segment, destination, self._router.compute_limit_s(costs_s, self.route)
        )
        # A route with a time-conditional rule may have become illegal, so it is replaced for any gain.
        if plan and not self._is_time_dependent:
            spans = self.get_spans()
            spans[0] = spans[0]._replace(from_m=min(self._offset_m, spans[0].to_m))
            length_m = self._router.roads.length_m.item
            current_s = math.fsum(
                costs_s.item(index) * (to_m - from_m) / length_m(index) for index, from_m, to_m in spans
            )
            if self._min_gain_s and current_s - plan.duration_s < self._min_gain_s:
                return self.route
        return self._accept_plan(plan)

    def _plan_route(
        self, costs_s: Floats, segment: int, destination: int, limit_s: float
    ) -> RoutePlan | None:
        self._is_check_due = False
        start, goals = (
            RoadPoint(segment, self._offset_m),
            self.goals or [RoadPoint(destination, self.destination_m)],
        )
        utc_s = None if self._utc_ms is None else self._utc_ms / 1000
        return self._router.plan_route(costs_s, start, goals, utc_s, driven=self._driven, limit_s=limit_s)

    def _accept_plan(self, plan: RoutePlan | None) -> Route:
        self._spans, self._is_time_dependent = (plan.spans, plan.is_time_dependent) if plan else ([], False)
        return plan.segments if plan else []

    def _may_be_suboptimal(self, times_s: Floats) -> bool:
        return (self._is_check_due and len(self.route) > 1) or super()._may_be_suboptimal(times_s)


def create_planner(router: Router) -> RoutePlanner:
    """Return the planner that uses all that `router` can do."""
    return VehicleRoutePlanner(router) if isinstance(router, VehicleRouter) else RoutePlanner(router)
