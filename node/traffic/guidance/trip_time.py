"""Predicts the time of a trip for a caller that runs no node, and so has learned nothing about the city."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.vehicle_router import Span
from roadword.node.traffic.estimation.assessment import compute_incident_density
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS
from roadword.node.traffic.route_planner import compute_interval_s
from roadword.node.traffic.typical.delay_model import DelayModel

# Both are fitted to real trips, as described in docs/guidance.md.
SLOWDOWN_RATIO = 1.2  # of the mean time to the delay model's prior, which is free flow plus waits
ROUTE_SIGMA = 0.1  # the relative error that the segments of a route have in common


class TripTime(NamedTuple):
    expected_s: float
    earliest_s: float  # the 90% interval
    latest_s: float


def predict_trip_time(
    roads: RoadMap, spans: Sequence[Span], times_s: Floats, is_measured: NDArray[np.bool_]
) -> TripTime:
    """Return the time for `spans`. Unless `is_measured`, a main road is no faster than in usual traffic."""
    parameters = DEFAULT_PARAMETERS
    delays = DelayModel(roads, parameters.delay, partial(compute_incident_density, parameters.estimator))
    delays.has_gps = True
    delays.refit()
    expected_s = variance = 0.0
    for segment, from_m, to_m in spans:
        time_s, fraction = times_s.item(segment), (to_m - from_m) / roads.length_m.item(segment)
        if segment < roads.main_count and not is_measured[segment]:
            time_s = max(time_s, SLOWDOWN_RATIO * delays.get_mean_s(segment))
        expected_s += fraction * time_s
        variance += fraction * delays.get_variance(segment, time_s)
    return TripTime(expected_s, *compute_interval_s(expected_s, variance + (ROUTE_SIGMA * expected_s) ** 2))
