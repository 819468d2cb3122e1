"""The textbook baseline, `newest`. It uses only public interfaces, as a user's protocol would."""

from roadword.node.gossip.congestion_control import compute_contact_s
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.reports import MEASURED, Report
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy
from roadword.node.gossip.timestamp import NEVER
from roadword.node.policy import ProtocolSpec
from roadword.node.traffic.estimation.estimator import Estimator

LIFETIME_S, FLOOD_CORRECTION_S = 600, 10


class NewestEstimator(Estimator):
    """Uses a segment's newest measurement for LIFETIME_S, if it is over 1.4 times free flow plus 2 s."""

    def initialize_state(self) -> None:
        self._newest: dict[int, Report] = {}

    def is_congested(self, report: Report, segment: int) -> bool:
        return report.travel_s > 1.4 * self.roads.free_flow_s.item(segment) + 2

    def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
        previous = self._newest.get(segment)
        is_outdated = previous and (report.time_s, report.id) <= (previous.time_s, previous.id)
        if (
            report.kind != MEASURED
            or is_outdated
            or report.id in self.evidence
            or report.time_s + LIFETIME_S <= utc_s
        ):
            return 0.0
        if previous:
            del self.evidence[previous.id]
        self._newest[segment] = self.evidence[report.id] = report
        self.update_utc_ms = min(self.update_utc_ms, 1000 * (report.time_s + LIFETIME_S))
        return self._set_time(segment, report.travel_s if self.is_congested(report, segment) else None)

    def update_estimates(self, utc_ms: int) -> None:
        if utc_ms >= self.update_utc_ms:
            for segment, report in list(self._newest.items()):
                if report.time_s + LIFETIME_S <= utc_ms // 1000:
                    del self._newest[segment], self.evidence[report.id]
                    self._set_time(segment, None)
            expiries_ms = [1000 * (report.time_s + LIFETIME_S) for report in self._newest.values()]
            self.update_utc_ms = min(expiries_ms, default=NEVER)

    def get_congestion_state(self, segment: int) -> tuple[bool, float]:
        return self.times_s.item(segment) > self.roads.free_flow_s.item(segment), 1.0

    def _set_time(self, segment: int, travel_s: float | None) -> float:
        travel_s = travel_s or self.roads.free_flow_s.item(segment)
        if correction_s := abs(travel_s - self.times_s.item(segment)):
            self.times_s = self.times_s.copy()
            self.times_s[segment] = travel_s
        return correction_s


class NewestStrategy(DisseminationStrategy):
    """Floods corrections, and broadcasts the newest reports of congestion once per contact."""

    def should_flood(self, report: Report, significance_s: float, utc_s: int) -> bool:
        return significance_s >= FLOOD_CORRECTION_S

    def plan_broadcast(self, context: RankingContext, neighbour_count: int) -> BroadcastPlan:
        ranked = self.database.rank_and_evict(context, self.settings.database_reports)
        jams = [report for report, _ in ranked if self.is_active(report)][: self.settings.broadcast_reports]
        return BroadcastPlan(jams, b"", compute_contact_s(self.settings.range_m, context.speed_mps))


NEWEST = ProtocolSpec(NewestStrategy, NewestEstimator, ranker="age")
