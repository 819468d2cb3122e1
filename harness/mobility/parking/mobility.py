"""The built-in mobility model, with trips that end at a free kerbside space."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from roadword.harness.fleets.messages import STEP_MS, StepRequest
from roadword.harness.mobility.built_in import BuiltInMobility, SimulatedVehicle
from roadword.harness.mobility.parking.spaces import Spaces
from roadword.harness.parking_settings import ParkingSettings
from roadword.harness.scenario import Scenario
from roadword.node.parking.application import MAX_FREE_COUNT, ParkingApplication
from roadword.node.parking.kerbs import compute_centres, has_kerb
from roadword.node.roads.routing import Route, Router


@dataclass(slots=True)
class Trip:
    destination: int
    search_start_ms: int | None = None
    is_ending: bool = False  # the driver stops at the end of the current segment


class ParkingMobility(BuiltInMobility):
    """A driver counts a street's free spaces on entering it, and may then claim one.

    A search starts at the first street within `settings.walk_m` of the destination, or earlier if the node
    diverts the route. The driver takes the first space within that distance, or on the segment that the node
    recommends. The search ends at the end of that segment, or is abandoned after `settings.max_search_s`.
    """

    def __init__(self, router: Router, scenario: Scenario, seed: int, settings: ParkingSettings) -> None:
        super().__init__(router, scenario, seed)
        roads, self._router, self._settings = router.roads, router, settings
        self._spaces = Spaces(roads, settings, seed, scenario.vehicles)
        self._has_kerb: list[bool] = has_kerb(roads, np.arange(len(roads))).tolist()
        self._centres: list[complex] = compute_centres(roads, np.arange(len(roads))).tolist()
        self._component = frozenset(roads.largest_component.tolist())
        self._trips: dict[int, Trip] = {}  # by vehicle; a bus has none
        self._search_times_s: list[float] = []
        self.counts = {"parking_abandoned": 0, "parking_walk_m": 0}

    def compute_metrics(self) -> dict[str, float]:
        """Return the mean search time of the measured trips."""
        return {"parking_search_s": fmean(self._search_times_s)}

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        self._spaces.advance(STEP_MS / 1000)
        requests = super().advance(now_ms)
        for index, request in requests.items():
            if request.destination is not None:
                self._trips[index] = Trip(request.destination)
                self.set_route(index, [request.destination], now_ms)
        return requests

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        """Follow the node's `route` from the vehicle's true segment, or else drive to its last segment."""
        trip, segment = self._trips.get(index), self.vehicles[index].route[0]
        if not (route and trip) or trip.is_ending:
            return
        if segment in route:
            route = route[route.index(segment) :]
        elif not (route := self._router.find_route(self._roads.free_flow_s, segment, route[-1])):
            return
        if route[-1] != trip.destination and trip.search_start_ms is None:
            trip.search_start_ms = now_ms
        super().set_route(index, route, now_ms)

    def _exit_segment(self, index: int, time_ms: int, request: StepRequest) -> None:
        vehicle, trip = self.vehicles[index], self._trips.get(index)
        if trip and len(vehicle.route) == 1 and not trip.is_ending:
            self._try_parking(index, trip, time_ms, request)
            if not trip.is_ending:
                vehicle.route = [*vehicle.route, self._draw_turn(vehicle, time_ms)]
        if trip and trip.is_ending:
            self._record_search(vehicle, trip, time_ms)
        super()._exit_segment(index, time_ms, request)
        if vehicle.departed_ms is None:
            return
        if trip:
            self._try_parking(index, trip, time_ms, request)
        if self._has_kerb[segment := vehicle.route[0]]:
            free = min(self._spaces.count_free(segment), MAX_FREE_COUNT)
            observation = {"free": free, "segment_id": f"{self._roads.ids.item(segment):016x}"}
            request.inputs.append((ParkingApplication.name, observation))

    def _try_parking(self, index: int, trip: Trip, time_ms: int, request: StepRequest) -> None:
        """End `trip` on the current segment if it has an acceptable space, or if the search has timed out."""
        vehicle, settings = self.vehicles[index], self._settings
        segment = vehicle.route[0]
        walk_m = abs(self._centres[segment] - self._centres[trip.destination])
        is_acceptable = self._has_kerb[segment] and (walk_m <= settings.walk_m or len(vehicle.route) == 1)
        if trip.search_start_ms is None:
            if not is_acceptable:
                return
            trip.search_start_ms = time_ms
        is_measured = vehicle.trip_index < vehicle.measured_trip_count
        if time_ms - trip.search_start_ms >= 1000 * settings.max_search_s:
            self.counts["parking_abandoned"] += is_measured
        elif is_acceptable and self._spaces.count_free(segment):
            self._spaces.take_space(segment, index)
            self.counts["parking_walk_m"] += is_measured * round(walk_m)
        else:
            return
        trip.is_ending, vehicle.route = True, [segment]
        request.inputs.append((ParkingApplication.name, {"parked": True}))

    def _record_search(self, vehicle: SimulatedVehicle, trip: Trip, time_ms: int) -> None:
        if vehicle.trip_index < vehicle.measured_trip_count and trip.search_start_ms is not None:
            self._search_times_s.append(
                min((time_ms - trip.search_start_ms) / 1000, self._settings.max_search_s)
            )

    def _draw_turn(self, vehicle: SimulatedVehicle, time_ms: int) -> int:
        """Return a random successor, for a driver whose node has recommended nothing further."""
        turns: list[int] = [
            turn for turn in self._roads.get_successors(vehicle.route[0]).tolist() if turn in self._component
        ]
        return turns[vehicle.noise.get_bits_at(1 << 96 | time_ms) % len(turns)]
