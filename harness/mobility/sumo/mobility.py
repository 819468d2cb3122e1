"""A mobility model in which SUMO moves the vehicles and their nodes route them."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from roadword.harness.fleets.messages import StepRequest
from roadword.harness.fleets.reference_policies import DEVICE_POLICY
from roadword.harness.mobility.mobility_model import compute_off_road_positions_m
from roadword.harness.mobility.sumo.background import BackgroundTraffic
from roadword.harness.mobility.sumo.config import read_config
from roadword.harness.mobility.sumo.demand import ConfigDemand, Demand, RandomDemand
from roadword.harness.mobility.sumo.equipped_vehicle import EquippedVehicle
from roadword.harness.mobility.sumo.ground_truth import GroundTruth, measure_baseline_delays_s
from roadword.harness.mobility.sumo.libsumo_session import LibsumoSession, libsumo
from roadword.harness.mobility.sumo.network import open_network
from roadword.harness.mobility.sumo.settings import is_sumo_network
from roadword.harness.mobility.traffic_state import TrafficState
from roadword.harness.scenario import Scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Route, Router

TIMEOUT_FACTOR, MIN_TIMEOUT_MS = 10, 7_200_000  # a gridlocked run ends after this multiple of its duration
COUNTER_NAMES = (
    "teleports",
    "equipped_teleports",
    "not_inserted",
    "off_map",
    "routes_refused",
    "trips_unfinished",
)


class SumoMobility:
    def __init__(self, router: Router, scenario: Scenario, seed: int, policy_name: str = "") -> None:
        settings, roads = scenario.sumo, router.roads
        config = read_config(settings.config) if settings.config else None
        net_file = scenario.map if is_sumo_network(scenario.map or "") else None
        network = open_network(roads, str(config.net) if config else net_file, settings.signals)
        source = config.path if config else Path(scenario.map or network.path)
        self._router, self.network = router, network
        self._traffic_state = TrafficState(router, scenario, seed)
        self._applied_times_s: Floats | None = None
        baseline_s = measure_baseline_delays_s(router, network, source, config.additional if config else [])
        self._truth = GroundTruth(network, baseline_s)
        self._measured_ms = round(scenario.minutes * 60_000)
        self._timeout_ms = max(TIMEOUT_FACTOR * self._measured_ms, MIN_TIMEOUT_MS)
        self._device_period_s = settings.reroute_period_s if policy_name == DEVICE_POLICY else 0
        self.counts = Counter(dict.fromkeys((*COUNTER_NAMES, "vehicle_seconds"), 0))
        self.trip_times_s: list[float] = []
        self.completed_trips: list[tuple[int, float, int]] = []
        self.absent = set(range(scenario.vehicles))
        self._present: dict[int, EquippedVehicle] = {}
        self._teleporting: set[int] = set()
        self._entered: list[int] = []
        self._position_cache: tuple[int, Floats] | None = None
        self._off_road_m = compute_off_road_positions_m(scenario)

        self._session = LibsumoSession(source, {} if config else {"net-file": str(network.path)}, seed)
        try:
            self._demand: Demand = (
                ConfigDemand(config, network, scenario, seed)
                if config
                else RandomDemand(router, network, scenario, seed)
            )
            self._background = BackgroundTraffic(router, network, settings.background, seed)
        except BaseException:
            self.close()
            raise
        self.vehicles = [EquippedVehicle(name, roads, network) for name in self._demand.names]
        self._indexes = {name: index for index, name in enumerate(self._demand.names)}
        self._pending = set(self.absent)  # not yet inserted
        self._remaining_trips = self._demand.trip_counts.copy()  # measured trips, by node index
        self.remaining_trip_count = sum(self._remaining_trips)

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        requests: defaultdict[int, StepRequest] = defaultdict(StepRequest)
        self._traffic_state.advance(now_ms)
        if self._traffic_state.times_s is not self._applied_times_s:
            self._applied_times_s = self._traffic_state.times_s
            self._truth.set_slowdowns(self._applied_times_s / self._router.roads.free_flow_s)
        self._session.advance(now_ms)
        self._truth.advance(now_ms)
        simulation, indexes = libsumo.simulation, self._indexes

        arrived, teleported = simulation.getArrivedIDList(), simulation.getStartingTeleportIDList()
        self._background.replace_arrived(arrived)
        self.counts["teleports"] += len(teleported)
        for index in (indexes[name] for name in teleported if name in indexes):
            self.counts["equipped_teleports"] += 1
            self._teleporting.add(index)
        for index in (indexes[name] for name in simulation.getDepartedIDList() if name in indexes):
            if self.vehicles[index].name in arrived:
                self._discard_trips(index, "off_map")
            else:
                self._insert_vehicle(index, now_ms, requests)
        for index in (indexes[name] for name in arrived if name in indexes):
            self._remove_vehicle(index, now_ms)

        self._entered = []
        get_road = libsumo.vehicle.getRoadID
        for index, car in self._present.items():
            if (road := get_road(car.name)) != car.road or index in self._teleporting:
                self._enter_road(index, road, now_ms, requests)
        for index, request in requests.items():  # the speed has changed since the junction
            request.positions.append((now_ms, self.get_position(index, now_ms)))
        if now_ms < self._measured_ms:
            self.counts["vehicle_seconds"] += len(self.vehicles) - len(self.absent)
        elif now_ms % 60_000 == 0:
            self._expire_trips(now_ms)
        if not self.remaining_trip_count and not self.trip_times_s:
            raise RoadwordError("SUMO could not insert any of the equipped vehicles on a road of the map")
        return requests

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        car = self.vehicles[index]
        if index in self.absent or route == car.route:
            return
        if not (route and route[0] == car.route[0] and route[-1] == car.route[-1] and car.apply_route(route)):
            self.counts["routes_refused"] += 1

    def find_deciding_vehicles(self, time_ms: int) -> list[int]:
        """Return the vehicles that just entered a segment, because SUMO's drivers choose a lane early."""
        return self._entered

    def get_position(self, index: int, now_ms: int) -> RoadPosition:
        car = self.vehicles[index]
        return RoadPosition(car.route[0], 0.0, 0.0) if index in self.absent else car.get_position()

    def get_positions_m(self, now_ms: int) -> Floats:
        if not self._position_cache or self._position_cache[0] != now_ms:
            positions_m = self._off_road_m.copy()
            if indexes := [index for index in self._present if index not in self.absent]:
                points = [libsumo.vehicle.getPosition(self.vehicles[index].name) for index in indexes]
                positions_m[indexes] = self.network.project(np.array(points))
            self._position_cache = (now_ms, positions_m)
        return self._position_cache[1]

    def get_true_times_s(self, now_ms: int) -> Floats:
        return self._truth.times_s

    def close(self) -> None:
        self._session.close()

    def read_route(self, index: int) -> None:
        """Adopt SUMO's route for vehicle `index`, which a device or a rerouter may have changed."""
        car = self.vehicles[index]
        remaining, destination = car.read_remaining_route(), car.route[-1]
        if destination in remaining:
            car.route = remaining[: remaining.index(destination) + 1]

    def get_device_estimate_s(self, segment: int) -> float:
        """Return the rerouting devices' estimate for `segment`. SUMO exposes it only through a vehicle."""
        for car in self._present.values():
            keys = (f"device.rerouting.edge:{name}" for name in self.network.edges[segment])
            return sum(float(libsumo.vehicle.getParameter(car.name, key)) for key in keys)
        return self._router.roads.free_flow_s.item(segment)

    def _insert_vehicle(self, index: int, now_ms: int, requests: defaultdict[int, StepRequest]) -> None:
        car = self.vehicles[index]
        self._pending.discard(index)
        if not self._demand.start_vehicle(index, car, now_ms):
            self._discard_trips(index, "off_map")
            return
        self._present[index] = car
        self.absent.discard(index)
        if self._device_period_s:
            libsumo.vehicle.setParameter(car.name, "has.rerouting.device", "true")
            libsumo.vehicle.setParameter(car.name, "device.rerouting.period", str(self._device_period_s))
            libsumo.vehicle.setRoutingMode(car.name, libsumo.ROUTING_MODE_AGGREGATED)
        elif libsumo.vehicle.getParameter(car.name, "has.rerouting.device") == "true":
            libsumo.vehicle.setParameter(car.name, "device.rerouting.period", "0")  # the node plans the route
        self._begin_trip(index, requests[index])

    def _begin_trip(self, index: int, request: StepRequest) -> None:
        car = self.vehicles[index]
        request.destination = car.route[-1]
        if self._device_period_s:
            libsumo.vehicle.setVia(car.name, self.network.edges[car.route[-1]][:1] if car.extension else [])
            libsumo.vehicle.rerouteTraveltime(car.name, False)
            self.read_route(index)

    def _enter_road(
        self, index: int, road: str, now_ms: int, requests: defaultdict[int, StepRequest]
    ) -> None:
        car, has_teleported = self.vehicles[index], index in self._teleporting
        if road not in self.network.segment_indexes:  # teleporting, or on a road outside the map
            self.absent.add(index)
            self._teleporting.add(index)
            return
        self.absent.discard(index)
        self._teleporting.discard(index)
        destination, arrived = car.route[-1], False
        for time_ms, segment in car.enter_road(road, now_ms):
            self._entered.append(index)
            car.route = car.route[1:] if car.route[1:2] == [segment] else [segment, destination]
            if self._demand.pass_junction(index, segment):
                self._end_trip(index, time_ms)
            arrived |= segment == destination
            request = requests[index]
            if not has_teleported:  # a teleport must not be measured as a traversal
                speed_mps = libsumo.vehicle.getSpeed(car.name)
                request.positions.append((time_ms, RoadPosition(segment, 0.0, speed_mps)))
        if arrived and self._demand.start_next_trip(index, car):
            self._begin_trip(index, requests[index])
        elif self._entered[-1:] == [index]:
            self.read_route(index)

    def _end_trip(self, index: int, time_ms: int) -> None:
        car = self.vehicles[index]
        if self._remaining_trips[index] and car.departed_ms is not None:
            self.trip_times_s.append((time_ms - car.departed_ms) / 1000)
            self.completed_trips.append((index, car.departed_ms, time_ms))
            self._remaining_trips[index] -= 1
            self.remaining_trip_count -= 1
        car.departed_ms = time_ms

    def _remove_vehicle(self, index: int, now_ms: int) -> None:
        if self._present.pop(index, None):
            self.absent.add(index)
            self._end_trip(index, now_ms)
            self._discard_trips(index, "trips_unfinished")

    def _discard_trips(self, index: int, reason: str) -> None:
        self._pending.discard(index)
        self.counts[reason] += self._remaining_trips[index]
        self.remaining_trip_count -= self._remaining_trips[index]
        self._remaining_trips[index] = 0

    def _expire_trips(self, now_ms: int) -> None:
        """Discard the trips that can never complete, so that the run terminates."""
        is_timed_out = now_ms >= self._timeout_ms
        loaded = set(libsumo.vehicle.getLoadedIDList())
        for index in sorted(self._pending):
            if is_timed_out or self.vehicles[index].name not in loaded:
                self._discard_trips(index, "not_inserted")
        for index in self._present if is_timed_out else ():
            # The elapsed time is included, because omitting unfinished trips would bias the mean.
            self.counts["trips_unfinished"] += bool(self._remaining_trips[index])
            self._end_trip(index, now_ms)
            self._discard_trips(index, "trips_unfinished")
