"""Background traffic: unequipped cars on random trips along free-flow routes."""

from collections.abc import Iterable

import numpy as np

from roadword.harness.mobility.sumo.libsumo_session import libsumo
from roadword.harness.mobility.sumo.network import SumoNetwork
from roadword.harness.seeding import create_generator
from roadword.node.roads.routing import Route, Router, trace_route


def add_car(name: str, route: Route, network: SumoNetwork) -> None:
    """Queue the car `name` for insertion. If `route` is not connected in SUMO, it drives the first edge."""
    edges = network.to_edges(route)
    libsumo.route.add(name, edges if network.is_connected(edges) else edges[:1])
    libsumo.vehicle.add(name, name, departLane="best", departPos="free")


class BackgroundTraffic:
    """Maintains `car_count` cars, by starting a new trip whenever one arrives."""

    def __init__(self, router: Router, network: SumoNetwork, car_count: int, seed: int) -> None:
        self._router, self._network, self._seed = router, network, seed
        self._trips: dict[str, tuple[int, int]] = {}  # by SUMO id: (car index, trip index)
        self._origins = np.flatnonzero(np.diff(router.roads.turn_starts))
        for car_index in range(car_count):
            self._start_trip(car_index, 0)

    def replace_arrived(self, arrived: Iterable[str]) -> None:
        """Start the next trip of every background car among the SUMO vehicle names `arrived`."""
        for name in arrived:
            if name in self._trips:
                car_index, trip_index = self._trips.pop(name)
                self._start_trip(car_index, trip_index + 1)

    def _start_trip(self, car_index: int, trip_index: int) -> None:
        rng = create_generator(self._seed, "background", car_index, trip_index)
        name = f"roadword-background-{car_index}-{trip_index}"
        start = int(rng.choice(self._origins))
        costs_s, previous = self._router.compute_tree(self._router.roads.free_flow_s, start)
        destination = int(rng.choice(np.flatnonzero(np.isfinite(costs_s))))
        self._trips[name] = (car_index, trip_index)
        add_car(name, trace_route(previous, start, destination), self._network)
