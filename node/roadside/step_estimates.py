"""A node's mean estimates for recent steps, which stand in for the reports that vehicles did not send."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import TimeGrid
from roadword.node.gossip.reports import FORECAST
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.vehicle import Node

SAMPLE_INTERVAL_S = 15  # under the neighbour timeout, so that every neighbour is counted
MAX_STEP_COUNT = 13  # the current step, and an hour of 5-minute steps
MAX_IDLE_S = 300  # since the newest vehicle report, without a neighbour
MAX_NEIGHBOUR_IDLE_S = 3600  # the same with a neighbour, which may be another roadside unit


class EstimatedStep(NamedTuple):
    end_s: int
    index_of: Mapping[int, int]  # by segment id, into `times_s`
    times_s: NDArray[np.float32]  # the mean of the samples; never modified in place
    sample_count: int


def is_receiving_vehicles(node: Node, now: Timestamp, now_s: float) -> bool:
    """Return whether `node` would have received a report of a surprising travel time at Unix time `now_s`."""
    since_s = now_s - (MAX_NEIGHBOUR_IDLE_S if node.count_neighbours(now) else MAX_IDLE_S)
    return any(report.kind != FORECAST and report.time_s >= since_s for report in node.evidence.values())


class StepEstimates:
    """Excludes forecasts, because a forecast that is stored as history would confirm itself."""

    def __init__(self) -> None:
        self._steps: deque[EstimatedStep] = deque(maxlen=MAX_STEP_COUNT)
        self._sampled_s = 0.0

    def sample_node(self, grid: TimeGrid, node: Node, now: Timestamp) -> None:
        """Add the estimates of `node` to the current step of `grid`. Call it every few seconds."""
        if now.utc_ms is None:
            return
        now_s, steps = now.utc_ms / 1000, self._steps
        if 0 <= now_s - self._sampled_s < min(SAMPLE_INTERVAL_S, grid.step_s / 2):
            return
        self._sampled_s = now_s
        end_s, index_of = grid.get_time_s(grid.step_at(now_s) + 1), node.roads.index_of
        while steps and steps[-1].end_s > end_s:  # the clock was set back
            steps.pop()
        if not is_receiving_vehicles(node, now, now_s):
            return
        if (times_s := node.compute_times_without_forecasts_s()) is None:
            return
        previous, count = steps.pop() if steps and steps[-1].end_s == end_s else None, 1
        if previous and previous.index_of is index_of:  # a map reload discards the step's samples
            count += previous.sample_count
            times_s = previous.times_s + (times_s - previous.times_s) / count
        steps.append(EstimatedStep(end_s, index_of, times_s.astype(np.float32), count))

    def get_completed_steps(self, now_s: float) -> list[EstimatedStep]:
        """Return the retained steps that have a sample and have ended at `now_s`, oldest first."""
        return [step for step in self._steps if step.end_s <= now_s]
