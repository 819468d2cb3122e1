"""Measures dissemination latency and the age of information from the frames that the channel delivers."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from roadword.harness.scenario import Scenario
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import STUCK
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Route
from roadword.node.security.encryption import Keyring

# The inclusive upper bounds of a histogram's bins. One more bin holds all larger values.
LATENCY_BOUNDS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)
AGE_BOUNDS_S = (5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600)
MAX_TRACKED_PAIRS = 100_000  # of a segment and a node; beyond it, evenly spaced segments are sampled
MIN_TRACKED_SEGMENTS = 100
_NONE_S = -(2**40)  # the time of the newest report, before any


class DisseminationObserver:
    """Tracks the timestamp of the newest travel-time measurement that each node has sent or received."""

    def __init__(self, roads: RoadMap, scenario: Scenario, start_utc_ms: int) -> None:
        stride = math.ceil(len(roads) / max(MAX_TRACKED_PAIRS // scenario.node_count, MIN_TRACKED_SEGMENTS))
        self._newest_s = {
            segment: [_NONE_S] * scenario.node_count for segment in range(0, len(roads), stride)
        }
        self._newest_by_id_s = {roads.ids.item(segment): row for segment, row in self._newest_s.items()}
        self._start_utc_ms, self._step_ms = start_utc_ms, scenario.channel.step_ms
        self._first_sent_ms: dict[int, int] = {}  # by id, for reports sent in the second of their timestamp
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self.age_counts = [0] * (len(AGE_BOUNDS_S) + 1)

    def record_frames(
        self,
        now_ms: int,
        senders: list[int],
        frames: list[Any],
        receivers: list[list[int]],
        key: bytes | None,
    ) -> None:
        """Process the `frames` of the step at `now_ms`. With a `key`, they are sealed datagrams."""
        utc_ms, newest_by_id_s = self._start_utc_ms + now_ms, self._newest_by_id_s
        opened: Iterable[Frame] = map(Keyring([key]).open, frames) if key else frames
        for sender, frame, nodes in zip(senders, opened, receivers, strict=True):
            for report_id, segment_id, time_s, _, kind, _ in frame.reports:
                if segment_id not in newest_by_id_s or kind > STUCK or 1000 * time_s > utc_ms:
                    continue
                newest_s, created_ms = newest_by_id_s[segment_id], 1000 * time_s
                if newest_s[sender] < time_s:
                    newest_s[sender] = time_s
                    if self._step_ms < 1000 and utc_ms - created_ms < 1000:  # timestamps are whole seconds
                        self._first_sent_ms.setdefault(report_id, utc_ms)
                update_count = 0
                for node in nodes:
                    if newest_s[node] < time_s:
                        newest_s[node] = time_s
                        update_count += 1
                if update_count and created_ms >= self._start_utc_ms:
                    latency_ms = utc_ms + self._step_ms - self._first_sent_ms.get(report_id, created_ms)
                    self.latency_counts[bisect_left(LATENCY_BOUNDS_S, latency_ms / 1000)] += update_count

    def sample_ages(self, now_ms: int, index: int, route: Route) -> None:
        """Add the age of the newest measurement of node `index` for each segment ahead on its `route`."""
        utc_s = (self._start_utc_ms + now_ms) / 1000
        for segment in route[1:]:
            if newest_s := self._newest_s.get(segment):
                self.age_counts[bisect_left(AGE_BOUNDS_S, utc_s - newest_s[index])] += 1
