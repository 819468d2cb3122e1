"""Stores and relays reports of kinds that no application of this node handles, under a quota."""

from collections import deque
from collections.abc import Callable

from roadword.node.gossip.application import Application
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.gossip.rate_limiter import TokenBucket
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import GossipSettings

MAX_REMEMBERED_IDS = 1024


class _AnySubject(dict[int, int]):
    def get(self, key: int, default: object = None) -> int:
        return 0


class UnknownKindRelay(Application):
    """Keeps the latest arrivals, and calls `remove_report` for each that exceeds the quota."""

    kinds = frozenset[int]()
    subject_indexes = _AnySubject()

    def __init__(self, settings: GossipSettings, remove_report: Callable[[Report], None]) -> None:
        self.ranker = self
        self._parameters = settings.peer
        self.capacity = round(settings.database_reports * settings.peer.unknown_kind_fraction)
        self._bucket = TokenBucket(settings.peer.unknown_kind_rate_hz, self.capacity - 1)
        self._remove_report = remove_report
        self._stored: list[Report] = []
        self._seen_ids = deque[int](maxlen=MAX_REMEMBERED_IDS)

    def validate_report(self, report: Report, subject: int, utc_s: int, pseudonym: int) -> str | None:
        if self.capacity and report.id not in self._seen_ids and self._bucket.try_consume(1, utc_s):
            return None
        return "report_unknown_kind"

    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        if report.id in self._seen_ids:
            return 0.0
        self._seen_ids.append(report.id)
        self._stored.append(report)
        if len(self._stored) > self.capacity:
            self._remove_report(self._stored.pop(0))
        return self._parameters.unknown_kind_significance_s

    def get_replacement_key(self, report: Report) -> None:
        return None

    def score(self, candidates: Candidates) -> Column:
        """Return logits that fall with each transmission, so that a report is relayed a few times."""
        scores: Column = 1 - candidates["airings"] - candidates["age_s"] / 600
        return scores
