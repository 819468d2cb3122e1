"""Compares one report with the distribution of a normal traversal of its segment."""

import math
from typing import Any

from msgspec import Struct

from roadword.node.gossip.reports import MEASURED, STUCK, Report
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.estimation.incidents import Incidents
from roadword.node.traffic.parameters import EstimatorParameters
from roadword.node.traffic.traversal import decode_projection
from roadword.node.traffic.typical.delay_model import (
    DelayModel,
    compute_drive_density,
    compute_wait_density,
)
from roadword.node.traffic.typical.typical_times import TypicalTimes


class Assessment(Struct, frozen=True, gc=False):
    """What one report says about its segment."""

    travel_s: float
    incident_probability: float
    drive_s: float  # the typical time without waits
    sigma: float  # of the logarithm of a normal driving time


def compute_incident_density(
    parameters: EstimatorParameters, travel_s: Any, drive_s: Any, library: Any = math
) -> Any:
    """Return the prior probability of an incident times the density of `travel_s` under one."""
    mean_s = drive_s * parameters.incident_slowdown
    return parameters.incident_probability * compute_drive_density(
        travel_s, mean_s, parameters.incident_sigma, library
    )


class ReportAssessor:
    """Reads `delays`, `typical` and `incidents`, and changes none of them.

    Call `clear_cache` when the delay model or the typical times change.
    """

    def __init__(
        self,
        roads: RoadMap,
        parameters: EstimatorParameters,
        delays: DelayModel,
        typical: TypicalTimes,
        incidents: Incidents,
    ) -> None:
        self._free_flow_s, self._parameters = roads.free_flow_s, parameters
        self._delays, self._typical, self._incidents = delays, typical, incidents
        # One report needs its segment's distribution up to five times in a row.
        self._cached_segment, self._cached_distribution = -1, (0.0, 0.0)

    def clear_cache(self) -> None:
        """Discard the cached result of `get_drive_distribution`."""
        self._cached_segment = -1

    def get_drive_distribution(self, segment: int) -> tuple[float, float]:
        """Return the typical time of `segment` without waits, and its logarithm's standard deviation.

        Segments that are typically slower than their prior also vary more.
        """
        if segment == self._cached_segment:
            return self._cached_distribution
        parameters, sigma = self._parameters, self._delays.sigma
        typical_s = self._typical.times_s.item(segment)
        drive_s = max(typical_s - self._delays.get_mean_wait_s(segment), typical_s / 8)
        if (excess := sigma**2 - parameters.noise_sigma**2) > 0:
            scale = min(typical_s / self._typical.get_prior_s(segment), parameters.max_volatility_ratio)
            sigma = math.sqrt(
                parameters.noise_sigma**2 + excess * scale ** (2 * parameters.volatility_exponent)
            )
        self._cached_segment, self._cached_distribution = segment, (drive_s, min(sigma, 1.0))
        return self._cached_distribution

    def assess_report(self, report: Report, segment: int) -> Assessment:
        """Apply Bayes' rule to three explanations: normal traffic, a new incident, and the known one."""
        parameters, (drive_s, sigma) = self._parameters, self.get_drive_distribution(segment)
        if report.kind == STUCK:
            travel_s = decode_projection(report, self._free_flow_s.item(segment))
            return Assessment(travel_s, parameters.stuck_confidence, drive_s, sigma)
        travel_s, delays = report.travel_ds / 10, self._delays
        if travel_s <= drive_s:
            return Assessment(travel_s, 0.0, drive_s, sigma)
        wait_probability = delays.get_wait_probability(segment) if report.kind == MEASURED else 0.0

        def compute_density(mean_s: float, spread: float) -> float:
            density: float = (1 - wait_probability) * compute_drive_density(travel_s, mean_s, spread)
            if wait_probability > 1e-6:
                density += wait_probability * compute_wait_density(
                    travel_s, mean_s, spread, delays.wait_scale_s
                )
            return density

        new = compute_incident_density(parameters, travel_s, drive_s) + 1e-30
        prior, known = self._incidents.implied.get(segment, 0.0), new / parameters.incident_probability
        if incident := self._incidents.by_segment.get(segment):
            prior = max(prior, self._incidents.compute_probability(incident, report.time_s))
            same = compute_density(drive_s + incident.delay_s, parameters.repeat_sigma)
            known += parameters.same_delay_probability * (same - known)
        congested = prior * known + (1 - prior) * new
        probability = congested / (congested + (1 - prior) * compute_density(drive_s, sigma))
        return Assessment(travel_s, probability, drive_s, sigma)

    def clip_residual(self, segment: int, travel_s: float) -> tuple[float, float]:
        """Return `travel_s` minus the typical time, clipped to `max_deviation_z`, and its variance."""
        drive_s, sigma = self.get_drive_distribution(segment)
        variance = (sigma * drive_s) ** 2 + self._delays.get_wait_variance(segment)
        limit_s = self._parameters.max_deviation_z * math.sqrt(variance)
        return min(max(travel_s - self._typical.times_s.item(segment), -limit_s), limit_s), variance
