"""The paper's digital map: for each segment, the mean of the reports from its latest 5-minute period."""

from collections import defaultdict

from roadword.node.gossip.reports import MEASURED, Report
from roadword.node.traffic.estimation.estimator import Estimator

PERIOD_S = 300
MAX_REPORTS_PER_SEGMENT = 64


class DigitalMap(Estimator):
    """Reports are grouped on arrival. The estimates change only when a period ends."""

    uses_newest_only = False

    def initialize_state(self) -> None:
        self._reports: defaultdict[int, list[Report]] = defaultdict(list)  # by segment
        self._changed_segments: set[int] = set()
        self._period = -1

    def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
        evidence, report_id = self.evidence, report.id
        if report_id in evidence or report.kind != MEASURED:
            return 0.0
        if reports := self._reports[segment]:
            period_offset = report.time_s // PERIOD_S - reports[0].time_s // PERIOD_S
            if period_offset > 0:
                while reports:
                    del evidence[reports.pop().id]
            elif period_offset < 0 or len(reports) >= MAX_REPORTS_PER_SEGMENT:
                return 0.0
        reports.append(report)
        evidence[report_id] = report
        self._changed_segments.add(segment)
        return abs(report.travel_ds / 10 - self.times_s.item(segment))

    def update_estimates(self, utc_ms: int) -> None:
        period = utc_ms // (PERIOD_S * 1000)
        if period == self._period:
            return
        self._period, self.update_utc_ms = period, (period + 1) * PERIOD_S * 1000
        if self._changed_segments:
            self.times_s = self.times_s.copy()
        for segment in self._changed_segments:
            reports = self._reports[segment]
            self.times_s[segment] = sum(report.travel_ds for report in reports) / (10 * len(reports))
        self._changed_segments.clear()
