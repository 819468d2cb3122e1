"""Builds a `Problem`, with its matches, cause and recommendations, from a tracked incident."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.advice import cases, cause_classifier, delay_cost, lost_time, recommender
from roadword.node.advisor.advice.incident_tracker import TrackedIncident, is_congested
from roadword.node.advisor.advice.pattern_index import PatternIndex, find_separated_peaks
from roadword.node.advisor.advice.redaction import redact_events
from roadword.node.advisor.advice.schema import UNKNOWN, CauseSource, Match, Problem
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.history import Event
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import Values

MAX_MATCHES = 5
MIN_MATCH_SEPARATION_S = 2 * 3600


class Observation(NamedTuple):
    """An incident with the site's pattern `record` and `values`: current, or at its forecast start."""

    incident: TrackedIncident
    record: Values
    values: Values


def get_search_stop(tracker: SensorStateTracker, start: int, step: int) -> int:
    """Return the exclusive bound on matches at `step`: final steps before the incident's `start`."""
    return min(start, step + 1 - tracker.detector.late_steps)


def get_sort_key(problem: Problem) -> tuple[bool, bool, float, float, str]:
    """Order current alarms first, then by descending vehicle-hours lost and severity."""
    lost_hours = problem["lost_vehicle_hours"] or 0
    return (
        problem["forecast"],
        problem["kind"] == "recurring",
        -lost_hours,
        -problem["severity"],
        problem["id"],
    )


def diagnose_incident(
    patterns: PatternIndex,
    log: cases.EventIndex,
    step: int,
    at_s: int,
    cutoff_s: int | None,
    with_recommendations: bool,
    observation: Observation,
) -> Problem:
    """Diagnose `observation` from the history up to `step`, and the event log redacted as of `cutoff_s`."""
    incident, record, values = observation
    tracker, grid, sensors = patterns.tracker, patterns.tracker.site.grid, incident.sensors
    area = tracker.get_neighbourhood(sensors)
    is_forecast, start_s = incident.start > step, grid.get_time_s(incident.start)
    stop = get_search_stop(tracker, incident.start, step)
    similarities = patterns.compute_similarities(patterns.build_query(record, sensors), stop)
    stored_events = log.find_events(area, at_s)
    events = redact_events(stored_events, cutoff_s)
    current = log.find_current_event(_extend_ongoing_events(events, stored_events, at_s), incident, step)
    other_events = [event for event in events if not current or event.id != current.id]
    past = cases.find_past_cases(tracker, other_events, sensors, similarities)

    abnormal = (tracker.states[: len(similarities), area] >= State.RECURRING.value).any(axis=1)
    scores = np.where(abnormal & (similarities > 0), similarities, -np.inf)
    closest = find_separated_peaks(scores, MAX_MATCHES, MIN_MATCH_SEPARATION_S // grid.step_s)
    matches = [_describe_match(tracker, area, past, match, float(similarities[match])) for match in closest]
    log_start_s = events[0].start_s if events else np.inf
    unlogged = [m["similarity"] for m in matches if not m["event"] and m["time_s"] > log_start_s]
    matched, confidence, ruled_out = cause_classifier.predict_cause(tracker, incident, step, past, unlogged)
    logged = current.cause.strip() if current else ""
    cause, cause_source = _select_cause(tracker, incident, step, logged, matched)

    recommendations = []
    if with_recommendations and any(case.event.intervention for case in past):
        age = max(1, recommender.ONSET_S // grid.step_s)
        if not is_forecast and incident.start + age < step:
            record = patterns.encode_observed(incident.start + age, incident.start + age + 1)[0]
            similarities = patterns.compute_similarities(patterns.build_query(record, sensors), stop)
        elif not is_forecast:
            age = step - incident.start
        onset = recommender.OnsetFeatures(age, incident.start + age, similarities, is_forecast)
        case_cause = logged or ("" if matched == UNKNOWN else matched)
        recommendations = recommender.rank_interventions(
            tracker, past, sensors, onset, case_cause, step, at_s
        )

    primary = tracker.primary[sensors]
    baseline = tracker.detector.get_baselines(np.array([max(step, incident.start)]), primary, known_at=step)[
        0
    ]
    expected = tracker.detector.get_free_flow(step)[primary] if incident.kind == "recurring" else baseline
    region = patterns.root.find_enclosing(tracker.names[sensor] for sensor in sensors)
    slowdowns = delay_cost.compute_slowdowns(tracker, sensors, values[primary], expected, step)
    return {
        "id": incident.id,
        "kind": incident.kind,
        "forecast": is_forecast,
        "start_s": start_s,
        "start": grid.format(start_s),
        "sensors": [tracker.names[sensor] for sensor in sensors],
        "region": {"name": region.name, "level": region.level, "sensors": [tracker.names[s] for s in area]},
        "severity": round(float(np.nansum(np.abs(slowdowns))), 2),
        "lost_vehicle_hours": lost_time.sum_lost_hours(tracker, incident.intervals),
        "cause": cause,
        "cause_from": cause_source,
        "matched_cause": matched,
        "confidence": round(confidence, 3),
        "ruled_out": ruled_out,
        "event": current.id if current else None,
        "matches": matches,
        "recommendations": recommendations,
    }


def _extend_ongoing_events(events: list[Event], stored_events: list[Event], at_s: int) -> list[Event]:
    """Set `end_s` to `at_s` in the imported `events` whose later end was redacted, to keep them current.

    A recorded event is excluded: its revisions show that its end was unknown at `at_s`.
    """
    ongoing_ids = {
        event.id
        for event in stored_events
        if (event.end_s or 0) > at_s and not any(revision.is_creation for revision in event.revision_log[0])
    }
    return [
        replace(event, end_s=at_s) if event.id in ongoing_ids and cases.get_end_s(event) < at_s else event
        for event in events
    ]


def _select_cause(
    tracker: SensorStateTracker, incident: TrackedIncident, step: int, logged: str, matched: str
) -> tuple[str, CauseSource | None]:
    """Return the first known of the `logged` cause, the `matched` cause and a holiday, with its source."""
    if logged:
        return logged, "log"
    if matched != UNKNOWN:
        return matched, "matches"
    detector = tracker.detector
    for day in (detector.to_local_s(np.array([incident.start, max(step, incident.start)])) // DAY_S).tolist():
        if name := detector.holidays.get(day):
            return (name if "holiday" in name.casefold() else f"holiday: {name}"), "calendar"
    return UNKNOWN, None


def _describe_match(
    tracker: SensorStateTracker, area: Ints, past: list[cases.Case], step: int, similarity: float
) -> Match:
    event = next((case.event for case in past if step in case.span), None)
    time_s = tracker.site.grid.get_time_s(step)
    return {
        "time_s": time_s,
        "time": tracker.site.grid.format(time_s),
        "similarity": round(similarity, 3),
        "congested": [tracker.names[sensor] for sensor in area[is_congested(tracker.states[step, area])]],
        "event": event.id if event else None,
        "cause": event.cause if event else "",
        "intervention": event.intervention if event else "",
    }
