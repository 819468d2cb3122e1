"""The engine: accepts reports, keeps the best, and passes them on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.application import Application
from roadword.node.gossip.congestion_control import MAX_PERIOD_S
from roadword.node.gossip.database import ReportDatabase
from roadword.node.gossip.density import DensityEstimator
from roadword.node.gossip.events import Event, ReportAccepted, ReportCreated
from roadword.node.gossip.example_labeler import ExampleLabeler
from roadword.node.gossip.frame_builder import FrameBuilder
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.neighbour_table import MAX_SKEW_S, NeighbourTable
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.ranking.sender_features import pack_sender_features
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import GossipSettings, Role
from roadword.node.gossip.strategies.strategy import DisseminationStrategy
from roadword.node.gossip.timestamp import NEVER
from roadword.node.gossip.unknown_kinds import UnknownKindRelay


class Host(Protocol):
    """What a Peer needs from the object that contains it."""

    map_tag: int

    def create_ranking_context(self, utc_s: float, salt: int, sender: Frame | None = None) -> RankingContext:
        """Return the context of this node or, for labelling, of the one that sent the frame `sender`."""

    def get_public_location(self) -> tuple[int, int]:
        """Return the segment id and the speed in m/s that frames may disclose, or zeros."""


class Peer:
    """Call `reset` before any other method. Without a `strategy_class`, the peer does not transmit."""

    def __init__(
        self,
        host: Host,
        strategy_class: type[DisseminationStrategy] | None,
        ranker: Ranker,
        settings: GossipSettings,
        role: Role,
        seed: bytes,
        mono_ms: int,
    ) -> None:
        self.events: list[Event] = []  # the host drains it
        self.counters: Counter[str] = Counter()
        self.neighbours = NeighbourTable()
        self._density = DensityEstimator(settings.peer)
        self.labeler: ExampleLabeler | None = None
        self._host, self._ranker, self._settings, self._role = host, ranker, settings, role
        self._strategy_class = strategy_class or DisseminationStrategy
        self._jitter = RandomStream(seed, "periods")
        self._salts = RandomStream(seed, "ranking")
        self._forwarding_key = RandomStream(seed, "lots").draw_bits() >> 34  # 30-bit integers are fastest
        self._builder = FrameBuilder(settings, host.map_tag, seed, mono_ms)
        self.broadcast_ms = self._draw_deadline(mono_ms, MAX_PERIOD_S) if strategy_class else NEVER

    def reset(self, applications: Sequence[Application]) -> None:
        """Start with an empty database, and pass each report to the one of `applications` for its kind."""
        self._applications = {kind: application for application in applications for kind in application.kinds}
        for index, application in enumerate(applications):
            application.key_offset = index << 192
        self._unknown_kind_relay = UnknownKindRelay(self._settings, self.remove_report)
        self._floods: list[Report] = []
        self.database = ReportDatabase(self._settings.database_reports, self._ranker)
        self._strategy = self._strategy_class(self.database, self._applications, self._settings, self._role)

    def create_ranking_context(self, utc_ms: int) -> RankingContext:
        """Return this node's context at `utc_ms`. Equal times give equal salts."""
        return self._host.create_ranking_context(utc_ms / 1000, self._salts.get_bits_at(utc_ms))

    def publish_report(self, report: Report, subject: int, mono_ms: int, utc_ms: int) -> None:
        """Apply, store and disseminate a report that this node created."""
        if report.kind not in self._applications:
            raise RoadwordError(f"cannot publish a report of kind {report.kind}: no application handles it")
        self.counters["reports_made"] += 1
        self.events.append(ReportCreated(report))
        significance_s = self._store_report(self._applications[report.kind], report, subject, utc_ms, None)
        if significance_s:
            self._schedule_response(mono_ms, None, significance_s)
        if self._strategy.should_flood(report, significance_s, utc_ms // 1000):
            self._floods.append(report)
            del self._floods[self._settings.peer.max_queued_floods :]

    def restore_report(self, report: Report, significance_s: float | None) -> None:
        """Store a report from a snapshot. With `significance_s` None, also apply it."""
        application = self._applications.get(report.kind, self._unknown_kind_relay)
        if application is self._unknown_kind_relay and not self._unknown_kind_relay.capacity:
            return
        if (subject := application.subject_indexes.get(report.segment_id)) is not None:
            self._store_report(
                application, report, subject, 1000 * report.time_s, None, False, significance_s
            )

    def remove_report(self, report: Report) -> None:
        """Stop storing and sending `report`. Its application's state does not change."""
        self.database.remove_report(report)
        self._strategy.on_report_removed(report)
        if report in self._floods:
            self._floods.remove(report)

    def receive_frames(self, mono_ms: int, utc_ms: int, frames: Iterable[Frame]) -> None:
        """Process `frames` from the radio.

        With more than `forwarder_count` neighbours, forward or answer each frame with probability
        `forwarder_count / neighbour_count`, using a hash of both pseudonyms and the frame counter.
        """
        neighbour_count, utc_s = self.neighbours.count_neighbours(mono_ms), utc_ms // 1000
        admitted = [frame for frame in frames if self._admit_frame(mono_ms, utc_s, frame)]
        burst_ids: set[int] | None = None
        if len(admitted) >= self._settings.peer.burst_frame_count and self._strategy.forwarder_count < NEVER:
            # Otherwise all receivers of a flood would forward it where few nodes have sent recently.
            neighbour_count, burst_ids = self.neighbours.count_neighbours(mono_ms), set()
        self._strategy.load_factor = self._density.update_load_factor(mono_ms, neighbour_count)
        forwarder_count, key = (
            self._strategy.forwarder_count,
            self._builder.pseudonyms[0] ^ self._forwarding_key,
        )
        for frame in admitted:
            is_forwarder = (
                neighbour_count <= forwarder_count
                or ((frame.pseudonym ^ key) + frame.counter) % neighbour_count < forwarder_count
            )
            self.process_frame(mono_ms, utc_ms, frame, is_forwarder, False, burst_ids)

    def process_frame(
        self,
        mono_ms: int,
        utc_ms: int,
        frame: Frame,
        is_forwarder: bool,
        via_backhaul: bool,
        burst_ids: set[int] | None = None,
    ) -> None:
        """Validate and store the reports of `frame`. Only with `is_forwarder`, forward or answer it.

        `burst_ids` collects the reports that were validated in this burst, whose copies are skipped.
        """
        significances_s: list[float | None] = []  # None for a rejected report
        utc_s, max_significance_s, floods, strategy = utc_ms // 1000, 0.0, self._floods, self._strategy
        record_transmission, is_forwarding = self.database.record_transmission, is_forwarder and frame.flood
        quota = 0.0  # queried again only when it may be exhausted
        for report in frame.reports:
            significance_s = 0.0
            if not record_transmission(report_id := report.id, utc_s):
                if burst_ids and report_id in burst_ids:
                    significances_s.append(None)
                    continue
                application = self._applications.get(report.kind, self._unknown_kind_relay)
                subject = application.subject_indexes.get(report.segment_id, -1)
                error: str | None
                if subject < 0:
                    error = "report_unknown_segment"
                elif not -MAX_SKEW_S <= utc_s - report.time_s <= self._settings.peer.max_report_age_s:
                    error = "report_from_future" if report.time_s > utc_s else "report_too_old"
                elif quota < 1 and (quota := strategy.get_sender_quota(frame.pseudonym, utc_s)) < 1:
                    error = "report_over_allowance"
                else:
                    error = application.validate_report(report, subject, utc_s, frame.pseudonym)
                    if burst_ids is not None:
                        burst_ids.add(report_id)
                if error:
                    self.counters[error] += 1
                    significances_s.append(None)
                    continue
                if application.offers_state:
                    significances_s.append(application.apply_report(report, subject, utc_s, False))
                    continue
                significance_s, quota = (
                    self._store_report(application, report, subject, utc_ms, frame),
                    quota - 1,
                )
                self.events.append(ReportAccepted(report, via_backhaul))
                if significance_s > max_significance_s:
                    max_significance_s = significance_s
            if is_forwarding and strategy.should_flood(report, significance_s, utc_s):
                floods.append(report)
            significances_s.append(significance_s)
        del floods[self._settings.peer.max_queued_floods :]
        strategy.on_frame(frame)
        if is_forwarder:
            self._schedule_response(mono_ms, frame, max_significance_s)
        if self.labeler and frame.sender_features:
            context = self._host.create_ranking_context(frame.sent_s, frame.counter, frame)
            self.events += self.labeler.label_frame(frame, significances_s, self._applications, context)

    def transmit_frames(self, mono_ms: int, utc_ms: int) -> list[Frame]:
        """Return the frames that are due: floods first, then the planned broadcast in the remaining airtime.

        A flooded report that does not fit stays in the database, where it competes by rank.
        """
        is_broadcast_due = mono_ms >= self.broadcast_ms
        if not (self._floods or is_broadcast_due):
            return []
        neighbour_count = self.neighbours.count_neighbours(mono_ms)
        self._strategy.load_factor = self._density.update_load_factor(mono_ms, neighbour_count)
        self._builder.advance_clock(mono_ms, neighbour_count)
        frames = self._build_frames(self._floods, True, b"", utc_ms) if self._floods else []
        self._floods = []
        if is_broadcast_due:
            context = self.create_ranking_context(utc_ms)
            reports, digest, max_delay_s = self._strategy.plan_broadcast(context, neighbour_count)
            if reports and type(reports[0]) is not Report:
                raise RoadwordError(f"a BroadcastPlan must list Report objects, not {reports[0]!r:.60}")
            if reports or digest:
                frames += self._build_frames(reports, False, digest, utc_ms)
            self.broadcast_ms = self._draw_deadline(mono_ms, max_delay_s)
        return frames

    def _build_frames(self, reports: list[Report], flood: bool, digest: bytes, utc_ms: int) -> list[Frame]:
        utc_s, features = utc_ms // 1000, b""
        if self.labeler and reports and all(report in self.database for report in reports):
            context = self.create_ranking_context(utc_ms)
            features = pack_sender_features(self.database.get_candidates(reports, context))
        location = self._host.get_public_location() if features or self._strategy.sends_location else (0, 0)
        frames = self._builder.build_frames(reports, features, flood, digest, utc_s, location)
        for frame in frames:
            self.counters["frames_sent"] += 1
            for report in frame.reports:
                self.database.record_transmission(report.id, utc_s)
        return frames

    def _admit_frame(self, mono_ms: int, utc_s: int, frame: Frame) -> bool:
        if frame.pseudonym in self._builder.pseudonyms:
            outcome = "frame_echo"
        elif abs(frame.sent_s - utc_s) > MAX_SKEW_S:
            outcome = "frame_wrong_time"
        elif not self.neighbours.admit_frame(mono_ms, frame):
            outcome = "frame_replayed"
        else:
            outcome = "frames_heard"
            if frame.map_tag and frame.map_tag != self._builder.map_tag:
                self.counters["frame_other_map"] += 1
        self.counters[outcome] += 1
        return outcome == "frames_heard"

    def _store_report(
        self,
        application: Application,
        report: Report,
        subject: int,
        utc_ms: int,
        frame: Frame | None,
        is_live: bool = True,
        significance_s: float | None = None,
    ) -> float:
        """Apply and store `report`, and return its significance. `frame` is None for a local report."""
        utc_s, database = utc_ms // 1000, self.database
        if significance_s is None:
            significance_s = application.apply_report(report, subject, utc_s, is_live and frame is None)
        if application.ranker:
            database.kind_rankers[report.kind] = application.ranker
        if (key := application.get_replacement_key(report)) is not None:
            key += application.key_offset
        is_full = database.add_report(report, subject, key, significance_s, utc_s, 1.0 if frame else 0.0)
        self._strategy.on_report(report, subject, key, significance_s, utc_s, frame)
        if is_full and is_live:
            database.rank_and_evict(self.create_ranking_context(utc_ms))
        return significance_s

    def _schedule_response(self, mono_ms: int, frame: Frame | None, significance_s: float) -> None:
        delay_s = self._strategy.get_response_delay_s(frame, significance_s)
        if mono_ms + 1000 * delay_s < self.broadcast_ms:
            self.broadcast_ms = self._draw_deadline(mono_ms, delay_s)

    def _draw_deadline(self, mono_ms: int, max_delay_s: float) -> int:
        """Return a time up to `max_delay_s` ahead; the strategy's jitter keeps neighbours unsynchronized."""
        fraction = self._jitter.draw_uniform(1 - self._strategy_class.jitter_fraction, 1)
        return mono_ms + round(1000 * max_delay_s * fraction)
