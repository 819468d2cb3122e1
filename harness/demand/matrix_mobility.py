"""The built-in mobility model, with one vehicle for each trip of an origin-destination matrix."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle

import numpy as np

from roadword.harness.days import Day, list_days
from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.built_in import BuiltInMobility
from roadword.harness.mobility.mobility_model import compute_off_road_positions_m
from roadword.harness.scenario import Scenario
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Route, Router


class MatrixMobility(BuiltInMobility):
    """A vehicle is absent before its departure and after its arrival. Buses on lines are always present."""

    absent: set[int]

    def __init__(self, router: Router, scenario: Scenario, seed: int, day: Day | None = None) -> None:
        from roadword.harness.demand.matrix import load_matrix  # slow to import

        assert scenario.matrix
        day_seed = (day or list_days(scenario, seed)[0]).seed
        buses = range(scenario.correct_vehicle_count - scenario.bus_count, scenario.correct_vehicle_count)
        indexes = [index for index in range(scenario.vehicles) if index not in buses]
        duration_ms = max(round(scenario.minutes * 60_000), 1)
        trips = load_matrix(scenario.matrix, router.roads).sample_trips(len(indexes), duration_ms, day_seed)
        self._trips = dict(zip(indexes, trips, strict=True))
        super().__init__(router, scenario, seed, day)
        self._pending = sorted(((trip.departure_ms, i) for i, trip in self._trips.items()), reverse=True)
        self.absent = set(indexes)
        self._is_absent = np.zeros((scenario.vehicles, 1), np.bool_)
        self._is_absent[indexes] = True
        self._off_road_m = compute_off_road_positions_m(scenario)

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        requests = super().advance(now_ms)
        for index in [index for index, request in requests.items() if request.destination is not None]:
            del requests[index]  # it has arrived, or the run is starting
            self.absent.add(index)
            self._is_absent[index] = True
        while self._pending and self._pending[-1][0] <= now_ms:
            index = self._pending.pop()[1]
            requests[index].destination = self._trips[index].destination
            self.absent.remove(index)
            self._is_absent[index] = False
        return requests

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        if index not in self.absent:
            super().set_route(index, route, now_ms)

    def get_positions_m(self, now_ms: int) -> Floats:
        return np.where(self._is_absent, self._off_road_m, super().get_positions_m(now_ms))

    def _plan_trips(
        self, router: Router, scenario: Scenario, seed: int, index: int
    ) -> tuple[Iterator[int], int]:
        if not (trip := self._trips.get(index)):
            return super()._plan_trips(router, scenario, seed, index)
        return cycle((trip.origin, trip.destination)), int(index < scenario.measured_vehicle_count)
