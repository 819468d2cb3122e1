"""Records the frames that the report's map plays back."""

import math

import numpy as np

from roadword.harness.fleets.messages import STEP_MS, Fleet
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.harness.mobility.stop_delays import compute_mean_delays_s
from roadword.harness.results import PlaybackFrame
from roadword.harness.scenario import Scenario
from roadword.node.roads.network import Floats, RoadMap

MAX_FRAMES = 300
MAX_CONGESTED_SEGMENTS = 2000
CONGESTION_TIME_RATIO = 2.0
ESTIMATE_QUERY_INTERVAL_MS = 10_000  # each query costs one round trip per node


class PlaybackRecorder:
    """Samples at most about `MAX_FRAMES` frames over a run of `measured_ms`."""

    def __init__(self, roads: RoadMap, scenario: Scenario, mobility: MobilityModel, measured_ms: int) -> None:
        self._mobility = mobility
        self._threshold_s = roads.free_flow_s * CONGESTION_TIME_RATIO + compute_mean_delays_s(
            roads, scenario.driving
        )
        self._interval_ms = STEP_MS * max(2, math.ceil(measured_ms / STEP_MS / MAX_FRAMES))
        self._next_query_ms = 0
        self._queried_segments = np.empty(0, np.int32)
        self._is_aware = np.zeros((0, 0), np.bool_)
        self.frames: list[PlaybackFrame] = []

    def is_due(self, now_ms: int) -> bool:
        """Return whether a frame must be recorded at `now_ms`."""
        return now_ms % self._interval_ms == 0

    def record_frame(
        self, now_ms: int, fleet: Fleet, positions_m: Floats, senders: list[int], receivers: list[list[int]]
    ) -> None:
        """Append the frame at `now_ms`. Roadside units have the last rows of `positions_m`.

        `receivers` lists, for each of `senders`, the nodes that received its transmission.
        """
        vehicles = self._mobility.vehicles
        is_congested = self._mobility.get_true_times_s(now_ms) >= self._threshold_s
        segments = np.flatnonzero(is_congested).astype(np.int32)
        segments = segments[:: math.ceil(len(segments) / MAX_CONGESTED_SEGMENTS) or 1]
        if now_ms >= self._next_query_ms or not np.array_equal(segments, self._queried_segments):
            queries = dict.fromkeys(range(len(positions_m)), segments.tolist())
            self._is_aware = (
                np.array(list(fleet.get_estimates_s(queries).values())) >= self._threshold_s[segments]
            )
            self._queried_segments, self._next_query_ms = segments, now_ms + ESTIMATE_QUERY_INTERVAL_MS
        links = {(sender, node) for sender, nodes in zip(senders, receivers, strict=True) for node in nodes}
        active = [index for index in range(len(vehicles)) if index not in self._mobility.absent]
        in_congestion = np.zeros(len(positions_m), np.bool_)
        in_congestion[active] = is_congested[[vehicles[index].route[0] for index in active]]
        self.frames.append(
            PlaybackFrame(
                time_s=now_ms // 1000,
                positions_m=positions_m.astype(np.float32),
                congested_segments=segments,
                awareness_by_segment=(self._is_aware[active].sum(axis=0) / max(len(active), 1)).astype(
                    np.float32
                ),
                awareness_by_node=(self._is_aware.sum(axis=1) / max(len(segments), 1)).astype(np.float32),
                is_in_congestion=in_congestion,
                links=np.array(sorted(links), np.int32).reshape(-1, 2),
            )
        )
