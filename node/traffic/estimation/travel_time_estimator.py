"""Roadword's estimator: the typical time, plus today's deviation, whose heavy tail is an incident."""

import copy
import math
from functools import partial
from itertools import islice

import numpy as np

from roadword.node.gossip.application import Application
from roadword.node.gossip.reports import FORECAST, MEASURED, STUCK, Report
from roadword.node.roads.network import Floats
from roadword.node.traffic.estimation.arrival_times import ArrivalPredictor
from roadword.node.traffic.estimation.assessment import Assessment, ReportAssessor, compute_incident_density
from roadword.node.traffic.estimation.corroboration import CorroborationFilter
from roadword.node.traffic.estimation.deviations import MIN_TYPICAL_RATIO, Deviations
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.estimation.forecasts import Forecasts
from roadword.node.traffic.estimation.incident_duration import COMPONENT_COUNT, IncidentDurationModel
from roadword.node.traffic.estimation.incidents import Incidents
from roadword.node.traffic.estimation.widespread_congestion import WidespreadCongestion
from roadword.node.traffic.gain_selector import GainSelector
from roadword.node.traffic.traversal import Progress
from roadword.node.traffic.typical.delay_model import DelayModel
from roadword.node.traffic.typical.typical_times import FRACTIONS, TypicalTimes

# Hypotheses for the part of a deviation that the next vehicle meets.
PERSISTENCES = (0.0, 0.15, 0.35, 0.6, 0.85)
MAX_MEASUREMENTS = 2000
STATE_FORMAT = -2.0  # the first value of format 1 is a slowdown, which is positive
MAX_EAGER_SAMPLE_COUNT = 16  # up to here, each power of two refits the delay model at once


class TravelTimeEstimator(Estimator):
    spreads_routes = True

    def initialize_state(self) -> None:
        parameters = self._parameters = self.parameters.estimator
        self.update_utc_ms = self._now_s = 0
        self._delays = DelayModel(
            self.roads, self.parameters.delay, partial(compute_incident_density, parameters)
        )
        self._typical = TypicalTimes(self.roads, self.parameters.typical, self._delays)
        self._deviations = Deviations(parameters.deviation_lifetime_s, parameters.min_change_s)
        self._persistence = GainSelector(
            PERSISTENCES, parameters.persistence_prior_ratio, parameters.persistence_memory_count
        )
        self._incidents = Incidents(self.roads, self.parameters)
        self._assessor = ReportAssessor(self.roads, parameters, self._delays, self._typical, self._incidents)
        self._widespread = WidespreadCongestion(self.roads, self.parameters.widespread_congestion)
        self._forecasts = Forecasts(parameters, self.evidence)
        self._arrivals = ArrivalPredictor(
            parameters, self._delays, self._typical, self._deviations, self._incidents, self._forecasts
        )
        self._filter = CorroborationFilter(self, self._incidents.extents)
        self._latest: dict[int, Report] = {}  # by segment, least recently updated first
        self._changes_s: dict[int, float] = {}  # estimates that are not yet applied to `times_s`
        self._needs_rebuild = False
        self._fitted_s = 0
        self._provisional_id: int | None = None

    def get_applications(self) -> list[Application]:
        return [self._typical.exchange]

    def dump_state(self) -> list[float]:
        street, highway = self._incidents.durations
        return [
            STATE_FORMAT,
            *street.weights,
            *highway.weights,
            *self._typical.selector.log_likelihoods,
            *self._persistence.log_likelihoods,
            *self._filter.record.scores.values(),
            self._typical.clipped_fraction,
        ]

    def load_state(self, state: list[float]) -> None:
        if state[:1] == [STATE_FORMAT]:
            values = iter(state[1:])
            weights = [list(islice(values, COMPONENT_COUNT)) for _ in self._incidents.durations]
            self._typical.selector.load_state(list(islice(values, len(FRACTIONS))))
            self._persistence.load_state(list(islice(values, len(PERSISTENCES))))
            self._filter.record.scores = {kind: next(values, 0.0) for kind in self._filter.record.scores}
            self._typical.clipped_fraction = next(values, 0.0)
        else:  # format 1 has one duration less, and ends with pairs of an intersection type and a delay
            weights = [
                [*old[:2], old[2] / 2, old[2] / 2, old[3]] if old else [] for old in (state[1:5], state[5:9])
            ]
            free_flow_s = float(np.median(self.roads.free_flow_s))
            for intersection_type, delay_s in zip(state[9::2], state[10::2], strict=False):
                travel_s = max(free_flow_s + delay_s, free_flow_s / 2)
                self._delays.add_sample(int(intersection_type), free_flow_s, travel_s)
            self._delays.refit()
            self._assessor.clear_cache()
        self._incidents.durations = [
            IncidentDurationModel(self.parameters.incident_duration, w) for w in weights
        ]

    def dump_tables(self) -> dict[str, bytes]:
        tables = {f"typical-{slot}": data for slot, data in self._typical.table.dump_slots().items()}
        return tables | {"delays": self._delays.log_likelihoods.tobytes()}

    def load_tables(self, tables: dict[str, bytes]) -> None:
        self._delays.load_log_likelihoods(tables.get("delays", b""))
        self._delays.refit()
        self._assessor.clear_cache()
        self._typical.table.load_slots(
            {int(name[8:]): data for name, data in tables.items() if name.startswith("typical-")}
        )

    def enable_intersection_delay_prior(self) -> None:
        self._delays.has_gps = True
        self._fitted_s = self.update_utc_ms = 0

    def admit_report(self, report: Report, segment: int, utc_s: int, pseudonym: int) -> bool:
        return self._filter.admit_report(report, segment, utc_s, pseudonym)

    def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
        if report.id in self.evidence:
            return 0.0
        if not self._now_s:
            self._advance_tick(1000 * utc_s)
        typical_s = self._typical.times_s.item(segment)
        if report.kind == FORECAST:
            max_s = typical_s + self.get_max_delay_s(segment)
            change_s = self._forecasts.add_forecast(report, segment, utc_s, typical_s, max_s)
            self._needs_rebuild |= report.id in self.evidence
            return change_s
        latest, incident = self._latest.get(segment), self._incidents.by_segment.get(segment)
        is_measured = report.kind == MEASURED
        if is_local and is_measured and report.id != self._provisional_id:
            self._learn_from_traversal(report, segment)
        if latest and (report.time_s, is_measured, report.id) <= (
            latest.time_s,
            latest.kind == MEASURED,
            latest.id,
        ):
            return 0.0
        assessment = self._assessor.assess_report(report, segment)
        travel_s, probability = assessment.travel_s, assessment.incident_probability
        # A slow traversal describes its entry time, so a fast one since then is newer evidence.
        is_new_incident = is_measured and probability > 0.5 and not incident
        if latest and is_new_incident and report.time_s - (travel_s - typical_s) < latest.time_s:
            return 0.0
        self._set_latest(segment, report)
        estimate_s = max(
            typical_s + self._update_deviation(report, segment, assessment, utc_s),
            MIN_TYPICAL_RATIO * typical_s,
        )
        was_extended = incident and incident.probability >= self._parameters.min_extended_probability
        if incident := self._incidents.record_observation(segment, report.time_s, utc_s, probability):
            incident.delay_s = min(max(travel_s - typical_s, 0), self.get_max_delay_s(segment))
            incident.slowdown = 1 + incident.delay_s / assessment.drive_s
            estimate_s = max(estimate_s, typical_s + incident.probability * incident.delay_s)
            if probability > 0.5 and not was_extended:
                self._needs_rebuild |= self._widespread.add_incident(segment, utc_s)
        correction_s = abs(estimate_s - self.times_s.item(segment))
        if correction_s >= self._parameters.min_change_s or segment in self._changes_s:
            if was_extended and estimate_s < self.times_s.item(segment):
                self._needs_rebuild = True
            else:
                self._changes_s[segment] = estimate_s
        return correction_s

    def mark_provisional(self, report: Report) -> None:
        self._provisional_id = report.id

    def confirm_report(self, report: Report, segment: int) -> None:
        self._learn_from_traversal(report, segment)

    def remove_report(self, report: Report, segment: int) -> None:
        """Retract `report`, and undo its effect unless a newer report has replaced it."""
        self.retract_report(report)
        if report.id in self.evidence:
            self._needs_rebuild = True
            if report.kind == FORECAST:
                self._forecasts.remove_forecast(segment)
            else:
                self._remove_segment(segment)

    def is_congested(self, report: Report, segment: int) -> bool:
        return bool(self.compute_claimed_slowdown(report, segment))

    def compute_claimed_slowdown(self, report: Report, segment: int) -> float:
        """Return the time in `report` over the typical time of `segment`, or 0 if it shows no congestion."""
        typical_s = self._typical.times_s.item(segment)
        if report.kind != STUCK and report.travel_ds <= 10 * typical_s:
            return 0.0
        assessment = self._assessor.assess_report(report, segment)
        is_congested = report.kind == STUCK or assessment.incident_probability > 0.5
        return assessment.travel_s / typical_s if is_congested else 0.0

    def get_known_slowdown(self, segment: int) -> float:
        """Return the slowdown of the congestion that is estimated or forecast on `segment`, or 0."""
        incident, forecast = self._incidents.by_segment.get(segment), self._forecasts.reports.get(segment)
        if incident and incident.probability and incident.confidence > 0.5:
            return 1 + incident.delay_s / self._typical.times_s.item(segment)
        return self.compute_claimed_slowdown(forecast, segment) if forecast else 0.0

    def get_max_delay_s(self, segment: int) -> float:
        """Return the largest delay that one report can add to `segment`."""
        parameters = self._parameters
        return parameters.max_slowdown * self.roads.free_flow_s.item(segment) + parameters.max_wait_s

    def get_congestion_state(self, segment: int) -> tuple[bool, float]:
        incident = self._incidents.by_segment.get(segment)
        if incident and incident.confidence > self._parameters.min_announced_probability:
            return True, incident.probability
        deviation_s = self._deviations.get_deviation_s(
            segment, self._typical.times_s.item(segment), self._now_s
        )
        weight = abs(deviation_s) / self._parameters.announced_deviation_s
        return (deviation_s > 0, min(weight / 2, 1.0)) if weight > 0.6 else (False, 0.0)

    def get_delay_tolerance_s(self, progress: Progress) -> float:
        segment, elapsed_ms, offset_m, is_steady = progress
        parameters, (drive_s, sigma) = self._parameters, self._assessor.get_drive_distribution(segment)
        expected_s = drive_s * offset_m / self.roads.length_m.item(segment)
        tolerance_s = parameters.min_stuck_delay_s + expected_s * math.expm1(parameters.stuck_z * sigma)
        if not is_steady:
            tolerance_s += self._delays.get_max_wait_s(segment)
        incident = self._incidents.by_segment.get(segment)
        if (
            incident
            and incident.confidence > 0.5
            and incident.last_s >= self._now_s - elapsed_ms / 1000 - 2 * parameters.tick_s
        ):
            # The incident is known, so report it again only when it is much worse.
            tolerance_s = max(tolerance_s, parameters.rereport_estimate_factor * incident.delay_s)
        return tolerance_s - (elapsed_ms / 1000 - expected_s)

    def predict_route_time_s(self, route: list[int], fractions: list[float]) -> float:
        times_s = self.compute_times_without_forecasts_s()
        return self._arrivals.predict_time_s(times_s, self._latest, route, fractions, self._now_s)

    def compute_route_variance(self, route: list[int], fractions: list[float]) -> float:
        return self._arrivals.compute_variance(self.times_s, route, fractions)

    def compute_times_without_forecasts_s(self) -> Floats:
        if not self._forecasts.reports:
            return self.times_s
        times_s, typical_s, incidents = self.times_s.copy(), self._typical.times_s, copy.copy(self._incidents)
        for segment in self._forecasts.reports:
            mean_s = typical_s.item(segment)
            deviation_s = self._deviations.get_deviation_s(segment, mean_s, self._now_s)
            times_s[segment] = max(mean_s + deviation_s, MIN_TYPICAL_RATIO * mean_s)
        incidents.implied = {}  # `apply_incidents` writes to it
        incidents.apply_incidents(times_s, typical_s, self._delays.ratio, incidents.by_segment, self._latest)
        return times_s

    def update_estimates(self, utc_ms: int) -> None:
        if not 0 < self.update_utc_ms - utc_ms <= self._parameters.tick_s * 1000:
            self._advance_tick(utc_ms)
        if not (self._needs_rebuild or self._changes_s):
            return
        typical_s, incidents = self._typical.times_s, self._incidents
        if self._needs_rebuild:
            self.times_s, segments = typical_s.copy(), list(incidents.by_segment)
            self._widespread.apply_prior(self.times_s, incidents.by_segment, self._latest, self._now_s)
            self._deviations.apply_deviations(self.times_s, utc_ms // 1000)
            self._forecasts.apply_forecasts(self.times_s, self._latest, self._now_s)
            incidents.implied.clear()
        else:
            self.times_s = self.times_s.copy()
            for segment, estimate_s in self._changes_s.items():
                self.times_s[segment] = estimate_s
            segments = [segment for segment in self._changes_s if segment in incidents.by_segment]
        incidents.apply_incidents(self.times_s, typical_s, self._delays.ratio, segments, self._latest)
        self._changes_s, self._needs_rebuild = {}, False

    def _update_deviation(self, report: Report, segment: int, assessment: Assessment, utc_s: int) -> float:
        """Apply a Kalman update to the ordinary deviation of `segment` and its neighbours, and return it."""
        parameters, deviations, typical_s = self._parameters, self._deviations, self._typical.times_s
        mean_s = typical_s.item(segment)
        deviation_s = deviations.get_deviation_s(segment, mean_s, utc_s)
        gain = self._persistence.value * deviations.compute_decay(utc_s - report.time_s)
        observed_s = mean_s + self._assessor.clip_residual(segment, assessment.travel_s)[0]
        change_s = gain * (observed_s - mean_s - deviation_s)
        if report.kind != MEASURED or abs(change_s) < parameters.min_change_s / 2:
            return deviation_s
        deviations.add_observation(segment, gain, gain * observed_s, utc_s)
        if abs(change_s) >= parameters.min_change_s:
            change = parameters.neighbour_correlation * change_s / mean_s
            for target, share in self._incidents.extents.get_adjacent(segment):
                deviations.add_observation(target, 0.0, change * share * typical_s.item(target), utc_s)
        return deviation_s + change_s

    def _learn_from_traversal(self, report: Report, segment: int) -> None:
        self._delays.add_traversal(segment, report.travel_s)
        if (count := self._delays.sample_count) <= MAX_EAGER_SAMPLE_COUNT and count.bit_count() == 1:
            self._fitted_s = self.update_utc_ms = 0
        incident = self._incidents.by_segment.get(segment)
        self._typical.add_measurement(segment, report.travel_s, report.time_s)
        latest = self._latest.get(segment)
        if (
            latest
            and latest != report
            and latest.kind == MEASURED
            and not (incident and incident.confidence > 0.5)
        ):
            decay = self._deviations.compute_decay(abs(report.time_s - latest.time_s))
            previous_s = decay * self._assessor.clip_residual(segment, latest.travel_s)[0]
            residual_s, variance = self._assessor.clip_residual(segment, report.travel_s)
            self._persistence.add_measurement(lambda gain: residual_s - gain * previous_s, variance / 2)

    def _set_latest(self, segment: int, report: Report) -> None:
        if previous := self._latest.pop(segment, None):
            del self.evidence[previous.id]
        self._latest[segment] = self.evidence[report.id] = report
        if len(self._latest) > MAX_MEASUREMENTS:
            self._remove_segment(next(iter(self._latest)))

    def _remove_segment(self, segment: int) -> None:
        del self.evidence[self._latest.pop(segment).id]
        self._deviations.remove_segment(segment)
        self._incidents.by_segment.pop(segment, None)

    def _advance_tick(self, utc_ms: int) -> None:
        parameters, now_s = self._parameters, utc_ms // 1000
        self._now_s, self.update_utc_ms, self._needs_rebuild = now_s, utc_ms + parameters.tick_s * 1000, True
        typical = self.parameters.typical
        if (
            self._typical.advance_clock(now_s)
            or abs(now_s - self._fitted_s) >= typical.update_s
            or self._typical.exchange.received_gain_s >= typical.update_gain_s
        ):
            self._fitted_s = now_s
            self._delays.refit()
            self._typical.update_times()
            self._assessor.clear_cache()
        self._incidents.advance_clock(now_s)
        self._filter.record.decay_scores(parameters.tick_s)
        self._forecasts.remove_expired(now_s)
        while self._latest:
            segment, report = next(iter(self._latest.items()))
            if now_s - report.time_s < parameters.report_retention_s:
                break
            self._remove_segment(segment)
