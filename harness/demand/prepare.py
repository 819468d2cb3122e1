"""Validates a scenario's demand files before any run, and sizes the scenario from them."""

import logging
import math
from datetime import UTC, datetime

from msgspec.structs import replace

from roadword.harness.demand.timetable import build_timetable, resolve_start
from roadword.harness.fleets.reference_policies import FREE_FLOW_POLICY, REFERENCE_POLICIES
from roadword.harness.scenario import MAX_TRACE_MINUTES, MAX_VEHICLES, Matrix, Scenario, Traces
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap

log = logging.getLogger(__name__)

MAX_PLAYBACK_MINUTES = 180


def prepare_demand(scenario: Scenario, roads: RoadMap, logs_notes: bool = False) -> Scenario:
    """Return `scenario` with the vehicle count of its demand, and the period of its traces.

    This is idempotent. With `logs_notes`, what was skipped or assumed is logged.
    """
    notes: list[str] = []
    if scenario.matrix:
        scenario = _prepare_matrix(scenario, scenario.matrix, roads, notes)
    elif scenario.traces:
        scenario = _prepare_traces(scenario, scenario.traces, roads, notes)
    for note in notes if logs_notes else ():
        log.warning("%s", note)
    return scenario


def list_policies(scenario: Scenario) -> tuple[str, ...]:
    """Return the policies of `scenario`. With traces they include the free-flow baseline."""
    if not scenario.traces:
        return scenario.policies
    names = [policy.strip().lower() for policy in scenario.policies]
    for name in sorted((REFERENCE_POLICIES.keys() & names) - {FREE_FLOW_POLICY}):
        raise RoadwordError(f"the policy {name} plans routes from exact data, so it cannot run with traces")
    return scenario.policies if FREE_FLOW_POLICY in names else (FREE_FLOW_POLICY, *scenario.policies)


def has_playback(scenario: Scenario) -> bool:
    """Return whether the report's few hundred frames can show the vehicles of `scenario` moving."""
    return not scenario.traces or scenario.minutes <= MAX_PLAYBACK_MINUTES


def _prepare_matrix(scenario: Scenario, settings: Matrix, roads: RoadMap, notes: list[str]) -> Scenario:
    from roadword.harness.demand.matrix import load_matrix  # slow to import

    matrix = load_matrix(settings, roads)
    notes += matrix.notes
    trip_count = matrix.trips.sum().item() * scenario.minutes / settings.period_minutes
    if trip_count < 0.5:
        raise RoadwordError(
            f"{settings.file}: {trip_count:.2g} trips depart in {scenario.minutes:g} minutes; "
            "increase --minutes, or reduce matrix.period_minutes"
        )
    return _limit_vehicles(scenario, trip_count * settings.equipped_share, notes)


def _prepare_traces(scenario: Scenario, settings: Traces, roads: RoadMap, notes: list[str]) -> Scenario:
    from roadword.harness.demand.trace_reader import load_recorded_fleet  # slow to import

    fleet = load_recorded_fleet(settings, roads, scenario.map)
    notes += fleet.notes
    start = resolve_start(settings, fleet)
    settings = replace(settings, start=start)
    timetable = build_timetable(settings, fleet, scenario.minutes)
    first_s = fleet.vehicles[0][0].times_ms.item(0) / 1000
    last_s = max(drives[-1].times_ms.item(-1) for drives in fleet.vehicles) / 1000
    period = " to ".join(f"{datetime.fromtimestamp(s, UTC):%Y-%m-%dT%H:%M:%SZ}" for s in (first_s, last_s))
    if not timetable:
        raise RoadwordError(
            f"traces.start: no vehicle drives in the run from {start.isoformat()}; "
            f"{settings.file} covers {period}"
        )
    is_truncated = last_s - start.timestamp() > 60 * MAX_TRACE_MINUTES and not settings.overlay_days
    if is_truncated and scenario.minutes == MAX_TRACE_MINUTES:
        raise RoadwordError(f"{settings.file} covers over a year, {period}; set traces.start and minutes")
    if not any(scheduled.drive.paths for drives in timetable for scheduled in drives):
        (lat, lon, _), (map_lon, map_lat) = timetable[0][0].drive.fixes[0], roads.origin
        raise RoadwordError(
            f"{settings.file}: no vehicle drives a whole segment of {scenario.map or 'the generated city'}; "
            f"the first fix is at lat {lat:.4f}, lon {lon:.4f}, and the map's centre at lat {map_lat:.4f}, "
            f"lon {map_lon:.4f}; pass their map with --map"
        )
    minutes = min(scenario.minutes, math.ceil(max(drives[-1].end_ms for drives in timetable) / 60_000))
    scenario = replace(scenario, traces=settings, minutes=float(minutes))
    return _limit_vehicles(scenario, len(timetable) * settings.equipped_share, notes)


def _limit_vehicles(scenario: Scenario, equipped_count: float, notes: list[str]) -> Scenario:
    """Return `scenario` with `equipped_count` vehicles and its buses, or its own count if that is lower."""
    count = max(round(equipped_count), 1) + scenario.bus_count
    if count > scenario.vehicles == MAX_VEHICLES:
        notes.append(f"the demand has {count:,} vehicles, and a random {MAX_VEHICLES:,} of them are equipped")
    try:
        return replace(scenario, vehicles=min(count, scenario.vehicles))
    except ValueError as error:
        raise RoadwordError(f"the demand has {count:,} vehicles: {error}") from None
