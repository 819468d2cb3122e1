"""Lists the alarms that a site raised in a period."""

import re
from typing import NamedTuple, TypedDict

import numpy as np

from roadword.node.advisor.advice import incident_tracker, lost_time
from roadword.node.advisor.advice.schema import Kind
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import RoadwordError


class Alarm(TypedDict):
    start: str
    end: str | None  # the first step without the alarm; None while it lasts
    kind: Kind
    sensors: list[str]  # in order of onset
    lost_vehicle_hours: float | None  # None if no sensor measures a traffic quantity


class Period(NamedTuple):
    """An inclusive range of steps."""

    first: int
    last: int


def resolve_period(site: Site, start: str | None, until: str | None) -> Period:
    """Return the stored steps from `start` (default: a day before the last of them) to `until`.

    Raise RoadwordError if there are none.
    """
    grid = site.grid
    if not grid.steps:
        raise RoadwordError(f"{site.directory} has no readings yet; add some with 'roadword history import'")
    until_s = site.resolve_time_s("last" if until is None else until)
    from_s = min(until_s, grid.end_s) - DAY_S if start is None else site.resolve_time_s(start)
    if start is not None and until is not None and from_s > until_s:
        raise RoadwordError(f"--from {grid.format(from_s)} is after --until {grid.format(until_s)}")
    if until is not None and from_s == until_s and re.fullmatch(r"\d{4}-?\d\d-?\d\d", until.strip()):
        raise RoadwordError(
            f"--until {until} is that day's midnight, so the period is empty; pass the next day"
        )
    period = Period(max(0, grid.step_at(from_s - 1) + 1), min(grid.step_at(until_s), grid.steps - 1))
    if period.first > period.last:
        extent = f"{grid.format(grid.start_s)} to {grid.format(grid.end_s)}"
        raise RoadwordError(f"{site.directory} has no step in that period; its history is from {extent}")
    return period


def find_alarm_groups(tracker: SensorStateTracker, period: Period) -> list[list[incident_tracker.Interval]]:
    """Return the intervals of each alarm that overlaps `period`, by start. No later reading is used."""
    tracker.advance(period.last)
    graph = incident_tracker.IntervalGraph(tracker, period.last, recurring=False)
    states = tracker.states[period.first : period.last + 1]
    groups, visited = [], set[incident_tracker.Interval]()
    for sensor in np.flatnonzero(incident_tracker.is_alarm(states).any(axis=0)).tolist():
        for interval in graph.find_overlapping(sensor, period.first, period.last):
            if interval not in visited:
                groups.append(sorted(graph.find_component(interval)))
                visited.update(groups[-1])
    return sorted(groups)


def describe_alarm(tracker: SensorStateTracker, group: list[incident_tracker.Interval], step: int) -> Alarm:
    """Return the alarm that consists of the sorted intervals in `group`, as of `step`."""
    grid, last = tracker.site.grid, max(interval.last for interval in group)
    state = max(int(tracker.states[i.first : i.last + 1, i.sensor].max()) for i in group)
    return {
        "start": grid.format(grid.get_time_s(group[0].first)),
        "end": None if last == step else grid.format(grid.get_time_s(last + 1)),
        "kind": incident_tracker.get_kind(state),
        "sensors": list(dict.fromkeys(tracker.names[interval.sensor] for interval in group)),
        "lost_vehicle_hours": lost_time.sum_lost_hours(tracker, group),
    }


def list_alarms(tracker: SensorStateTracker, period: Period) -> list[Alarm]:
    """Return the alarms that overlap `period`, by descending vehicle-hours lost and then by start."""
    alarms = [describe_alarm(tracker, group, period.last) for group in find_alarm_groups(tracker, period)]
    return sorted(alarms, key=lambda alarm: -(alarm["lost_vehicle_hours"] or 0))
