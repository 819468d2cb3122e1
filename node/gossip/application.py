"""The interface between the engine and the code that gives reports their meaning."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.reports import Report

MAX_LABEL_SIGNIFICANCE_S = 60.0
_KIND_MULTIPLIER = 0x9E3779B97F4A7C15  # spreads a kind over all bits of a key


class Application(ABC):
    """Handles the reports whose kind is in `kinds`.

    `subject_indexes` maps the valid values of `Report.segment_id` to the `subject` that methods receive.
    `ranker`, if set, scores these reports in place of the node's ranker. An application that `offers_state`
    creates its reports in `offer_reports`; received ones are applied, and neither stored nor forwarded.
    """

    kinds: frozenset[int]
    subject_indexes: Mapping[int, int]
    ranker: Ranker | None = None
    offers_state = False
    is_paced = False  # if all applications are, the strategy aims at `target_bytes_per_s`
    key_offset = 0  # the peer adds it to each replacement key, so that applications' keys cannot collide

    @abstractmethod
    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        """Update the state with `report`, and return its significance: the seconds that it may save.

        The result must be 0 for a report that was applied before. `is_local` is true for the node's own.
        """

    def validate_report(self, report: Report, subject: int, utc_s: int, pseudonym: int) -> str | None:
        """Return None to accept `report` from the sender `pseudonym`, or the name of a rejection counter."""
        return None

    def get_replacement_key(self, report: Report) -> int | None:
        """Return the key under which the database keeps only the newest report, or None to keep all."""
        return report.segment_id ^ report.kind * _KIND_MULTIPLIER

    def get_digest_state(self, report: Report, subject: int) -> tuple[bool, float] | None:
        """Return whether the subject of `report` is active, and from 0 to 1 how much that still matters.

        Neighbours request active subjects that they lack. None keeps `report` out of digests.
        """
        return None

    def label_report(self, report: Report, subject: int, significance_s: float) -> float:
        """Return the training label, from 0 to 1, of a received report that had `significance_s`."""
        return min(significance_s / MAX_LABEL_SIGNIFICANCE_S, 1.0)

    def offer_reports(self, utc_s: int, max_count: int, is_transfer: bool) -> list[tuple[Report, float]]:
        """Return reports of the application's own state for a new neighbour, each with its significance.

        With `is_transfer`, return the next part of the transfer that `start_transfer` began.
        """
        return []

    def count_offers(self) -> int:
        """Return how many reports `offer_reports` could return outside a transfer."""
        return 0

    def get_knowledge_level(self) -> int:
        """Return, from 0 to 255, how much state `offer_reports` has. Digests carry it."""
        return 0

    def start_transfer(self, neighbour_level: int) -> bool:
        """Return whether a neighbour with `neighbour_level` lacks so much that it needs a bulk transfer."""
        return False
