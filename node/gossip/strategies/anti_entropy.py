"""Roadword's strategy: flood significant reports, and reconcile the others by anti-entropy.

Digests are suppressed as in Trickle (RFC 6206). A ranker's score is the logit of a report's utility.
"""

import math

from roadword.node.gossip.frames import OVERHEAD_BYTES, Frame
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.rate_limiter import PerSenderRateLimiter, TokenBucket
from roadword.node.gossip.reports import REPORT_STRUCT, Report
from roadword.node.gossip.settings import Role
from roadword.node.gossip.strategies.digest import Digest
from roadword.node.gossip.strategies.offers import OfferScheduler
from roadword.node.gossip.strategies.pacing import Pacer
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy
from roadword.node.gossip.timestamp import NEVER

MAX_ANNOUNCED = 1000
MEAN_JITTER = 0.25  # the mean fraction by which the peer shortens a delay
MIN_LOGIT = -30  # `math.exp` would overflow far below this

type Utilities = list[tuple[Report, float]]


class AntiEntropyStrategy(DisseminationStrategy):
    """A roadside unit beacons at a short period and always forwards, since vehicles pass it quickly."""

    def initialize_state(self) -> None:
        self._parameters = parameters = self.settings.anti_entropy
        is_roadside = self.role == Role.ROADSIDE
        self.forwarder_count = NEVER if is_roadside else parameters.forwarder_count
        self._max_period_s = parameters.roadside_period_s if is_roadside else math.inf
        bytes_per_s = parameters.roadside_bytes_per_s if is_roadside else parameters.bytes_per_s
        self._byte_bucket = TokenBucket(bytes_per_s, parameters.burst_bytes)
        is_paced = not is_roadside and all(application.is_paced for application in self.applications.values())
        self._pacer = Pacer(parameters, self.role, is_paced)
        self._sender_limiter = PerSenderRateLimiter(parameters.sender_rate_hz, parameters.sender_burst_count)
        self._idle_logit = math.log(parameters.idle_utility / (1 - parameters.idle_utility))
        self._announced: dict[int, tuple[Report, int, float]] = {}  # by key: report, subject, expiry time
        self._digest = Digest(-1)
        self._requested_ids: set[int] = set()  # reports that a neighbour lacks
        self._inconsistent_frame: Frame | None = None  # its digest has items that this node lacks
        self._missing_tags: set[int] = set()  # already requested in this minute
        self._consistent_count = 0
        self._has_update = False
        self._offers = OfferScheduler(self.database, self.applications, parameters, is_roadside)
        self._delay_s = self._last_digest_s = self._last_flood_s = 0.0
        self._idle_until_s = 0.0  # no plan was scheduled before this time

    def on_frame(self, frame: Frame) -> None:
        for report in frame.reports if self._requested_ids else ():
            if entry := self._announced.get(self._get_key(report)):
                self._requested_ids.discard(entry[0].id)

    def get_sender_quota(self, pseudonym: int, utc_s: int) -> float:
        return self._sender_limiter.get_available_tokens(pseudonym, utc_s)

    def on_report(
        self,
        report: Report,
        subject: int,
        key: int | None,
        significance_s: float,
        utc_s: int,
        frame: Frame | None,
    ) -> None:
        parameters = self._parameters
        is_significant = significance_s >= parameters.min_significance_s * self._pacer.discount
        if frame and is_significant:
            self._sender_limiter.consume_token(frame.pseudonym, utc_s)
        if significance_s >= parameters.flood_significance_s * self._pacer.discount:
            self._last_flood_s, self._consistent_count, self._delay_s = utc_s, 0, 0.0
        if key is None:
            return
        entry = self._announced.get(key)
        if entry[0].time_s > report.time_s if entry else not (frame or is_significant):
            return
        if not (state := self.applications[report.kind].get_digest_state(report, subject)):
            return
        if entry and not (frame or is_significant):
            self._announced[key] = (report, *entry[1:])
        else:
            self._announced.pop(key, None)
            self._announced[key] = (report, subject, utc_s + parameters.announce_s)
            if len(self._announced) > MAX_ANNOUNCED:
                del self._announced[next(iter(self._announced))]
        if self._digest.minute == utc_s // 60:
            self._digest.add_report(report, key, state[0], state[1] >= parameters.min_offer_weight)
        else:
            self._digest.minute = -1

    def on_report_removed(self, report: Report) -> None:
        if (entry := self._announced.get(key := self._get_key(report))) and entry[0].id == report.id:
            del self._announced[key]
            self._digest.minute = -1

    def should_flood(self, report: Report, significance_s: float, utc_s: int) -> bool:
        # A report is significant only the first time, so each node floods it at most once.
        return (
            significance_s >= self._parameters.flood_significance_s * self._pacer.discount
            and utc_s - report.time_s <= self.settings.peer.max_flood_age_s
        )

    def get_response_delay_s(self, frame: Frame | None, significance_s: float) -> float:
        if frame and frame.digest:
            to_send, missing_tags = self._get_digest(frame.sent_s).compare_digest(frame.digest)
            for report in to_send:
                if self.database.mark_requested(report.id, frame.sent_s):
                    self._requested_ids.add(report.id)
            self._consistent_count = 0 if to_send or missing_tags else self._consistent_count + 1
            if not missing_tags <= self._missing_tags:
                self._missing_tags |= missing_tags
                self._inconsistent_frame = frame
        has_offers = bool(frame and self._offers.add_encounter(frame, self.load_factor))
        is_prompt = significance_s >= self._parameters.prompt_significance_s * self._pacer.price
        self._has_update |= is_prompt or has_offers
        should_respond = self._requested_ids or self._inconsistent_frame or is_prompt or has_offers
        return self._parameters.response_delay_s if should_respond else NEVER

    def plan_broadcast(self, context: RankingContext, neighbour_count: int) -> BroadcastPlan:
        parameters, utc_s = self._parameters, context.utc_s
        requested_ids, frame, has_update = self._requested_ids, self._inconsistent_frame, self._has_update
        self._requested_ids, self._inconsistent_frame, self._has_update = set(), None, False
        price = self._pacer.update_price(utc_s, context.speed_mps)
        surcharge = max(price, 1.0)
        idle_s = self._idle_until_s - utc_s
        if not (requested_ids or frame or has_update) and 0 < idle_s < parameters.max_period_s:
            # Another neighbour responded, so return to approximately the scheduled time.
            return BroadcastPlan([], b"", 2 * idle_s + MEAN_JITTER * self._delay_s)
        self._offers.remove_offers()
        max_count = self.settings.broadcast_reports
        offered_ids = self._offers.store_offers(
            int(utc_s), max_count - min(len(requested_ids), max_count // 2), self.load_factor
        )
        requested_ids |= offered_ids
        consistent_count, self._consistent_count = self._consistent_count, 0
        if consistent_count >= parameters.redundancy_count and not (requested_ids or frame) and self._delay_s:
            self._last_digest_s = utc_s
            return BroadcastPlan([], b"", self._delay_s)
        # A learner also needs labels for reports that its ranker would not send.
        is_learning = self.settings.goal or self.settings.learn_online
        is_exploring = is_learning and context.salt % parameters.exploration_interval == 0
        requested, others = self._rank_reports(
            context, requested_ids, -math.inf if is_exploring or offered_ids else self._idle_logit
        )
        period_s, elapsed_s = (
            self._compute_period_s(others, utc_s, neighbour_count, surcharge),
            abs(utc_s - self._last_digest_s),
        )
        sends_digest = elapsed_s >= parameters.due_fraction * period_s or bool(
            frame and len(self._get_digest(frame.sent_s).compare_digest(frame.digest)[1]) >= surcharge - 0.5
        )
        if is_exploring:
            others.sort(key=lambda entry: entry[0].id ^ context.salt)
            selected = requested + others[: parameters.exploration_report_count]
            sends_digest |= bool(requested_ids)
        else:
            min_utility = parameters.min_report_utility * self._pacer.discount
            selected = [entry for entry in requested if entry[1] >= min_utility or entry[0].id in offered_ids]
            selected += [entry for entry in others if entry[1] >= min_utility * math.sqrt(surcharge)]
        del selected[self.settings.broadcast_reports :]
        delay_s = period_s if sends_digest else max(period_s - elapsed_s, parameters.response_delay_s)
        delay_s, self._delay_s = parameters.delay_periods * delay_s, parameters.delay_periods * period_s
        self._idle_until_s = utc_s + delay_s / 2 - 1
        digest = self._get_digest(utc_s).encode() + self._offers.encode_level() if sends_digest else b""
        if self._offers.is_transferring:
            self._has_update, delay_s = True, parameters.transfer_period_s
        is_useful = (
            sends_digest
            or offered_ids
            or sum(utility for _, utility in selected) >= parameters.min_frame_utility * price
        )
        byte_count = len(digest) + REPORT_STRUCT.size * len(selected) + OVERHEAD_BYTES
        if not (is_useful and self._byte_bucket.try_consume(byte_count, utc_s)):
            return BroadcastPlan([], b"", delay_s)
        if not self._offers.is_transferring:
            self._pacer.add_bytes(byte_count)
        if sends_digest:
            self._last_digest_s = utc_s
        return BroadcastPlan([report for report, _ in selected], digest, delay_s)

    def _get_key(self, report: Report) -> int:
        """Return the replacement key of `report`, or 0 if it has none."""
        application = self.applications.get(report.kind)
        return (application.get_replacement_key(report) or 0) + application.key_offset if application else 0

    def _rank_reports(
        self, context: RankingContext, requested_ids: set[int], min_score: float
    ) -> tuple[Utilities, Utilities]:
        """Return the reports that a neighbour lacks, and the best of the others."""
        requested: Utilities = []
        others: Utilities = []
        other_count = self._parameters.utility_report_count + self.settings.broadcast_reports
        max_count = self.settings.database_reports if requested_ids else other_count
        for report, score in self.database.rank_and_evict(context, max_count, min_score):
            if (is_requested := report.id in requested_ids) or len(others) < other_count:
                utility = 1 / (1 + math.exp(-score)) if score > MIN_LOGIT else 0.0
                (requested if is_requested else others).append((report, utility))
        return requested, others

    def _compute_period_s(self, others: Utilities, utc_s: float, neighbour_count: int, price: float) -> float:
        parameters, idle_utility = self._parameters, self._parameters.idle_utility
        total_utility = sum([utility - idle_utility for _, utility in others if utility > idle_utility])
        period_s: float = parameters.beacon_period_s / (total_utility + 1e-9) ** parameters.beacon_exponent
        backoff_s = max(parameters.backoff_fraction * (utc_s - self._last_flood_s), parameters.min_backoff_s)
        period_s = min(max(period_s, parameters.min_period_s), backoff_s)
        period_s = min(period_s * price**2, parameters.max_period_s)
        neighbour_count = min(neighbour_count, parameters.max_scaling_neighbours)
        scale = (
            parameters.period_scale_no_neighbours + parameters.period_scale_per_neighbour * neighbour_count
        )
        return min(period_s * scale * self.load_factor, self._max_period_s)

    def _get_digest(self, utc_s: float) -> Digest:
        """Return the digest for the minute of `utc_s`, and rebuild it when the minute changes."""
        minute, parameters = int(utc_s // 60), self._parameters
        if self._digest.minute != minute:
            self._missing_tags.clear()
            self._sender_limiter.remove_expired(utc_s)
            self._digest, applications = Digest(minute), self.applications
            for key, (report, subject, expiry_s) in list(self._announced.items()):
                state = applications[report.kind].get_digest_state(report, subject)
                if state and (state[1] > parameters.min_announce_weight or expiry_s > utc_s):
                    self._digest.add_report(report, key, state[0], state[1] >= parameters.min_offer_weight)
                else:
                    del self._announced[key]
        return self._digest
