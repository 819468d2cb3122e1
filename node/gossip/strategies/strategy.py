"""The interface of a dissemination strategy: what to flood, and what to broadcast when."""

from collections.abc import Mapping
from typing import NamedTuple

from roadword.node.gossip.application import Application
from roadword.node.gossip.database import ReportDatabase
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import GossipSettings, Role
from roadword.node.gossip.timestamp import NEVER


class BroadcastPlan(NamedTuple):
    """The `reports` to send now, best first, with a `digest`, and the maximum time to the next plan."""

    reports: list[Report]
    digest: bytes
    max_delay_s: float


class DisseminationStrategy:
    """Sends nothing. Subclasses override `should_flood` and `plan_broadcast`, and any other method.

    `applications` is by report kind. `forwarder_count` is the expected number of receivers that forward or
    answer one frame. With `sends_location`, every frame discloses the sender's segment and speed.
    Each delay is shortened by a random fraction up to `jitter_fraction`; a slotted protocol sets it to 0.
    Among many neighbours, the peer raises `load_factor` above 1; a strategy should send that much less.
    """

    forwarder_count = NEVER
    sends_location = False
    jitter_fraction = 0.5
    load_factor = 1.0

    def __init__(
        self,
        database: ReportDatabase,
        applications: Mapping[int, Application],
        settings: GossipSettings,
        role: Role,
    ) -> None:
        self.database, self.applications, self.settings, self.role = database, applications, settings, role
        self.initialize_state()

    def initialize_state(self) -> None:
        """Create the strategy's own attributes."""

    def is_active(self, report: Report) -> bool:
        """Return whether the subject of the stored `report` is active, such as a congested segment."""
        if not (application := self.applications.get(report.kind)):
            return False
        state = application.get_digest_state(report, application.subject_indexes[report.segment_id])
        return bool(state and state[0])

    def should_flood(self, report: Report, significance_s: float, utc_s: int) -> bool:
        """Return whether to send `report` at once. Called for local reports and for those in a flood."""
        return False

    def plan_broadcast(self, context: RankingContext, neighbour_count: int) -> BroadcastPlan:
        """Return what to broadcast at `context.utc_s`."""
        return BroadcastPlan([], b"", NEVER // 2000)

    def on_report(
        self,
        report: Report,
        subject: int,
        key: int | None,
        significance_s: float,
        utc_s: int,
        frame: Frame | None,
    ) -> None:
        """Called for each stored report, with its replacement `key`, and its `frame` if it was received."""

    def on_report_removed(self, report: Report) -> None:
        """Called when `report` must no longer be sent or announced."""

    def on_frame(self, frame: Frame) -> None:
        """Called for each received frame, including one that this node does not forward or answer."""

    def get_response_delay_s(self, frame: Frame | None, significance_s: float) -> float:
        """Return the maximum time to the next plan, after a `frame` or local report of `significance_s`."""
        return NEVER

    def get_sender_quota(self, pseudonym: int, utc_s: int) -> float:
        """Return how many more reports `pseudonym` may deliver at `utc_s`."""
        return NEVER
