"""Bounds the effect of senders that report congestion on scattered segments.

Real congestion is reported repeatedly and on adjacent segments, so few claims of it stay isolated. Isolated
claims are counted per pseudonym, and over all pseudonyms because a sender can change its pseudonym.
"""

import math
from collections import defaultdict
from typing import Protocol

from msgspec import Struct

from roadword.node.gossip.reports import FORECAST, Report
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.estimation.claim_record import ClaimRecord
from roadword.node.traffic.estimation.congestion_extent import CongestionExtents
from roadword.node.traffic.parameters import TrafficParameters

MAX_TRACKED = 4096  # claims, and pseudonyms


class CongestionModel(Protocol):
    """The part of TravelTimeEstimator that the filter uses."""

    roads: RoadMap
    parameters: TrafficParameters
    evidence: dict[int, Report]

    def compute_claimed_slowdown(self, report: Report, segment: int) -> float: ...
    def get_known_slowdown(self, segment: int) -> float: ...
    def get_max_delay_s(self, segment: int) -> float: ...
    def remove_report(self, report: Report, segment: int) -> None: ...


class Claim(Struct, gc=False):
    report: Report
    segment: int
    pseudonym: int
    first_s: int  # the time of the first report
    expiry_s: int
    weight: float
    slowdown: float
    tested_kind: int | None  # under which the ClaimRecord counts it
    is_accepted: bool = False


class CorroborationFilter:
    """Decides which received reports of congestion reach the estimator and the database."""

    def __init__(self, estimator: CongestionModel, extents: CongestionExtents) -> None:
        self._estimator, self._extents, self._parameters = (
            estimator,
            extents,
            estimator.parameters.corroboration,
        )
        self.record = ClaimRecord(self._parameters)
        self._isolated: dict[int, Claim] = {}  # by segment, oldest first
        self._corroborated: dict[int, int] = {}  # expiry time by segment, oldest first
        self._isolated_weights: defaultdict[int, float] = defaultdict(float)  # by pseudonym
        self._isolated_weight = 0.0
        self._claimed_weights: dict[int, float] = {}  # by pseudonym; infinite for a blocked one
        self._free_flow_counts: dict[int, float] = {}  # by pseudonym

    def admit_report(self, report: Report, segment: int, utc_s: int, pseudonym: int) -> bool:
        """Return whether to accept `report`, which was received from `pseudonym` at Unix time `utc_s`."""
        if report.id in self._estimator.evidence:
            return True
        parameters = self._parameters
        if not (slowdown := self._estimator.compute_claimed_slowdown(report, segment)):
            return _add_weight(self._free_flow_counts, pseudonym, 1) <= parameters.max_per_sender
        weight = self._get_weight(report, segment)
        if _add_weight(self._claimed_weights, pseudonym, weight) > parameters.max_per_sender:
            return False
        self._remove_expired(utc_s)
        first = self._isolated.get(segment)
        if first and abs(report.time_s - first.first_s) < parameters.min_repeat_s:
            # A repetition shares the first claim's outcome, and the newer report is the one to retract.
            if (report.time_s, report.id) > (first.report.time_s, first.report.id):
                first.report = report
            return first.is_accepted
        expiry_s, tested_kind = (
            utc_s + parameters.window_s,
            self.record.get_tested_kind(report.kind, slowdown),
        )
        claim = Claim(report, segment, pseudonym, report.time_s, expiry_s, weight, slowdown, tested_kind)
        return self._corroborate_claim(claim) or self._add_isolated_claim(claim)

    def _get_weight(self, report: Report, segment: int) -> float:
        roads, parameters = self._estimator.roads, self._parameters
        is_extreme = report.travel_s - roads.free_flow_s.item(segment) > self._estimator.get_max_delay_s(
            segment
        )
        return (
            (parameters.highway_weight if roads.is_highway.item(segment) else 1.0)
            * (parameters.forecast_weight if report.kind == FORECAST else 1.0)
            * (parameters.extreme_weight if is_extreme else 1.0)
        )

    def _corroborate_claim(self, claim: Claim) -> bool:
        """Return whether another report supports `claim`, and stop counting the claims that it supports."""
        segment, is_supported, max_ratio = claim.segment, False, self._parameters.max_slowdown_ratio
        adjacent = [target for source, target, _, _ in self._extents.get_edges(segment) if source == segment]
        for nearby in (segment, *adjacent):
            other = self._isolated.get(nearby)
            slowdown = other.slowdown if other else self._estimator.get_known_slowdown(nearby)
            if claim.slowdown > max_ratio * slowdown or (other and not self._supports_claim(other, claim)):
                continue
            is_supported = True
            if other and slowdown <= max_ratio * claim.slowdown:
                if other.tested_kind is not None:
                    self.record.add_confirmation(other.tested_kind)
                self._remove_isolated_claim(nearby)
        if is_supported and claim.report.kind != FORECAST:
            self._corroborated.pop(segment, None)
            self._corroborated[segment] = claim.expiry_s
        return is_supported

    def _supports_claim(self, other: Claim, claim: Claim) -> bool:
        """Return whether the isolated claim `other`, on the same or an adjacent segment, supports `claim`."""
        if other.pseudonym == claim.pseudonym or self._estimator.get_known_slowdown(other.segment):
            return True
        # Rejected claims can be dense enough to coincide by chance, so another sender's must match closely.
        elapsed_s = claim.expiry_s - other.expiry_s
        is_dense = self._isolated_weight > self._parameters.max_isolated
        return other.segment == claim.segment and not (
            is_dense and elapsed_s > self._parameters.cross_sender_window_s
        )

    def _add_isolated_claim(self, claim: Claim) -> bool:
        """Count `claim`, and return whether it is within the limits. If not, retract those that it joins."""
        pseudonym = claim.pseudonym
        scale = 1 + len(self._corroborated) / self._parameters.doubling_segment_count
        self._remove_isolated_claim(claim.segment)
        self._isolated_weights[pseudonym] += claim.weight
        self._isolated_weight += claim.weight
        is_over_total = self._isolated_weight > self._parameters.max_isolated * scale
        if is_blocked := self._isolated_weights[pseudonym] > self._parameters.max_isolated_per_sender * scale:
            self._claimed_weights[pseudonym] = math.inf
        is_doubted = claim.tested_kind is not None and not self.record.add_claim(claim.tested_kind)
        is_accepted = not (is_over_total or is_blocked or is_doubted)
        if not is_accepted:
            for other in self._isolated.values():
                if other.is_accepted and (
                    is_over_total
                    or (is_blocked and other.pseudonym == pseudonym)
                    or (is_doubted and other.tested_kind == claim.tested_kind)
                ):
                    other.is_accepted = False
                    self._estimator.remove_report(other.report, other.segment)
        self._isolated[claim.segment], claim.is_accepted = claim, is_accepted
        return is_accepted

    def _remove_isolated_claim(self, segment: int) -> None:
        if claim := self._isolated.pop(segment, None):
            self._isolated_weight -= claim.weight
            self._isolated_weights[claim.pseudonym] -= claim.weight
            if self._isolated_weights[claim.pseudonym] <= 0:
                del self._isolated_weights[claim.pseudonym]

    def _remove_expired(self, utc_s: int) -> None:
        isolated, corroborated = self._isolated, self._corroborated
        while isolated and (next(iter(isolated.values())).expiry_s < utc_s or len(isolated) >= MAX_TRACKED):
            self._remove_isolated_claim(next(iter(isolated)))
        while corroborated and (next(iter(corroborated.values())) < utc_s or len(corroborated) > MAX_TRACKED):
            del corroborated[next(iter(corroborated))]


def _add_weight(weights: dict[int, float], pseudonym: int, weight: float) -> float:
    """Add `weight` to the total of `pseudonym`, and return it. The least recent pseudonyms are evicted."""
    total = weights[pseudonym] = weights.pop(pseudonym, 0.0) + weight
    if len(weights) > MAX_TRACKED:
        del weights[next(iter(weights))]
    return total
