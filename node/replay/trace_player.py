"""Drives a node with a trace. Its frames go back to the caller, and never to a radio."""

from collections import Counter
from collections.abc import Callable, Sequence

from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Kind
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.replay.traces import Trace
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.traffic.reporter import ReportDiscarded
from roadword.node.traffic.traversal import SLOW_RATIO, is_jam
from roadword.node.vehicle import Node

TOTALS = ("reports", "traversals", "slow", "jams")


class TracePlayer:
    def __init__(
        self, trace: Trace, router: Router, policy: Policy, index: int, totals: Counter[str]
    ) -> None:
        """Count reports in `totals`. The trace's UTC is also the monotonic clock, and `index` the seed."""
        self.node = Node(router, policy, NodeSettings(), f"replay {index}".encode(), trace.fixes[0][0])
        self.fix = trace.fixes[0][1]  # the latest
        self.due_ms = trace.fixes[0][0]  # of the next fix
        self.finished = False
        self._fixes = trace.fixes
        self.played = 0
        self._totals = totals

    def advance(self, now_ms: int, frames: Sequence[Frame] = ()) -> list[Frame]:
        """Play the fixes up to `now_ms`, deliver `frames`, and return the frames that the node would send."""
        node, now = self.node, Timestamp(now_ms, now_ms)
        while not self.finished and self.due_ms <= now_ms:
            self.fix = self._fixes[self.played][1]
            node.update_gps_fix(Timestamp(self.due_ms, self.due_ms), self.fix)
            self.played += 1
            self.finished = self.played == len(self._fixes)
            if self.finished:
                node.end_drive(now)
            else:
                self.due_ms = self._fixes[self.played][0]
        if frames:
            node.receive_frames(now, frames)
        output = node.handle_timer(now)
        for report in (
            event.report for event in output.events if isinstance(event, ReportCreated | ReportDiscarded)
        ):
            self._totals["reports"] += 1
            if report.kind == Kind.MEASURED:
                free_flow_s = node.roads.free_flow_s.item(node.roads.index_of[report.segment_id])
                self._totals["traversals"] += 1
                self._totals["slow"] += report.travel_s > SLOW_RATIO * free_flow_s
                self._totals["jams"] += is_jam(report.travel_s, free_flow_s)
        return output.frames


def replay_separately(
    traces: Sequence[Trace],
    router: Router,
    policy: Policy,
    progress: Callable[[float], None] = lambda fraction: None,
) -> dict[str, int]:
    """Play each of `traces` on a node that receives nothing, and return the TOTALS."""
    totals = Counter(dict.fromkeys(TOTALS, 0))
    for index, trace in enumerate(traces):
        if trace.fixes:
            player = TracePlayer(trace, router, policy, index, totals)
            for played, (utc_ms, _) in enumerate(trace.fixes):
                player.advance(utc_ms)
                if played % 1000 == 0:
                    progress((index + played / len(trace.fixes)) / len(traces))
    return dict(totals)
