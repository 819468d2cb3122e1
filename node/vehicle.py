"""`Node`: one Peer and its applications, with no I/O.

Pass it positions, frames and a destination. Then call `handle_timer`, send the frames that it returns, handle
the events, and call it again at `next_timer_ms` or after the next input.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from roadword.node.application import RoadRankingContext, VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.events import Event
from roadword.node.gossip.example_labeler import ExampleLabeler
from roadword.node.gossip.frames import MAX_SPEED_MPS, Frame
from roadword.node.gossip.neighbour_table import MAX_SKEW_S
from roadword.node.gossip.peer import Peer
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.ranking.online_ranker import OnlineRanker
from roadword.node.gossip.reports import (
    FORECAST,
    MAX_HORIZON_MIN,
    MAX_TRAVEL_DS,
    TYPICAL,
    Kind,
    Report,
    quantize_travel_time,
)
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.network import Floats
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.routing import Route, Router
from roadword.node.roads.vehicle_router import RoadPoint, Span, VehicleRouter
from roadword.node.settings import NodeSettings
from roadword.node.snapshot import ModelState, Snapshot
from roadword.node.traffic.application import TravelTimeApplication
from roadword.node.traffic.features import ONLINE_SCALES
from roadword.node.traffic.guidance.approach import Approach, ApproachFinder
from roadword.node.traffic.guidance.route_following import follow_route
from roadword.node.traffic.label_functions import DEFAULT_GOAL
from roadword.node.traffic.route_planner import RouteEstimate, create_planner


class RouteChanged(Event, frozen=True):
    """The node planned a different route; an empty one means that there is none."""

    route: Route


class Output(msgspec.Struct, frozen=True, gc=False):
    """The `frames` to broadcast, the `events` since the last output, and the next monotonic deadline."""

    frames: list[Frame]
    events: Sequence[Event]
    next_timer_ms: int


class Node:
    """`seed` is the only source of randomness, and must be new at each boot."""

    def __init__(
        self,
        router: Router,
        policy: Policy,
        settings: NodeSettings,
        seed: bytes,
        mono_ms: int,
        role: Role = Role.VEHICLE,
    ) -> None:
        self.roads, self.router = router.roads, router
        self.map_tag = int(router.roads.digest[:4], 16) or 1
        self._policy, self._settings, self._features = policy, settings, policy.load_features(settings)
        self._planner = create_planner(router)
        self.approach: Approach | None = None  # while the fix matches no road, on the way to a point
        self._approach_finder: ApproachFinder | None = None
        self._unmatched_fix: GpsFix | None = None
        self._route_point: RoadPoint | None = None  # the position that the planner has from the last fix
        if policy.estimator.spreads_routes:
            self._planner.enable_spreading(settings.traffic.routing, RandomStream(seed, "costs").draw_bits())
        self._online_ranker = None
        if settings.learn_online:
            self._online_ranker = OnlineRanker(policy.ranker, ONLINE_SCALES, settings.online_learning)
        strategy, ranker = policy.strategy if policy.radio else None, self._online_ranker or policy.ranker
        self._peer = Peer(self, strategy, ranker, settings, role, seed, mono_ms)
        if settings.goal or settings.learn_online:
            self._peer.labeler = ExampleLabeler(self._online_ranker, bool(settings.goal))
        self._reporter = policy.reporter(router.roads, settings.traffic, self._peer, seed, role)
        self._max_utc_ms = 0  # no stored report is more than MAX_SKEW_S ahead of it
        self._create_applications()

    @property
    def position(self) -> RoadPosition | None:
        return self._reporter.position

    @property
    def destination(self) -> int | None:
        return self._planner.destination

    @property
    def goals(self) -> Sequence[RoadPoint]:
        """The argument of `set_goals`, until the destination is set in another way."""
        return self._planner.goals

    @property
    def route_start(self) -> RoadPoint | None:
        """The vehicle's position on the map, or the point at which it will join a road nearby."""
        if position := self.position:
            return self._route_point or RoadPoint(position.segment, position.offset_m)
        return self.approach.point if self.approach and self.approach.starts_route else None

    @property
    def route(self) -> Route:
        return self._planner.route

    @property
    def spans(self) -> list[Span]:
        """The part of each segment in `route` that the vehicle drives, as of the last search."""
        return self._planner.get_spans()

    @property
    def travel_times_s(self) -> Floats:
        """The estimate for every segment. Callers must not modify it."""
        return self._estimator.times_s

    @property
    def reports(self) -> Sequence[Report]:
        """The database, including arrivals that the next ranking may evict."""
        return self._peer.database.reports

    @property
    def evidence(self) -> Mapping[int, Report]:
        """The reports behind `travel_times_s`, by id."""
        return self._estimator.evidence

    @property
    def counters(self) -> Counter[str]:
        return self._peer.counters

    def count_neighbours(self, now: Timestamp) -> int:
        """Return the number of pseudonyms received in the last 30 s."""
        return self._peer.neighbours.count_neighbours(now.mono_ms)

    def compute_times_without_forecasts_s(self) -> Floats | None:
        """Return `travel_times_s` without forecasts, or None if the estimator does not support that."""
        return self._estimator.compute_times_without_forecasts_s()

    def get_route_estimate(self) -> RouteEstimate | None:
        """Return the remaining time on the route, or None without a route or a `route_start`."""
        if not (start := self.route_start):
            return None
        return self._planner.estimate_route(self._estimator, start.offset_m)

    def find_private_reports(self) -> list[Report]:
        """Return own reports near the vehicle. They must not be stored, since the drive may end here."""
        return self._reporter.privacy.find_nearby_reports() if self._reporter.privacy else []

    def update_position(self, now: Timestamp, position: RoadPosition) -> None:
        """Set an exact `position`, as a simulation knows it."""
        self._route_point = None
        self._planner.update_segment(position.segment, position.offset_m)
        self._reporter.update_position(now, position)

    def update_gps_fix(self, now: Timestamp, fix: GpsFix) -> None:
        """Set the position from a receiver's `fix`, by map matching."""
        self._reporter.update_gps_fix(now, fix)
        previous, self._route_point = self._route_point, None
        if position := self._reporter.position:
            point = RoadPoint(position.segment, position.offset_m)
            if self.goals:
                point = self._route_point = follow_route(
                    self.roads, self.spans, previous or point, point, fix
                )
            self._planner.update_segment(*point)
        self._unmatched_fix = None if position else fix

    def clear_position(self) -> None:
        """Record that the position is unknown."""
        self._reporter.position, self._reporter.check_ms = None, NEVER
        self._unmatched_fix = None

    def end_drive(self, now: Timestamp) -> None:
        """Record that no more fixes will arrive."""
        self._reporter.end_drive(now)

    def set_destination(self, destination: int | None) -> None:
        """Plan a route to the end of the segment `destination`, or none."""
        self._planner.set_destination(destination)

    def set_goals(self, goals: Sequence[RoadPoint]) -> None:
        """Plan a route to one point, given as `goals` on each segment through it. Needs a VehicleRouter."""
        assert isinstance(self.router, VehicleRouter)
        self._planner.set_goals(goals)
        self._approach_finder = ApproachFinder(self.router, goals)

    def set_fixed_route(self, route: Route) -> None:
        """Follow `route` regardless of the estimates."""
        self._planner.set_fixed_route(route)

    def receive_frames(self, now: Timestamp, frames: Sequence[Frame]) -> None:
        """Process `frames` from the radio."""
        if now.utc_ms is None:
            self.counters["frame_before_clock"] += len(frames)
        else:
            self._peer.receive_frames(now.mono_ms, now.utc_ms, frames)

    def receive_backhaul_frames(self, now: Timestamp, frames: Sequence[Frame]) -> None:
        """Process `frames` from a wired link. They may be late, and their senders are not neighbours."""
        for frame in frames:
            if now.utc_ms is None:
                self.counters["frame_before_clock"] += 1
            else:
                frame = frame._replace(flood=True, digest=b"", sender_features=b"")
                self._peer.process_frame(now.mono_ms, now.utc_ms, frame, True, True)

    def forecast(self, now: Timestamp, segment: int, travel_s: float, horizon_min: int) -> None:
        """Publish that `segment` is expected to take `travel_s`, `horizon_min` minutes from `now`."""
        horizon_min = min(horizon_min, MAX_HORIZON_MIN)
        self._reporter.create_report(now, segment, FORECAST, quantize_travel_time(travel_s), horizon_min)

    def create_report(self, now: Timestamp, segment: int, kind: int, value: int, extra: int = 0) -> None:
        """Publish a report of `kind` on `segment`, with a 16-bit `value` and an 8-bit `extra`.

        With a GPS receiver, the report is withheld near the start and the end of a drive.
        """
        if not (0 <= value <= MAX_TRAVEL_DS and 0 <= extra <= MAX_HORIZON_MIN):
            raise RoadwordError(f"value ({value}) must be 0 to {MAX_TRAVEL_DS}, and extra ({extra}) 0 to 255")
        if kind not in Kind and not any(kind in app.kinds for app in self._applications.values()):
            raise RoadwordError(f"kind ({kind}) belongs to no application of this node")
        self._reporter.create_report(now, segment, kind, value, extra)

    def publish_report(self, now: Timestamp, report: Report) -> None:
        """Publish a complete `report` as this node's own."""
        if now.utc_ms is not None:
            self._peer.publish_report(report, self.roads.index_of[report.segment_id], now.mono_ms, now.utc_ms)

    def emit_event(self, event: Event) -> None:
        """Add `event` to the next output."""
        self._peer.events.append(event)

    def send_input(self, now: Timestamp, name: str, data: Any) -> None:
        """Pass `data`, in JSON's types, to the application `name`. Raises RoadwordError if it is invalid."""
        application = self._get_application(name)
        try:
            data = msgspec.convert(data, application.input_type)
        except msgspec.ValidationError as error:
            raise RoadwordError(f"invalid input for the application {name!r}: {error}") from None
        application.handle_input(now, data)

    def get_output(self, now: Timestamp, name: str) -> Any:
        """Return the current result of the application `name`."""
        return self._get_application(name).get_output(now)

    def handle_timer(self, now: Timestamp) -> Output:
        """Do all work that is due at `now`."""
        mono_ms, utc_ms, peer = now.mono_ms, now.utc_ms, self._peer
        frames, timer_ms = [], NEVER
        if utc_ms is not None:
            if utc_ms > self._max_utc_ms:
                self._max_utc_ms = utc_ms
            elif utc_ms < self._max_utc_ms - 1000 * MAX_SKEW_S:
                self._discard_future_reports(now, utc_ms)
            reporter, estimator = self._reporter, self._estimator
            if mono_ms >= reporter.check_ms:
                reporter.check_progress(now)
            estimator.update_estimates(utc_ms)
            if self._applications:
                timer_ms = min([application.handle_timer(now) for application in self._applications.values()])
            frames = peer.transmit_frames(mono_ms, utc_ms)
            timer_ms = min(
                timer_ms, peer.broadcast_ms, mono_ms + estimator.update_utc_ms - utc_ms, reporter.check_ms
            )
        if self._approach_finder:
            self._update_approach(self._approach_finder, utc_ms)
        if self._planner.update_route(self._estimator.times_s, utc_ms):
            peer.events.append(RouteChanged(self._planner.route))
        if not (events := peer.events):
            return Output(frames, (), timer_ms)
        peer.events = []
        return Output(frames, events, timer_ms)

    def create_snapshot(self, now: Timestamp) -> Snapshot:
        """Return the state to store. This changes nothing, so it may be called at any time."""
        state = ModelState(
            self._estimator.dump_state(),
            self._online_ranker.dump_state() if self._online_ranker else [],
            {name: application.dump_state() for name, application in self._applications.items()},
        )
        reports = self._peer.database.get_retained_reports(self._peer.create_ranking_context(now.utc_ms or 0))
        private = set(self.find_private_reports())
        # The tables hold all that the summaries do.
        reports = [report for report in reports if report.kind != TYPICAL and report not in private]
        destination_id = None if self.destination is None else self.roads.ids.item(self.destination)
        return Snapshot(
            reports,
            self._estimator.evidence.copy(),
            destination_id,
            msgspec.msgpack.encode(state),
            self._estimator.dump_tables(),
        )

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """Restore the parts of `snapshot` that are on this node's map."""
        self._load_snapshot(snapshot)
        for report in (*snapshot.reports, *snapshot.evidence.values()):
            self._max_utc_ms = max(self._max_utc_ms, 1000 * (report.time_s - MAX_SKEW_S))
        if snapshot.destination_id is not None:
            self.set_destination(self.roads.index_of.get(snapshot.destination_id))

    def create_ranking_context(
        self, utc_s: float, salt: int, sender: Frame | None = None
    ) -> RoadRankingContext:
        """Implement `peer.Host`."""
        segment, speed_mps = None, 0.0
        if sender:
            segment, speed_mps = (
                self.roads.index_of.get(sender.segment_id),
                min(sender.speed_mps, MAX_SPEED_MPS),
            )
        elif position := self._reporter.position:
            segment, speed_mps = position.segment, position.speed_mps
        return RoadRankingContext(utc_s, salt, speed_mps, self._features, self.router, segment)

    def get_public_location(self) -> tuple[int, int]:
        """Implement `peer.Host`."""
        position, privacy = self._reporter.position, self._reporter.privacy
        if not position or (segment := privacy.get_public_segment() if privacy else position.segment) is None:
            return 0, 0
        return self.roads.ids.item(segment), min(round(position.speed_mps), MAX_SPEED_MPS)

    def _update_approach(self, finder: ApproachFinder, utc_ms: int | None) -> None:
        fix, self.approach = self._unmatched_fix, None
        if fix and self.goals:
            self.approach = finder.find_approach(fix, self.travel_times_s, utc_ms and utc_ms / 1000)
            if start := self.route_start:
                self._planner.update_segment(*start)

    def _get_application(self, name: str) -> VehicleApplication:
        if name not in self._applications:
            raise RoadwordError(f"no application is named {name!r}; add it under [node.applications]")
        return self._applications[name]

    def _create_applications(self) -> None:
        policy, settings = self._policy, self._settings
        self._estimator = policy.estimator(self.roads, settings.traffic, self._peer.remove_report)
        self._reporter.estimator = self._estimator
        self._applications: dict[str, VehicleApplication] = {}
        for application_class, parameters, ranker in policy.load_applications(settings):
            application = self._applications[application_class.name] = application_class(self, parameters)
            application.ranker = ranker or application.ranker
        label_function = policy.load_label_function(settings.goal or DEFAULT_GOAL)
        travel_times = TravelTimeApplication(self.router, self._estimator, self._planner, label_function)
        self._peer.reset([travel_times, *self._applications.values(), *self._estimator.get_applications()])

    def _discard_future_reports(self, now: Timestamp, utc_ms: int) -> None:
        """After the clock was set back, reports from the wrong time would override every valid one."""
        snapshot, max_time_s = self.create_snapshot(now), utc_ms // 1000 + MAX_SKEW_S
        reports = [report for report in self.reports if report.time_s <= max_time_s]
        evidence = {report.id: report for report in self.evidence.values() if report.time_s <= max_time_s}
        self._create_applications()
        self._load_snapshot(snapshot._replace(reports=reports, evidence=evidence))
        if self._reporter.privacy:
            self._estimator.enable_intersection_delay_prior()
        self._max_utc_ms = utc_ms

    def _load_snapshot(self, snapshot: Snapshot) -> None:
        state = (
            msgspec.msgpack.decode(snapshot.learned, type=ModelState) if snapshot.learned else ModelState()
        )
        self._estimator.load_tables(dict(snapshot.tables))
        self._estimator.load_state(state.estimator)
        if self._online_ranker:
            self._online_ranker.load_state(state.ranker)
        for name in state.applications.keys() & self._applications.keys():
            self._applications[name].load_state(state.applications[name])
        significances_s = {
            report.id: self._estimator.add_report(report, segment, report.time_s)
            for report in sorted(snapshot.evidence.values(), key=_get_order)
            if (segment := self.roads.index_of.get(report.segment_id)) is not None
        }
        for report in sorted(snapshot.reports, key=_get_order):
            self._peer.restore_report(
                report, significances_s.get(report.id, 0) if report.kind <= FORECAST else None
            )


def _get_order(report: Report) -> tuple[int, int]:
    """Return a sort key that does not depend on how a snapshot was stored."""
    return report.time_s, report.id
