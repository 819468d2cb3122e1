"""The paper's strategy: forward each recent report once, and broadcast the top K once per contact."""

from roadword.node.gossip.congestion_control import compute_contact_s
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.reports import Report
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy

MAX_REMEMBERED_IDS = 20_000


class FloodingStrategy(DisseminationStrategy):
    sends_location = True

    def initialize_state(self) -> None:
        # Two generations of flooded ids, so that expiry is one assignment.
        self._recent_ids: set[int] = set()
        self._older_ids: set[int] = set()
        self._generation_s = 0
        self._max_age_s = self.settings.peer.max_flood_age_s

    def should_flood(self, report: Report, significance_s: float, utc_s: int) -> bool:
        if (
            report.id in self._recent_ids
            or report.id in self._older_ids
            or utc_s - report.time_s > self._max_age_s
        ):
            return False
        if utc_s - self._generation_s > 2 * self._max_age_s or len(self._recent_ids) >= MAX_REMEMBERED_IDS:
            self._older_ids, self._recent_ids, self._generation_s = self._recent_ids, set(), utc_s
        self._recent_ids.add(report.id)
        return True

    def plan_broadcast(self, context: RankingContext, neighbour_count: int) -> BroadcastPlan:
        best = [
            report for report, _ in self.database.rank_and_evict(context, self.settings.broadcast_reports)
        ]
        return BroadcastPlan(best, b"", compute_contact_s(self.settings.range_m, context.speed_mps))
