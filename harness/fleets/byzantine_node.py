"""A Byzantine node: it reports random travel times, and floods all of them."""

import math
from dataclasses import replace
from functools import cached_property

from roadword.node.gossip.frames import Frame
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.reports import MEASURED, Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.traffic.reporter import Reporter

SLOWDOWN_RANGE = (0.3, 30.0)


class ByzantineReporter(Reporter):
    """Gives each traversal a log-uniform slowdown, and half of them a random segment."""

    @cached_property
    def _rng(self) -> RandomStream:
        return RandomStream(self.seed, "nonsense")

    def report_travel_time(
        self, now: Timestamp, segment: int, travel_s: float, kind: int, age_ms: int = 0, extra: int = 0
    ) -> None:
        if kind == MEASURED:
            if self._rng.draw_bits() % 2:
                segments = self.roads.largest_component
                segment = segments.item(self._rng.draw_bits() % len(segments))
            slowdown = math.exp(self._rng.draw_uniform(*map(math.log, SLOWDOWN_RANGE)))
            travel_s = self.roads.free_flow_s.item(segment) * slowdown
            super().report_travel_time(now, segment, travel_s, kind, age_ms)


def create_byzantine_policy(policy: Policy) -> Policy:
    """Return `policy` with a ByzantineReporter, and a strategy that also floods every local report."""

    class AlwaysFloodStrategy(policy.strategy):  # type: ignore[name-defined,misc]
        _local_report: Report | None = None

        def on_report(
            self,
            report: Report,
            subject: int,
            key: int | None,
            significance_s: float,
            utc_s: int,
            frame: Frame | None,
        ) -> None:
            self._local_report = None if frame else report
            super().on_report(report, subject, key, significance_s, utc_s, frame)

        def should_flood(self, report: Report, significance_s: float, utc_s: int) -> bool:
            is_local, self._local_report = report is self._local_report, None
            return super().should_flood(report, significance_s, utc_s) or is_local

    return replace(policy, strategy=AlwaysFloodStrategy, reporter=ByzantineReporter)
