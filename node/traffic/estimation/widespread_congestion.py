"""When incidents appear on a large fraction of a highway class, more of them are probably still unreported.

Other roads are excluded, because queues at their signals are reported as incidents too.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import filterfalse

import numpy as np

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import Floats, RoadMap, RoadType
from roadword.node.traffic.estimation.incidents import Incident
from roadword.node.traffic.parameters import WidespreadCongestionParameters

HIGHWAY_CLASS_COUNT = RoadType.TRUNK + 1  # they are the first values of RoadType


@cache_per_map
def _count_reachable_segments(roads: RoadMap) -> list[int]:
    return np.bincount(roads.road_type[roads.largest_component], minlength=len(RoadType)).tolist()


@cache_per_map
def _find_highway_segments(roads: RoadMap) -> list[Sequence[int]]:
    return [
        np.flatnonzero(roads.road_type == road_type).astype(np.int32).data
        for road_type in range(HIGHWAY_CLASS_COUNT)
    ]


class WidespreadCongestion:
    """Incidents are discovered at a constant rate from the first one in their class, so the effect fades."""

    def __init__(self, roads: RoadMap, parameters: WidespreadCongestionParameters) -> None:
        self._road_type, self._parameters = roads.road_type.data, parameters
        self._segment_counts, self._segments = _count_reachable_segments(roads), _find_highway_segments(roads)
        self._incident_counts = [0.0] * HIGHWAY_CLASS_COUNT  # as last applied, plus the new ones
        self._first_times_s = [math.inf] * HIGHWAY_CLASS_COUNT

    def add_incident(self, segment: int, utc_s: int) -> bool:
        """Count a new incident on `segment`. Return True if that may change the result of `apply_prior`."""
        if (road_type := self._road_type[segment]) >= HIGHWAY_CLASS_COUNT:
            return False
        self._incident_counts[road_type] += 1
        return self._compute_probability(road_type, 0, utc_s) > 0

    def apply_prior(
        self, times_s: Floats, incidents: Mapping[int, Incident], reported: Mapping[int, object], utc_s: int
    ) -> None:
        """Raise `times_s` in place on the segments of each congested class that are not `reported`."""
        counts = self._incident_counts = [0.0] * HIGHWAY_CLASS_COUNT
        first_times_s = self._first_times_s = [math.inf] * HIGHWAY_CLASS_COUNT
        delay_ratios, road_types = [0.0] * HIGHWAY_CLASS_COUNT, self._road_type
        for segment, incident in incidents.items():
            if incident.confidence > 0.5 and (road_type := road_types[segment]) < HIGHWAY_CLASS_COUNT:
                counts[road_type] += incident.probability
                delay_ratios[road_type] += incident.probability * (incident.slowdown - 1)
                if incident.first_s < first_times_s[road_type]:
                    first_times_s[road_type] = incident.first_s
        for road_type, segments in enumerate(self._segments):
            if counts[road_type] and self._compute_probability(road_type, 0, utc_s):
                unreported = np.fromiter(filterfalse(reported.__contains__, segments), np.intp)
                probability = self._compute_probability(road_type, len(segments) - len(unreported), utc_s)
                times_s[unreported] *= 1 + probability * delay_ratios[road_type] / counts[road_type]

    def _compute_probability(self, road_type: int, reported_count: int, utc_s: int) -> float:
        """Return the probability of an incident on an unreported segment, or 0 if it is not widespread."""
        parameters = self._parameters
        undiscovered = math.exp(min(self._first_times_s[road_type] - utc_s, 0) / parameters.discovery_s)
        sample_count = max(reported_count, self._segment_counts[road_type] * (1 - undiscovered))
        fraction = self._incident_counts[road_type] / (sample_count + parameters.uncongested_pseudo_count)
        if fraction < parameters.min_fraction:
            return 0.0
        fraction = min(fraction, 1 - parameters.min_fraction)
        return fraction * undiscovered / (1 - fraction * (1 - undiscovered))
