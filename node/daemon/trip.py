"""A vehicle's list of stops: gives the node one at a time, and observes arrivals and reroutes."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import Clock
from roadword.node.daemon.destination import Point, Stop, StoredTrip, load_trip, save_trip
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.daemon.node_factory import NodeFactory
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.network import Floats, Indices
from roadword.node.roads.position import GpsFix
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.arrival import ArrivalDetector
from roadword.node.traffic.guidance.instructions import find_street_name
from roadword.node.traffic.guidance.reroutes import Reroute, explain_reroute
from roadword.node.traffic.guidance.road_snapping import (
    MAX_DISTANCE_M,
    Candidate,
    iter_usable_candidates,
    select_goal,
)
from roadword.node.vehicle import Node, Output, RouteChanged

log = logging.getLogger(__name__)


class PlannedStop(NamedTuple):
    """`goal` is where `stop` is on the road. The leg to it from the previous stop is empty if none exists."""

    stop: Stop
    name: str
    goal: Candidate
    leg_segments: Indices
    leg_fractions: Floats


class Trip:
    """An application may replace the node's destination, or clear it, which completes the current stop."""

    def __init__(
        self,
        driver: NodeDriver,
        factory: NodeFactory,
        path: Path,
        clock: Clock,
        get_fix: Callable[[], GpsFix | None],
    ) -> None:
        self.stops: list[PlannedStop] = []  # those that remain
        self.last_arrival: tuple[PlannedStop, Timestamp] | None = None
        self.last_reroute: tuple[Reroute, Timestamp] | None = None
        self._driver, self._path, self._clock, self._get_fix = driver, path, clock, get_fix
        self._detector: ArrivalDetector | None = None
        self._checked_fix: GpsFix | None = None
        self._spans: list[Span] = []  # the route as it was last planned,
        self._spans_goal: object = None  # and its destination
        self._set_factory(factory)
        self._restore_trip(load_trip(path))
        driver.observers.append(self._handle_output)

    @property
    def has_fixed_route(self) -> bool:
        """Whether the vehicle is configured with a fixed route."""
        return self._factory.spec.line is not None

    @property
    def is_complete(self) -> bool:
        """Whether the vehicle has reached the last stop, and no application guides it further."""
        node = self._driver.node
        return bool(self.last_arrival and not self.stops and (node.goals or node.destination is None))

    @property
    def point(self) -> Point | None:
        """Where the route ends, or where the completed trip ended."""
        node = self._driver.node
        if self.last_arrival and self.is_complete:
            return self.locate_stop(self.last_arrival[0])
        if self.stops and node.goals:
            return self.locate_stop(self.stops[0])
        return (
            None
            if node.destination is None
            else Point(*node.roads.get_shape(node.destination)[-1, ::-1].tolist())
        )

    def locate_stop(self, planned: PlannedStop) -> Point:
        """Return the point on the road for `planned`."""
        lon, lat = self._factory.geometry.to_lon_lat(planned.goal.location)
        return Point(round(lat, 7), round(lon, 7))

    def set_point(self, point: Point | None) -> None:
        """Make `point` the only stop, or end the trip if it is None."""
        self.set_stops([Stop(point.lat, point.lon)] if point else [])

    def set_stops(self, stops: Sequence[Stop]) -> None:
        """Replace the remaining stops, or raise RoadwordError and change nothing."""
        if self.has_fixed_route:
            raise RoadwordError("vehicle.line sets a fixed line, so this vehicle accepts no destination")
        planned: list[PlannedStop] = []
        current = [Stop(item.stop.lat, item.stop.lon, item.name) for item in self.stops]
        if len(stops) == 1 and current[:1] != list(stops) and self._set_nearest_road(stops[0]):
            return
        for index, stop in enumerate(stops):
            is_unchanged = current[: index + 1] == list(stops[: index + 1])
            planned.append(self.stops[index] if is_unchanged else self._plan_stop(stop, planned))
        is_same_leg = bool(planned and self.stops and planned[0] is self.stops[0] and self._driver.node.goals)
        self.stops, self.last_arrival = planned, None
        self._save_trip()
        if not is_same_leg:
            self._start_leg()

    def replace_node(self, node: Node, factory: NodeFactory) -> None:
        """Install `node`, and snap the stops to its map."""
        stored = self._create_stored_trip()
        self._driver.replace_node(node)
        self._set_factory(factory)
        self.stops, self.last_arrival, self.last_reroute, self._spans = [], None, None, []
        self._restore_trip(stored)

    def _set_factory(self, factory: NodeFactory) -> None:
        self._factory = factory
        if line := factory.line:
            self._driver.node.set_fixed_route(line)

    def _restore_trip(self, stored: StoredTrip | None) -> None:
        if self.has_fixed_route:
            return
        stops = stored.stops if stored else []
        if not stops and (point := self.point):  # the node's snapshot has a destination segment
            if stored and stored.ended_segment_id == self._get_destination_id():
                self._driver.set_destination(None)
            elif not (stored and self._factory.applications):
                stops = [Stop(point.lat, point.lon)]
        for index, stop in enumerate(stops):
            try:
                self.stops.append(self._plan_stop(stop, self.stops))
            except RoadwordError:
                log.warning("stop %d is omitted, because the map has no usable road near it", index + 1)
        if stops:
            self._start_leg()

    def _set_nearest_road(self, stop: Stop) -> bool:
        """Make the road nearest to `stop` the only stop, and return whether the node finds a route to it.

        This usual case takes one search, where `_plan_stop` and the node would take one each.
        """
        node, factory, utc_ms = self._driver.node, self._factory, self._clock.now().utc_ms
        if not node.position or factory.applications:  # an application needs the direction at once
            return False
        point = factory.geometry.project_position(stop.lat, stop.lon)
        if not (goal := next(iter_usable_candidates(factory.router, point, utc_ms and utc_ms / 1000), None)):
            return False
        self.stops, self.last_arrival = [self._create_planned_stop(stop, goal, [])], None
        self._save_trip()
        self._start_leg()
        self._driver.handle_timer()
        goal.points.sort(key=lambda point: point.segment not in node.route[-1:])
        return bool(node.route) or not self.stops

    def _plan_stop(self, stop: Stop, previous: Sequence[PlannedStop]) -> PlannedStop:
        node, roads, utc_ms = self._driver.node, self._factory.roads, self._clock.now().utc_ms
        start = (
            previous[-1].goal.points[0]
            if previous
            else node.route_start or RoadPoint(roads.largest_component.item(0))
        )
        point = self._factory.geometry.project_position(stop.lat, stop.lon)
        selection = select_goal(
            self._factory.router, node.travel_times_s, start, point, utc_ms and utc_ms / 1000
        )
        if not selection:
            raise RoadwordError(
                f"the map has no road within {MAX_DISTANCE_M:.0f} m of {stop.lat},{stop.lon} "
                "that this vehicle may use"
            )
        goal, plan = selection
        return self._create_planned_stop(stop, goal, plan.spans if plan else [])

    def _create_planned_stop(self, stop: Stop, goal: Candidate, spans: Sequence[Span]) -> PlannedStop:
        roads = self._factory.roads
        goal.points.sort(key=lambda point: not spans or point.segment != spans[-1].segment)
        segments = np.array([span.segment for span in spans], np.int32)
        fractions = np.array([span.to_m - span.from_m for span in spans]) / roads.length_m[segments]
        return PlannedStop(
            stop, stop.name or find_street_name(roads, goal.points[0]), goal, segments, fractions
        )

    def _start_leg(self) -> None:
        """Pass the first stop to the node, or clear its destination if none remains."""
        self._checked_fix = self.last_reroute = None
        if not self.stops:
            self._driver.set_destination(None)
            return
        stop, goal = self.stops[0].stop, self.stops[0].goal
        requested = self._factory.geometry.project_position(stop.lat, stop.lon)
        self._detector = ArrivalDetector(self._factory.roads, goal, requested)
        self._driver.node.set_goals(goal.points)
        self._driver.schedule_timer()

    def _handle_output(self, output: Output) -> None:
        node = self._driver.node
        if self.stops and (node.destination is None or self._check_arrival()):
            self.last_arrival, self.last_reroute = (self.stops.pop(0), self._clock.now()), None
            self._save_trip()
            # An application, such as a search for parking, may still need the last destination.
            if self.stops or not self._factory.applications:
                self._start_leg()
        elif any(isinstance(event, RouteChanged) for event in output.events):
            self._record_reroute()

    def _check_arrival(self) -> bool:
        node, fix = self._driver.node, self._get_fix()
        if not (fix and node.goals and self._detector) or fix is self._checked_fix:
            return False
        self._checked_fix, point = fix, self._factory.geometry.project_position(fix.lat, fix.lon)
        if abs(point - self.stops[0].goal.location) > 2 * MAX_DISTANCE_M:
            return False
        return self._detector.check_fix(point, node.route_start if node.position else None, node.spans)

    def _record_reroute(self) -> None:
        node, previous, previous_goal = self._driver.node, self._spans, self._spans_goal
        self._spans, self._spans_goal = node.spans, node.goals or node.destination
        if previous and self._spans and self._spans_goal == previous_goal is not None:
            cost_spread = self._factory.spec.settings.traffic.routing.cost_spread
            reroute = explain_reroute(node.roads, previous, self._spans, node.travel_times_s, cost_spread)
            if not (node.approach and reroute.reason == "off_route"):  # the vehicle is on no road yet
                self.last_reroute = reroute, self._clock.now()

    def _get_destination_id(self) -> int | None:
        node = self._driver.node
        return None if node.destination is None else node.roads.ids.item(node.destination)

    def _create_stored_trip(self) -> StoredTrip:
        stops = [planned.stop for planned in self.stops]
        return StoredTrip(
            stops, self._get_destination_id() if self._driver.node.goals and not stops else None
        )

    def _save_trip(self) -> None:
        save_trip(self._path, self._create_stored_trip())
