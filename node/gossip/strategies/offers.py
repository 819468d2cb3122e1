"""Decides when applications offer summaries of their state to a neighbour."""

from collections.abc import Mapping

from roadword.node.gossip.application import Application
from roadword.node.gossip.database import ReportDatabase
from roadword.node.gossip.frames import OVERHEAD_BYTES, Frame
from roadword.node.gossip.neighbour_table import MAX_NEIGHBOURS
from roadword.node.gossip.rate_limiter import TokenBucket
from roadword.node.gossip.reports import REPORT_STRUCT, Report
from roadword.node.gossip.settings import AntiEntropyParameters


class OfferScheduler:
    """Each new neighbour gets one offer, within a byte rate. One that knows much less gets a bulk transfer.

    Offers enter the database as requested reports, so the ranker decides whether they are sent.
    """

    def __init__(
        self,
        database: ReportDatabase,
        applications: Mapping[int, Application],
        parameters: AntiEntropyParameters,
        is_roadside: bool,
    ) -> None:
        self.is_transferring = False
        self._database, self._parameters = database, parameters
        self._application = next((app for app in applications.values() if app.offers_state), None)
        scale = parameters.roadside_bytes_per_s / parameters.bytes_per_s if is_roadside else 1
        self._byte_bucket = TokenBucket(scale * parameters.offer_bytes_per_s, parameters.offer_burst_bytes)
        self._transfer_bucket = TokenBucket(scale / (parameters.transfer_interval_s + 1), 0)
        self._encounter_times_s: dict[int, int] = {}  # by pseudonym, oldest first
        self._is_due = False
        self._stored: list[Report] = []

    def encode_level(self) -> bytes:
        """Return the byte that follows a digest's items. It makes the digest's length even."""
        return bytes([self._application.get_knowledge_level()]) if self._application else b""

    def add_encounter(self, frame: Frame, load_factor: float) -> bool:
        """Return whether to make an offer to the sender of `frame`."""
        application, times_s, utc_s = self._application, self._encounter_times_s, frame.sent_s
        if not application:
            return False
        has_level = bool(frame.digest) and len(frame.digest) % 2 == 0
        if (
            has_level
            and self._transfer_bucket.has_tokens(utc_s)
            and application.start_transfer(frame.digest[-1])
        ):
            self.is_transferring = self._transfer_bucket.try_consume(load_factor, utc_s)
            return True
        if abs(utc_s - times_s.get(frame.pseudonym, 0)) < self._parameters.offer_interval_s:
            return False
        times_s.pop(frame.pseudonym, None)
        times_s[frame.pseudonym] = utc_s
        if len(times_s) > MAX_NEIGHBOURS // 16:
            del times_s[next(iter(times_s))]
        self._is_due = (
            self._byte_bucket.has_tokens(utc_s)
            and application.count_offers() >= self._parameters.min_offer_count
        )
        return self._is_due

    def remove_offers(self) -> None:
        """Remove the previous offers from the database, since the application's state supersedes them."""
        while self._stored:
            self._database.remove_report(self._stored.pop())

    def store_offers(self, utc_s: int, max_count: int, load_factor: float) -> set[int]:
        """Add up to `max_count` due offers to the database, and return their ids."""
        application, is_due, self._is_due = self._application, self._is_due, False
        if not (application and (is_due or self.is_transferring)):
            return set()
        offers = application.offer_reports(utc_s, max_count, self.is_transferring)
        if self.is_transferring:
            self.is_transferring = bool(offers)
        else:
            byte_count = OVERHEAD_BYTES + REPORT_STRUCT.size * len(offers)
            self._byte_bucket.try_consume(byte_count * load_factor, utc_s)
        for report, significance_s in offers:
            key = application.get_replacement_key(report)
            subject = application.subject_indexes[report.segment_id]
            self._database.add_report(
                report, subject, key and key + application.key_offset, significance_s, utc_s, 0.0
            )
            self._stored.append(report)
            self._database.mark_requested(report.id, utc_s)
        return {report.id for report, _ in offers}
