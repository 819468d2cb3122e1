"""The trips of the equipped vehicles: from a SUMO configuration, or random."""

from collections import deque
from typing import Protocol

from roadword.harness.mobility.sumo.background import add_car
from roadword.harness.mobility.sumo.config import SumoConfig
from roadword.harness.mobility.sumo.equipped_vehicle import EquippedVehicle
from roadword.harness.mobility.sumo.libsumo_session import libsumo
from roadword.harness.mobility.sumo.network import SumoNetwork
from roadword.harness.mobility.sumo.route_file_parser import list_eligible_cars
from roadword.harness.mobility.trips import count_measured_trips, generate_itinerary
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.routing import Route, Router

MIN_EXTENSION_M = 300.0


class Demand(Protocol):
    names: list[str]  # SUMO's vehicle ids, by node index
    trip_counts: list[int]  # the number of measured trips, by node index

    def start_vehicle(self, index: int, car: EquippedVehicle, now_ms: int) -> bool:
        """Give the newly inserted `car` its first route. Return False if a node cannot route it."""

    def pass_junction(self, index: int, segment: int) -> bool:
        """Return whether vehicle `index` completes a trip by entering `segment`."""

    def start_next_trip(self, index: int, car: EquippedVehicle) -> bool:
        """Route `car`, which has entered its destination, to the next one. Return whether there is one."""


class ConfigDemand:
    """Each equipped vehicle makes one trip, between the endpoints of its configured route."""

    def __init__(self, config: SumoConfig, network: SumoNetwork, scenario: Scenario, seed: int) -> None:
        self._network = network
        available = list_eligible_cars(config, scenario.minutes)
        if len(available) < scenario.vehicles:
            raise RoadwordError(f"{config.path}: {len(available)} cars, but vehicles is {scenario.vehicles}")
        selected = create_generator(seed, "equipped").permutation(len(available))[: scenario.vehicles]
        self.names = [available[index] for index in selected.tolist()]
        self.trip_counts = [int(i < scenario.measured_vehicle_count) for i in range(scenario.vehicles)]

    def start_vehicle(self, index: int, car: EquippedVehicle, now_ms: int) -> bool:
        edges, road = libsumo.vehicle.getRoute(car.name), libsumo.vehicle.getRoadID(car.name)
        is_on_map = self._network.is_connected(edges) and road in self._network.starts
        if not is_on_map or libsumo.vehicle.getStops(car.name):
            return False
        car.initialize_position()
        car.route = car.read_remaining_route()
        car.departed_ms = now_ms - 1000 * libsumo.vehicle.getDepartDelay(car.name)
        return True

    def pass_junction(self, index: int, segment: int) -> bool:
        return False

    def start_next_trip(self, index: int, car: EquippedVehicle) -> bool:
        return False


class RandomDemand:
    """The trips of the built-in mobility model. A trip ends when the vehicle exits its destination."""

    def __init__(self, router: Router, network: SumoNetwork, scenario: Scenario, seed: int) -> None:
        self._router = router
        indexes = range(scenario.vehicles)
        self.names = [f"roadword-{index}" for index in indexes]
        self.trip_counts = [count_measured_trips(router, scenario, seed, index) for index in indexes]
        self._itineraries = [generate_itinerary(router.roads, seed, index) for index in indexes]
        self._destinations = [deque([next(itinerary)]) for itinerary in self._itineraries]  # not yet entered
        self._is_at_destination = [True] * scenario.vehicles
        for index, name in enumerate(self.names):
            start = self._destinations[index].popleft()
            add_car(name, self._find_route(start, self._get_destination(index, 0)), network)

    def start_vehicle(self, index: int, car: EquippedVehicle, now_ms: int) -> bool:
        car.initialize_position()
        return self.start_next_trip(index, car)

    def pass_junction(self, index: int, segment: int) -> bool:
        has_left = self._is_at_destination[index]
        self._is_at_destination[index] = segment == self._get_destination(index, 0)
        if self._is_at_destination[index]:
            self._destinations[index].popleft()
        return has_left

    def start_next_trip(self, index: int, car: EquippedVehicle) -> bool:
        route, offset = self._find_route(car.route[0], self._get_destination(index, 0)), 0
        car.extension = []
        while self._router.roads.length_m[car.extension].sum() < MIN_EXTENSION_M:
            car.extension += self._find_route(*(self._get_destination(index, offset + i) for i in (0, 1)))[1:]
            offset += 1
        return car.apply_route(route)

    def _get_destination(self, index: int, offset: int) -> int:
        while len(self._destinations[index]) <= offset:
            self._destinations[index].append(next(self._itineraries[index]))
        return self._destinations[index][offset]

    def _find_route(self, start: int, destination: int) -> Route:
        return self._router.find_route(self._router.roads.free_flow_s, start, destination)
