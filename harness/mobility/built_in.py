"""The built-in mobility model: vehicles follow their routes at a constant speed within each segment."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadword.harness.days import Day, list_days
from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.bus_routes import build_bus_circuits
from roadword.harness.mobility.stop_delays import (
    StopSchedule,
    compute_junction_delay_ms,
    compute_mean_delays_s,
)
from roadword.harness.mobility.traffic_state import TrafficState
from roadword.harness.mobility.trips import count_measured_trips, generate_itinerary
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import derive_seed
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Route, Router

type TripKey = tuple[int, int]  # a vehicle index and a trip index


@dataclass(slots=True)
class SimulatedVehicle:
    itinerary: Iterator[int]
    noise: RandomStream
    measured_trip_count: int
    route: Route  # starts with the current segment
    trip_index: int = 0
    departed_ms: int | None = None  # None while it waits for a route
    entered_ms: int = -1
    drive_ms: int = 1  # driving time; afterwards it queues at the end of the segment
    stops: StopSchedule | None = None  # for a vehicle that makes bus stops
    circuit: Route | None = None  # for a bus on a line


class BuiltInMobility:
    """A discrete-event implementation of MobilityModel."""

    absent: Set[int] = frozenset()

    def __init__(self, router: Router, scenario: Scenario, seed: int, day: Day | None = None) -> None:
        roads = self._roads = router.roads
        self._traffic_state = TrafficState(router, scenario, seed, day)
        seed = (day or list_days(scenario, seed)[0]).seed
        self._driving, self._noise = scenario.driving, scenario.driving.noise
        self._delays_s = compute_mean_delays_s(roads, scenario.driving)
        self._truth_s = self._driving_s = roads.free_flow_s
        self._stop_schedules: dict[int, StopSchedule] = {}  # vehicles with a stop on their current segment
        self._headway_ms = round(scenario.driving.queue_headway_s * 1000)
        self._exit_free_ms = np.zeros(len(roads), np.int64)  # the earliest next exit from each segment
        self._exit_heap: list[tuple[int, int]] = []  # (exit time, vehicle index)
        self._axis_m, self._points_m = _linearize_shapes(roads)
        self._start_m = self._axis_m[roads.point_starts[:-1]]
        self._span_m = self._axis_m[roads.point_starts[1:] - 1] - self._start_m
        self.vehicles: list[SimulatedVehicle] = []
        for index in range(scenario.vehicles):
            itinerary, trip_count = self._plan_trips(router, scenario, seed, index)
            noise = RandomStream(derive_seed(seed, index), "travel")
            self.vehicles.append(SimulatedVehicle(itinerary, noise, trip_count, [next(itinerary)]))
        for index in range(scenario.measured_vehicle_count, scenario.correct_vehicle_count):
            stream = RandomStream(derive_seed(seed, index), "stops")
            self.vehicles[index].stops = StopSchedule(scenario.driving, stream)
        circuits = [circuit for line in scenario.lines for circuit in build_bus_circuits(router, line)]
        for index, circuit in enumerate(circuits, scenario.correct_vehicle_count - len(circuits)):
            bus = self.vehicles[index]
            bus.route, bus.circuit, bus.departed_ms = circuit, circuit, 0
            self._exit_heap.append((0, index))
        # Columnar copies of the vehicle state, for vectorized positions.
        self._segments = np.array([vehicle.route[0] for vehicle in self.vehicles])
        self._entered_ms = np.full(scenario.vehicles, -1.0)
        self._drive_ms = np.ones(scenario.vehicles)
        self.remaining_trip_count = sum(vehicle.measured_trip_count for vehicle in self.vehicles)
        self.times_by_trip_s: dict[TripKey, float] = {}  # the completed measured trips
        self.completed_trips: list[tuple[int, int, int]] = []

    @property
    def trip_times_s(self) -> list[float]:
        return list(self.times_by_trip_s.values())

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        requests: defaultdict[int, StepRequest] = defaultdict(StepRequest)
        self._traffic_state.advance(now_ms)
        if now_ms == 0:
            for index, vehicle in enumerate(self.vehicles):
                if vehicle.circuit:
                    requests[index].fixed_route = vehicle.circuit
                else:
                    requests[index].destination = next(vehicle.itinerary)
        while self._exit_heap and self._exit_heap[0][0] <= now_ms:
            time_ms, index = heapq.heappop(self._exit_heap)
            self._exit_segment(index, time_ms, requests[index])
        return requests

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        vehicle = self.vehicles[index]
        if vehicle.circuit or not route:
            return
        vehicle.route = route
        if vehicle.departed_ms is None:
            vehicle.departed_ms = now_ms
            heapq.heappush(self._exit_heap, (now_ms, index))

    def find_deciding_vehicles(self, time_ms: int) -> list[int]:
        """Return the vehicles that reach a junction by `time_ms`."""
        return [index for exit_ms, index in self._exit_heap if exit_ms <= time_ms]

    def get_position(self, index: int, now_ms: int) -> RoadPosition:
        vehicle = self.vehicles[index]
        segment, elapsed_ms = vehicle.route[0], now_ms - vehicle.entered_ms
        length_m = self._roads.length_m.item(segment)
        if vehicle.departed_ms is None:
            return RoadPosition(segment, length_m, 0.0)
        if index in self._stop_schedules:
            elapsed_ms, is_stopped = self._stop_schedules[index].get_driving_time_ms(elapsed_ms)
            if is_stopped:
                return RoadPosition(segment, length_m * elapsed_ms / vehicle.drive_ms, 0.0)
        if elapsed_ms >= vehicle.drive_ms:
            return RoadPosition(segment, length_m * 0.999, 0.0)  # queued, so the traversal is incomplete
        speed_mps = length_m * 1000 / vehicle.drive_ms
        return RoadPosition(segment, length_m * elapsed_ms / vehicle.drive_ms, speed_mps)

    def get_positions_m(self, now_ms: int) -> Floats:
        driven_ms = now_ms - self._entered_ms
        for index, schedule in self._stop_schedules.items():
            driven_ms[index] = schedule.get_driving_time_ms(now_ms - self.vehicles[index].entered_ms)[0]
        fraction = np.minimum(driven_ms / self._drive_ms, 1)
        axis_m = self._start_m.take(self._segments) + self._span_m.take(self._segments) * fraction
        east_north = np.interp(axis_m, self._axis_m, self._points_m)
        positions_m: Floats = east_north.view(np.float64).reshape(-1, 2)
        return positions_m

    def get_true_times_s(self, now_ms: int) -> Floats:
        if self._driving_s is not self._traffic_state.times_s:
            self._driving_s = self._traffic_state.times_s
            self._truth_s = self._driving_s + self._delays_s
        if not self._headway_ms:
            return self._truth_s
        return np.maximum(self._truth_s, (self._exit_free_ms - now_ms) / 1000)

    def close(self) -> None:
        pass

    def _plan_trips(
        self, router: Router, scenario: Scenario, seed: int, index: int
    ) -> tuple[Iterator[int], int]:
        """Return the start and the destinations of vehicle `index`, and its number of measured trips."""
        itinerary = generate_itinerary(router.roads, seed, index, bool(scenario.parking))
        return itinerary, count_measured_trips(router, scenario, seed, index)

    def _exit_segment(self, index: int, time_ms: int, request: StepRequest) -> None:
        vehicle = self.vehicles[index]
        if vehicle.circuit and len(vehicle.route) == 1:
            vehicle.route, vehicle.trip_index = vehicle.circuit, vehicle.trip_index + 1
        if len(vehicle.route) > 1:
            self._enter_next_segment(index, time_ms)
        else:
            self._complete_trip(index, time_ms)
            request.destination = next(vehicle.itinerary)
        request.positions.append((time_ms, self.get_position(index, time_ms)))

    def _enter_next_segment(self, index: int, time_ms: int) -> None:
        vehicle = self.vehicles[index]
        vehicle.route = vehicle.route[1:]
        segment = vehicle.route[0]
        draw_key = vehicle.trip_index << 32 | segment
        error = vehicle.noise.get_bits_at(draw_key) / 2**63 - 1
        drive_ms = max(1, round(self._traffic_state.times_s.item(segment) * (1 + self._noise * error) * 1000))
        exit_ms = time_ms + drive_ms
        if self._delays_s.item(segment):
            exit_ms += compute_junction_delay_ms(self._driving, vehicle.noise.get_bits_at(~draw_key) / 2**64)
        if vehicle.stops:
            self._stop_schedules.pop(index, None)
            if dwell_ms := vehicle.stops.plan_stops(self._roads.length_m.item(segment), drive_ms):
                self._stop_schedules[index] = vehicle.stops
                exit_ms += dwell_ms
        if self._headway_ms:
            exit_ms = max(exit_ms, self._exit_free_ms.item(segment))
            self._exit_free_ms[segment] = exit_ms + self._headway_ms
        heapq.heappush(self._exit_heap, (exit_ms, index))
        self._segments[index] = segment
        self._entered_ms[index] = vehicle.entered_ms = time_ms
        self._drive_ms[index] = vehicle.drive_ms = drive_ms

    def _complete_trip(self, index: int, time_ms: int) -> None:
        vehicle = self.vehicles[index]
        # Vehicles continue after their measured trips, so that the slowest still have neighbours.
        if vehicle.trip_index < vehicle.measured_trip_count and vehicle.departed_ms is not None:
            self.times_by_trip_s[index, vehicle.trip_index] = (time_ms - vehicle.departed_ms) / 1000
            self.completed_trips.append((index, vehicle.departed_ms, time_ms))
            self.remaining_trip_count -= 1
        vehicle.trip_index += 1
        vehicle.departed_ms = None


def _linearize_shapes(roads: RoadMap) -> tuple[Floats, NDArray[np.complex128]]:
    """Return each shape point's distance on one concatenated axis, and its position as east + i north.

    One `np.interp` call then positions all vehicles.
    """
    points_m = roads.project(roads.points) @ np.array([1, 1j])
    return np.cumsum(np.abs(np.diff(points_m, prepend=0)) + 1e-3), points_m
