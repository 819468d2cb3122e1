"""The heavy tail of today's deviations: delays that last for a while and extend along a road."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from roadword.node.gossip.reports import Report
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.traffic.estimation.congestion_extent import get_congestion_extents
from roadword.node.traffic.estimation.incident_duration import IncidentDurationModel
from roadword.node.traffic.parameters import TrafficParameters


@dataclass(slots=True)
class Incident:
    first_s: int
    last_s: int
    is_highway: bool
    delay_s: float = 0.0  # over the typical time
    slowdown: float = 1.0  # of the driving time
    confidence: float = 1.0  # the probability that there was an incident at `last_s`
    probability: float = 1.0  # that there is one now


class Incidents:
    """`by_segment` holds the reported incidents. `implied` holds the probabilities on adjacent segments."""

    def __init__(self, roads: RoadMap, parameters: TrafficParameters) -> None:
        self.by_segment: dict[int, Incident] = {}
        self.implied: dict[int, float] = {}
        self.extents = get_congestion_extents(roads, parameters.congestion_extent)
        self.durations = [IncidentDurationModel(parameters.incident_duration, []) for _ in range(2)]
        self._is_highway, self._parameters = roads.is_highway, parameters.estimator

    def compute_probability(self, incident: Incident, utc_s: int) -> float:
        """Return the probability that `incident` is real and lasts until `utc_s`."""
        last_s, durations = incident.last_s, self.durations[incident.is_highway]
        elapsed_s = utc_s - last_s if utc_s > last_s else 0
        return incident.confidence * durations.compute_survival(last_s - incident.first_s, elapsed_s)

    def compute_implied_survival(self, segment: int, elapsed_s: int) -> float:
        """Return the probability that an unreported incident on `segment` lasts for another `elapsed_s`."""
        durations = self.durations[self._is_highway.item(segment)]
        return durations.compute_survival(0, elapsed_s) / (durations.compute_survival(0, 0) + 1e-12)

    def record_observation(self, segment: int, time_s: int, utc_s: int, confidence: float) -> Incident | None:
        """Record that `segment` had an incident at `time_s` with the probability `confidence`."""
        incident = self.by_segment.get(segment)
        if incident and incident.confidence > 0.5:
            self.durations[incident.is_highway].update_weights(
                incident.last_s - incident.first_s, time_s - incident.last_s, confidence > 0.5
            )
        if confidence < self._parameters.min_probability:
            if incident:
                self._clear_incident(segment, time_s)
            return None
        if not incident or incident.confidence * incident.probability < self._parameters.min_probability:
            incident = self.by_segment[segment] = Incident(time_s, time_s, self._is_highway.item(segment))
        incident.last_s, incident.confidence = max(time_s, incident.first_s), confidence
        incident.probability = self.compute_probability(incident, utc_s)
        return incident

    def advance_clock(self, utc_s: int) -> None:
        """Update each probability for `utc_s`, and remove the incidents that are long over."""
        parameters = self._parameters
        for segment, incident in list(self.by_segment.items()):
            incident.probability = self.compute_probability(incident, utc_s)
            if incident.probability < parameters.min_probability:
                incident.probability = 0.0
                if utc_s - incident.last_s > parameters.congestion_retention_s:
                    del self.by_segment[segment]

    def apply_incidents(
        self,
        times_s: Floats,
        typical_s: Floats,
        ratio: float,
        segments: Iterable[int],
        latest: Mapping[int, Report],
    ) -> None:
        """Raise `times_s` in place on `segments`, and on unreported ones to which their incidents extend.

        `ratio` is the normal driving time over free flow, and `latest` holds each segment's newest report.
        """
        delays_s: dict[int, float] = {}
        margin_s, min_probability = 2 * self._parameters.tick_s, self._parameters.min_probability
        min_extended_probability = self._parameters.min_extended_probability
        incidents, implied, get_edges = self.by_segment, self.implied, self.extents.get_edges
        for segment in segments:
            incident = incidents[segment]
            if not (probability := incident.probability):
                continue
            if (delay_s := probability * incident.delay_s) > delays_s.get(segment, 0.0):
                delays_s[segment] = delay_s
            if probability < min_extended_probability:
                continue
            probabilities, reported_since_s = {segment: probability}, incident.first_s - margin_s
            delay_ratio = (min(incident.slowdown, self._parameters.max_extended_slowdown) - 1) * ratio
            for source, target, step, free_flow_s in get_edges(segment):
                if (
                    source in probabilities
                    and (probability := probabilities[source] * step) >= min_probability
                    and not (target in latest and latest[target].time_s > reported_since_s)
                ):
                    probabilities[target] = probability
                    if (delay_s := probability * delay_ratio * free_flow_s) > delays_s.get(target, 0.0):
                        delays_s[target], implied[target] = delay_s, probability
        if delays_s:
            indexes = np.fromiter(delays_s, np.intp, len(delays_s))
            congested_s = typical_s[indexes] + np.fromiter(delays_s.values(), np.float64, len(delays_s))
            times_s[indexes] = np.maximum(times_s[indexes], congested_s)

    def _clear_incident(self, segment: int, time_s: int) -> None:
        """Also discount the adjacent incidents, which were probably part of the same one."""
        cleared, parameters, reached = self.by_segment.pop(segment), self._parameters, {segment}
        for source, target, _, _ in self.extents.get_edges(segment) if cleared.confidence > 0.5 else ():
            incident = self.by_segment.get(target)
            if (
                source in reached
                and incident
                and incident.last_s < time_s - parameters.tick_s
                and abs(incident.first_s - cleared.first_s) < parameters.same_incident_s
            ):
                reached.add(target)
                incident.confidence *= parameters.cleared_neighbour_discount
                incident.probability *= parameters.cleared_neighbour_discount
