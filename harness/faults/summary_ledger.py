"""The invariants of summaries, which nodes create from their state and without an event."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from roadword.node.gossip.application import Application
from roadword.node.gossip.reports import Report
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.typical.blocks import get_blocks
from roadword.node.traffic.typical.summaries import decode_summary
from roadword.node.traffic.typical.table import MAX_WEIGHT


class SummaryLedger:
    """Records a fleet's measurements and summaries. Calls `fail` with a description of a double count."""

    def __init__(self, roads: RoadMap, fail: Callable[[str], None]) -> None:
        self.offered: set[Report] = set()  # equal cells have equal ids at any time of one day
        self.measurement_counts: Counter[int] = Counter()  # by segment
        self._blocks, self._fail = get_blocks(roads), fail

    def instrument_application(self, application: Application, dump_tables: Callable[[], object]) -> None:
        """Record the offers of `application`, and apply each received summary twice."""
        target: Any = application
        offer_reports, apply_report = application.offer_reports, application.apply_report

        def record_offers(*arguments: Any) -> list[tuple[Report, float]]:
            offers = offer_reports(*arguments)
            for report, _ in offers:
                self._check_weights(report)
                self.offered.add(report)
            return offers

        def apply_twice(report: Report, *arguments: Any) -> float:
            significance_s, tables = apply_report(report, *arguments), dump_tables()
            if apply_report(report, *arguments) or dump_tables() != tables:
                self._fail(f"an estimator counted {report} again")
            return significance_s

        target.offer_reports, target.apply_report = record_offers, apply_twice

    def _check_weights(self, report: Report) -> None:
        blocks = self._blocks
        segments = blocks.members[blocks.block_of[blocks[report.segment_id]]].tolist()
        for segment, cell in zip(segments, decode_summary(report), strict=True):
            if (weight := cell & MAX_WEIGHT) > (count := self.measurement_counts[segment]):
                self._fail(f"a summary has weight {weight} for segment {segment}, measured {count} times")
