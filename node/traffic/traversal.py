"""A vehicle's complete or partial passage over one segment."""

import math
from typing import NamedTuple

from roadword.node.gossip.reports import MAX_HORIZON_MIN, Report

SLOW_RATIO, SIGNAL_DELAY_S = 2.0, 30.0
PROJECTION_STEPS_PER_DOUBLING = 32
MIN_PROJECTED_FRACTION = 0.2  # of a segment; a shorter part says little about the rest, unless it was steady


class Traversal(NamedTuple):
    """A complete passage, with monotonic times."""

    segment: int
    entered_ms: int
    left_ms: int


class Progress(NamedTuple):
    """A partial passage. With `is_steady`, the time and the distance are those of steady slow traffic."""

    segment: int
    elapsed_ms: int
    offset_m: float
    is_steady: bool = False


def is_jam(travel_s: float, free_flow_s: float) -> bool:
    """Return whether `travel_s` is too long for slow driving and one red light to explain."""
    return travel_s > SLOW_RATIO * free_flow_s + SIGNAL_DELAY_S


def encode_projection(progress: Progress, length_m: float, free_flow_s: float) -> int:
    """Return the extra byte of a STUCK report: the slowdown of the whole traversal at the pace so far."""
    fraction = max(progress.offset_m / length_m, 1e-9 if progress.is_steady else MIN_PROJECTED_FRACTION)
    slowdown = progress.elapsed_ms / 1000 / fraction / free_flow_s
    return min(round(PROJECTION_STEPS_PER_DOUBLING * math.log2(max(slowdown, 1))), MAX_HORIZON_MIN)


def decode_projection(report: Report, free_flow_s: float) -> float:
    """Return the expected time of the traversal in a STUCK `report`.

    A delay that has not ended is expected to grow by half. That also covers senders that give no projection.
    """
    projected_s = free_flow_s * math.exp2(report.horizon_min / PROJECTION_STEPS_PER_DOUBLING)
    return max(projected_s, report.travel_s + max(report.travel_s - free_flow_s, 0) / 2)
