"""Reference policies: idealized baselines that run no protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from roadword.harness.days import Day
from roadword.harness.fleets.messages import STEP_MS, ArrivalEstimate, FleetConfig, StepReply, StepRequest
from roadword.harness.measured.loading import load_measured_times
from roadword.harness.measured.travel_times import SLOT_MS
from roadword.node.gossip.timestamp import NEVER
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Router, compute_cost_s
from roadword.node.traffic.measurement.exact_position_tracker import ExactPositionTracker
from roadword.node.traffic.route_planner import RoutePlanner

DEVICE_POLICY = "sumo-device"
HISTORICAL_POLICY = "historical"
FREE_FLOW_POLICY = "free-flow"


class MobilityView(Protocol):
    """The part of a mobility model that a reference policy reads."""

    def find_deciding_vehicles(self, time_ms: int) -> list[int]: ...
    def get_positions_m(self, now_ms: int) -> Floats: ...
    def get_true_times_s(self, now_ms: int) -> Floats: ...


class ReferencePolicy(ABC):
    description: str

    def __init__(self, config: FleetConfig, router: Router, mobility: MobilityView, day: Day) -> None:
        self._mobility = mobility
        self._planners = [RoutePlanner(router) for _ in range(config.scenario.vehicles)]
        self._is_stale = np.zeros(config.scenario.vehicles, np.bool_)

    @abstractmethod
    def _update_estimates(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        """Process this step's `requests`, and mark the vehicles whose estimates changed as stale."""

    @abstractmethod
    def _get_times_s(self, index: int) -> Floats: ...

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        self._update_estimates(now_ms, requests)
        deciding = set(self._mobility.find_deciding_vehicles(now_ms + STEP_MS))
        for index, request in requests.items():
            for _, position in request.positions:
                self._planners[index].update_segment(position.segment)
            if request.destination is not None:
                self._planners[index].set_destination(request.destination)
            if request.destination is not None or request.is_sampled:
                deciding.add(index)
        # Planning lazily, before a junction or a sample, gives the same routes as planning eagerly.
        for index in sorted(deciding):
            planner = self._planners[index]
            is_departing = index in requests and requests[index].destination is not None
            if self._is_stale[index] or is_departing:
                planner.update_route(self._get_times_s(index))
                self._is_stale[index] = False
                reply = StepReply([], planner.route, NEVER)
                if is_departing and planner.route:
                    trip_s = compute_cost_s(planner.route, self._get_times_s(index))
                    reply.arrival = ArrivalEstimate(trip_s, trip_s, trip_s)
                yield index, reply

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        return {i: self._get_times_s(i).take(segments).tolist() for i, segments in queries.items()}


class OraclePolicy(ReferencePolicy):
    description = "knows every road's true time"
    _truth_s: Floats | None = None

    def _update_estimates(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        truth_s = self._mobility.get_true_times_s(now_ms)
        if truth_s is not self._truth_s:
            self._truth_s = truth_s
            self._is_stale[:] = True

    def _get_times_s(self, index: int) -> Floats:
        assert self._truth_s is not None
        return self._truth_s


class FreeFlowPolicy(ReferencePolicy):
    description = "assumes free flow on every road; no radio and no learning"

    def __init__(self, config: FleetConfig, router: Router, mobility: MobilityView, day: Day) -> None:
        super().__init__(config, router, mobility, day)
        self._times_s = router.roads.free_flow_s

    def _update_estimates(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        pass

    def _get_times_s(self, index: int) -> Floats:
        return self._times_s


class HistoricalPolicy(ReferencePolicy):
    description = "knows each road's typical time from earlier days; no radio"

    def __init__(self, config: FleetConfig, router: Router, mobility: MobilityView, day: Day) -> None:
        super().__init__(config, router, mobility, day)
        settings = config.scenario.measured
        assert settings
        self._measured_times = load_measured_times(settings, router.roads)
        self._offsets_ms = self._measured_times.list_history_offsets_ms(day.start, settings.aware_start)
        self._start_ms, self._until_ms = day.start_ms, round(settings.aware_start.timestamp() * 1000)
        self._slot, self._times_s = -1, router.roads.free_flow_s

    def _update_estimates(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        utc_ms = self._start_ms + now_ms
        if utc_ms // SLOT_MS != self._slot:
            self._slot = utc_ms // SLOT_MS
            self._times_s = self._measured_times.compute_typical_times_s(
                utc_ms, self._offsets_ms, self._until_ms
            )
            self._is_stale[:] = True

    def _get_times_s(self, index: int) -> Floats:
        return self._times_s


class UnlimitedPolicy(ReferencePolicy):
    """Each vehicle uses the newest measurement of each segment that has reached its connected component."""

    description = "connected vehicles share everything at once"

    def __init__(self, config: FleetConfig, router: Router, mobility: MobilityView, day: Day) -> None:
        super().__init__(config, router, mobility, day)
        roads, scenario, vehicle_count = router.roads, config.scenario, config.scenario.vehicles
        self._range_m = scenario.node.range_m
        self._trackers = [ExactPositionTracker(roads) for _ in range(vehicle_count)]
        self._stopping_vehicles = range(scenario.measured_vehicle_count, scenario.correct_vehicle_count)
        # Measurements are indexed in order, after the free-flow times, so a merge is a maximum.
        self._measured_s = roads.free_flow_s.copy()
        self._next_index = len(roads)
        self._newest: NDArray[np.int32] = np.tile(np.arange(len(roads), dtype=np.int32), (vehicle_count, 1))
        self._components = np.arange(vehicle_count, dtype=np.int32)

    def _update_estimates(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        self._merge_components(now_ms)
        for index, request in requests.items():
            # Travel times that include bus stops are ignored.
            for time_ms, position in () if index in self._stopping_vehicles else request.positions:
                if traversal := self._trackers[index].update_position(time_ms, position):
                    if self._next_index == len(self._measured_s):
                        self._measured_s = np.resize(self._measured_s, 2 * self._next_index)
                    self._measured_s[self._next_index] = (traversal.left_ms - traversal.entered_ms) / 1000
                    members = np.flatnonzero(self._components == self._components[index])
                    self._newest[members, traversal.segment] = self._next_index
                    self._is_stale[members] = True
                    self._next_index += 1

    def _merge_components(self, now_ms: int) -> None:
        tree = cKDTree(self._mobility.get_positions_m(now_ms))
        pairs = tree.query_pairs(self._range_m, output_type="ndarray")
        first, second = pairs.T
        links = coo_array((np.ones(len(pairs)), (first, second)), shape=(len(self._components),) * 2)
        _, components = connected_components(links, directed=False)
        for component in np.unique(components[first[self._components[first] != self._components[second]]]):
            members = np.flatnonzero(components == component)
            self._newest[members] = self._newest[members].max(axis=0)
            self._is_stale[members] = True
        self._components = components

    def _get_times_s(self, index: int) -> Floats:
        times_s: Floats = self._measured_s.take(self._newest[index])
        return times_s


class SumoDevicePolicy:
    """SUMO routes the vehicles, so this fleet only reads routes and estimates from a SumoMobility."""

    description = "SUMO's rerouting device, which sees the recent speed on every road"

    def __init__(self, config: FleetConfig, router: Router, mobility: Any, day: Day) -> None:
        self._mobility = mobility

    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterator[tuple[int, StepReply]]:
        for index, request in requests.items():
            if request.is_sampled:
                self._mobility.read_route(index)
        return iter(())

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        queried = {segment for segments in queries.values() for segment in segments}
        times_s = {segment: self._mobility.get_device_estimate_s(segment) for segment in queried}
        return {index: [times_s[segment] for segment in segments] for index, segments in queries.items()}


REFERENCE_POLICIES: dict[
    str, type[FreeFlowPolicy | HistoricalPolicy | OraclePolicy | UnlimitedPolicy | SumoDevicePolicy]
] = {
    FREE_FLOW_POLICY: FreeFlowPolicy,
    HISTORICAL_POLICY: HistoricalPolicy,
    "unlimited": UnlimitedPolicy,
    "oracle": OraclePolicy,
    DEVICE_POLICY: SumoDevicePolicy,
}
