"""Advances the mobility model, the channel and a fleet through one day of a run."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from roadword.harness.arrival_metrics import ArrivalRecorder
from roadword.harness.days import EPOCH_MS, Day, list_days
from roadword.harness.demand.estimate_sampler import EstimateSampler
from roadword.harness.demand.trace_mobility import TraceMobility
from roadword.harness.fleets.messages import (
    STEP_MS,
    Fleet,
    FleetConfig,
    StepReply,
    StepRequest,
    convert_to_json_types,
)
from roadword.harness.fleets.outages import Outages
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.job import Job, open_mobility
from roadword.harness.metrics import RouteSampler
from roadword.harness.mobility.built_in import BuiltInMobility
from roadword.harness.mobility.gps import GpsReceivers
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.harness.mobility.parking.mobility import ParkingMobility
from roadword.harness.mobility.route_following import RouteFollowers
from roadword.harness.network.channel import Channel
from roadword.harness.network.network_faults import Deliveries, NetworkFaults
from roadword.harness.network.roadside_units import RoadsideUnits
from roadword.harness.observers.radio_observer import RadioObserver
from roadword.harness.observers.trip_log import TripLog
from roadword.harness.playback_recorder import PlaybackRecorder
from roadword.harness.revocation import RevocationTracker
from roadword.node.application import ApplicationEvent
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import ExampleBatch
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Router


class Simulation:
    """The environment of one day of a run. It determines which node receives each frame, in which order.

    The radio and the timers advance by `step_ms`. Samples, fixes and faults occur at multiples of STEP_MS.
    """

    def __init__(
        self, router: Router, job: Job, mobility: MobilityModel | None = None, day: Day | None = None
    ) -> None:
        self.day = day or list_days(job.scenario, job.seed)[0]
        scenario, seed, faults = job.scenario, self.day.seed, job.scenario.faults
        self.measured_ms = max(round(scenario.minutes * 60_000), STEP_MS)
        self.mobility = mobility or open_mobility(router, job, day)
        self._arrivals = (
            ArrivalRecorder(self.mobility) if isinstance(self.mobility, BuiltInMobility) else None
        )
        self.channel = Channel(scenario, router.roads, seed)
        self.trip_log = TripLog(router.roads, self.mobility)
        self._traces = self.mobility if isinstance(self.mobility, TraceMobility) else None
        self.sampler = (
            EstimateSampler(router, self._traces, scenario)
            if self._traces
            else RouteSampler(router, self.mobility, scenario)
        )
        self.recorder = None
        if job.playback:
            self.recorder = PlaybackRecorder(router.roads, scenario, self.mobility, self.measured_ms)
        self.units = self._gps = self._outages = self._followers = None
        self._network_faults = self._revocation = None
        self._has_nodes = job.policy not in REFERENCE_POLICIES
        if self._has_nodes:
            if scenario.roadside.rsu_count:
                self.units = RoadsideUnits(router, scenario)
            if scenario.gps.noise_m:
                self._gps = GpsReceivers(router.roads, scenario.gps, seed)
            if faults.crashes_per_hour or faults.gps_outages_per_hour:
                self._outages = Outages(scenario, seed)
            if (self._gps or self._outages) and not scenario.parking:  # ParkingMobility merges routes itself
                self._followers = RouteFollowers(router, self.mobility)
            if faults.delay_share or faults.duplicate_share or faults.partitions:
                self._network_faults = NetworkFaults(scenario, seed)
            if scenario.revocation:
                self._revocation = RevocationTracker(scenario.revocation, scenario.node_count)
        self.radio_observer = (
            RadioObserver(self.channel.model, self.day.start_ms) if self._has_nodes else None
        )
        self.step_ms = scenario.channel.step_ms if self._has_nodes else STEP_MS
        is_event_driven = isinstance(self.mobility, BuiltInMobility) and not (scenario.parking or self._gps)
        self._mobility_step_ms = self.step_ms if is_event_driven else STEP_MS
        clock_errors_ms = FleetConfig(router.roads, job.policy, scenario, job.seed).skews_ms
        self.skews_ms = [self.day.start_ms - EPOCH_MS + error_ms for error_ms in clock_errors_ms]
        self._has_skews = self._has_nodes and any(self.skews_ms)
        self.now_ms = 0
        self.air_bytes = 0
        self._absent_ms = 0  # summed over the vehicles
        self.examples: defaultdict[int, list[ExampleBatch]] = defaultdict(list)  # by node index
        self.application_events: list[tuple[int, ApplicationEvent]] = []  # of the last step, with node index
        self._inputs: list[tuple[int, str, Any]] = []
        self._in_flight: Deliveries = []
        self._recent_senders: list[int] = []  # since the previous multiple of STEP_MS, for the playback
        self._recent_receivers: list[list[int]] = []
        self._position_cache: tuple[int, Floats] | None = None
        self._timer_steps = [-1] * scenario.node_count
        self._timers: defaultdict[int, list[int]] = defaultdict(list)  # by step; may contain stale entries
        self._trip_count = self.mobility.remaining_trip_count

    @property
    def progress(self) -> float:
        """The completed fraction of the run, from 0 to 1."""
        remaining_fraction = self.mobility.remaining_trip_count / self._trip_count
        return (min(self.now_ms / self.measured_ms, 1) + 1 - remaining_fraction) / 2

    def queue_input(self, index: int, application: str, data: Any) -> None:
        """Pass the JSON-encodable `data` to `application` on node `index` in the next step.

        The input is discarded if the node is off in that step, or if the policy is a reference policy.
        """
        if index not in range(len(self._timer_steps)):
            raise RoadwordError(f"index must be from 0 to {len(self._timer_steps) - 1}, got {index}")
        if self._has_nodes:
            self._inputs.append((int(index), application, convert_to_json_types(data, application)))

    def step(self, fleet: Fleet) -> None:
        """Advance the mobility model, `fleet` and the channel by `step_ms`."""
        now_ms = self.now_ms
        requests, active = self._build_requests(now_ms)
        self._add_positions(now_ms, requests, active)
        senders, sizes, frames = self._apply_replies(now_ms, fleet.step(now_ms, requests))
        receivers = (
            self.channel.deliver_frames(now_ms, senders, sizes, self._get_positions_m()) if frames else []
        )
        self._in_flight = list(zip(frames, receivers, strict=True))
        if self._network_faults:
            self._in_flight = self._network_faults.apply_faults(now_ms, senders, self._in_flight)
        if now_ms < self.measured_ms:
            self._measure_step(fleet, senders, frames, receivers)
        self.now_ms += self.step_ms
        if self._traces and (idle_ms := self._traces.get_idle_ms(self.now_ms)):
            self.now_ms += idle_ms
            self._absent_ms += idle_ms * len(self.mobility.absent)

    def _measure_step(
        self, fleet: Fleet, senders: list[int], frames: list[Any], receivers: list[list[int]]
    ) -> None:
        now_ms, end_ms, absent = self.now_ms, self.now_ms + self.step_ms, self.mobility.absent
        self.air_bytes = self.channel.air_bytes
        self._absent_ms += self.step_ms * len(absent)
        if self.recorder:
            self._recent_senders += senders
            self._recent_receivers += receivers
        if now_ms % STEP_MS == 0:
            self._take_samples(fleet)
        if radio := self.radio_observer:
            if frames:
                key = getattr(fleet, "key", None)
                radio.record_frames(now_ms, senders, frames, receivers, self._get_positions_m(), key)
            if end_ms >= radio.interval_end_ms or end_ms >= self.measured_ms:
                radio.end_interval(end_ms, self._absent_ms, absent, self._get_positions_m())

    def _take_samples(self, fleet: Fleet) -> None:
        now_ms, mobility = self.now_ms, self.mobility
        self.sampler.sample_routes(now_ms, fleet)
        if self.radio_observer:
            for index in self.sampler.get_due_vehicles(now_ms):
                if index not in mobility.absent:
                    self.radio_observer.dissemination.sample_ages(
                        now_ms, index, mobility.vehicles[index].route
                    )
        if self.recorder:
            if self.recorder.is_due(now_ms):
                links = self._recent_senders, self._recent_receivers
                self.recorder.record_frame(now_ms, fleet, self._get_positions_m(), *links)
            self._recent_senders, self._recent_receivers = [], []

    def _build_requests(self, now_ms: int) -> tuple[defaultdict[int, StepRequest], list[int]]:
        """Return this step's requests, and the indexes of the nodes that need a current position.

        The requests are a defaultdict, so indexing it schedules a node.
        """
        is_moving, step = now_ms % self._mobility_step_ms == 0, now_ms // self.step_ms
        requests = self.mobility.advance(now_ms) if is_moving else defaultdict(StepRequest)
        self.trip_log.record_destinations(now_ms, requests)
        if self._followers:
            self._followers.record_destinations(requests)
        if self._outages:
            self._outages.advance(now_ms, requests)
        for index, application, data in self._inputs:
            requests[index].inputs.append((application, data))
        self._inputs.clear()
        if self._revocation:
            self._revocation.update_requests(now_ms, requests)
        active = [*requests]
        for frame, receivers in self._in_flight:
            for index in receivers:
                requests[index].frames.append(frame)
        for index in self._timers.pop(step, ()):
            if self._timer_steps[index] == step:
                requests[index]
                active.append(index)
        for index in self.sampler.get_due_vehicles(now_ms) if now_ms % STEP_MS == 0 else ():
            requests[index].is_sampled = True
        if self.units:
            self.units.update_requests(now_ms, requests, self._outages.down if self._outages else frozenset())
            active += self.units.numbers
        return requests, active

    def _add_positions(self, now_ms: int, requests: defaultdict[int, StepRequest], active: list[int]) -> None:
        """Remove the `requests` of nodes that are off, and add a position for the `active` ones."""
        mobility, rsu_positions = self.mobility, self.units.road_positions if self.units else {}
        position_ms = now_ms - now_ms % self._mobility_step_ms
        if self._gps and position_ms < now_ms:  # between fixes, vehicles get no position
            active = [index for index in active if index in rsu_positions]
        elif self._gps:
            vehicle_positions_m = self._get_positions_m()[: len(mobility.vehicles)]
            for index, fix in enumerate(self._gps.generate_fixes(vehicle_positions_m)):
                request = requests[index]
                request.positions, request.fix = [], (now_ms, fix)
        for inactive in (mobility.absent, self._outages.down if self._outages else ()):
            for index in requests.keys() & inactive if inactive else ():
                del requests[index]
        for index in active:
            if index in requests and not ((request := requests[index]).positions or request.fix):
                position = rsu_positions.get(index) or mobility.get_position(index, position_ms)
                if position:
                    request.positions.append((position_ms, position))
        if self._outages:
            self._outages.suppress_positions(now_ms, requests)
        if self._has_skews:
            for index, request in requests.items():
                request.skew_ms = self.skews_ms[index]

    def _apply_replies(
        self, now_ms: int, replies: Iterable[tuple[int, StepReply]]
    ) -> tuple[list[int], list[int], list[Any]]:
        """Apply the routes and timers in `replies`. Return each frame's sender, size and content."""
        set_route, timer_steps = (self._followers or self.mobility).set_route, self._timer_steps
        senders, sizes, frames, self.application_events = [], [], [], []
        step_ms = self.step_ms
        for index, reply in replies:
            if reply.examples and now_ms < self.measured_ms:
                self.examples[index] += reply.examples
            if reply.application_events:
                self.application_events += [(index, event) for event in reply.application_events]
            if reply.arrival:
                self.trip_log.record_prediction(now_ms, index, reply.arrival.remaining_s)
                if self._arrivals:
                    self._arrivals.record_estimate(index, reply.arrival, now_ms)
            if reply.manifest_version and self._revocation:
                self._revocation.record_reply(now_ms, index, reply)
            if reply.route is not None:
                previous_route = self.mobility.vehicles[index].route
                set_route(index, reply.route, now_ms)
                self.trip_log.record_route(now_ms, index, previous_route)
            next_timer_ms = reply.next_timer_ms
            timer_step = -(-next_timer_ms // step_ms) if next_timer_ms > now_ms else now_ms // step_ms + 1
            if timer_step != timer_steps[index]:
                timer_steps[index] = timer_step
                self._timers[timer_step].append(index)
            for size, frame in reply.frames:
                senders.append(index)
                sizes.append(size)
                frames.append(frame)
        if self._followers:
            self._followers.start_unrouted_trips(now_ms)
        return senders, sizes, frames

    def _get_positions_m(self) -> Floats:
        """Return the projected coordinates of all nodes in this step."""
        position_ms = self.now_ms - self.now_ms % self._mobility_step_ms
        if not self._position_cache or self._position_cache[0] != position_ms:
            positions_m = self.mobility.get_positions_m(position_ms)
            if self.units:
                positions_m = np.concatenate([positions_m, self.units.positions_m])
            self._position_cache = position_ms, positions_m
        return self._position_cache[1]

    def compute_metrics(self) -> dict[str, float]:
        """Return the value of each name in METRICS, and of the arrival and parking metrics that apply."""
        on_road_ms = len(self.mobility.vehicles) * self.measured_ms - self._absent_ms
        vehicle_hours = max(on_road_ms, STEP_MS) / 3_600_000
        return {
            "trip_s": fmean(self.mobility.trip_times_s),
            **self.sampler.compute_means(),
            "air_bytes_per_vehicle_hour": self.air_bytes / vehicle_hours,
            **(self._arrivals.compute_means() if self._arrivals else {}),
            **(self.mobility.compute_metrics() if isinstance(self.mobility, ParkingMobility) else {}),
        }

    def get_counts(self) -> dict[str, int]:
        """Return the numbers of trips and frames, and the mobility model's own counts."""
        return {
            "trips": len(self.mobility.trip_times_s),
            **({"predicted_trips": len(self._arrivals.list_outcomes())} if self._arrivals else {}),
            **self.channel.counts,
            **(self._revocation.get_counts() if self._revocation else {}),
            **getattr(self.mobility, "counts", {}),
        }
