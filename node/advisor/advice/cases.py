"""Associates logged events with a problem: its current event, and similar past cases."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.incident_tracker import TrackedIncident, is_alarm
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import MERGE_GAP_S, State
from roadword.node.advisor.history import Event, SensorLocation
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.regions import to_cartesian_m

LOG_DELAY_S = 1800  # an incident may be detected this long before its event starts
AFTERMATH_S = 3600  # and this long after it ends
DEFAULT_DURATION_S = 2 * 3600  # of an event with no `end_s`
MAX_DISTANCE_M = 1_000


class Case(NamedTuple):
    event: Event
    span: range  # the steps that the event may explain
    onset: int  # the first abnormal step in `span`
    similarity: float  # the maximum over those abnormal steps
    start: int  # of the abnormal interval that contains that maximum


class EventIndex:
    """Indexes the site's events by sensor."""

    def __init__(self, tracker: SensorStateTracker) -> None:
        self.tracker, self.source = tracker, tracker.site.manifest.events
        self._events = tracker.site.events
        self._by_sensor: dict[int, list[int]] = defaultdict(list)  # key -1 is the whole site
        self._sensors: dict[str, list[int]] = {}  # by event id; no key for a whole-site event
        has_locations = not np.isnan(tracker.points_m).all()
        for index, event in enumerate(self._events):
            sensors = [tracker.indices[name] for name in event.sensors if name in tracker.indices]
            if not sensors and has_locations and event.lat is not None and event.lon is not None:
                location_m = to_cartesian_m(SensorLocation(event.lat, event.lon))
                distances_m = np.linalg.norm(tracker.points_m - location_m, axis=1)
                sensors = np.flatnonzero(distances_m <= MAX_DISTANCE_M).tolist()
            elif not event.sensors:
                sensors = [-1]
            if sensors != [-1]:
                self._sensors[event.id] = sensors
            for sensor in sensors:
                self._by_sensor[sensor].append(index)

    def find_events(self, sensors: Ints, at_s: int) -> list[Event]:
        """Return the events at `sensors` or the whole site that started by `at_s`, oldest first."""
        indices = {index for sensor in [-1, *sensors.tolist()] for index in self._by_sensor.get(sensor, ())}
        return [self._events[n] for n in sorted(indices) if self._events[n].start_s <= at_s]

    def find_current_event(self, events: list[Event], incident: TrackedIncident, step: int) -> Event | None:
        """Return the latest of `events` that overlaps `incident`, or ended within LOG_DELAY_S of its start.

        An event with a cause takes precedence, and then one with a location.
        """
        start_s = self.tracker.site.grid.get_time_s(incident.start)
        recent = (event for event in events if get_end_s(event) + LOG_DELAY_S >= start_s)
        current = [event for event in recent if not self._has_cleared(event, incident.start, step)]
        return max(reversed(current), key=lambda e: (bool(e.cause), e.id in self._sensors), default=None)

    def _has_cleared(self, event: Event, start_step: int, step: int) -> bool:
        """Whether the event's own alarm ended before `start_step`, and no `end_s` says that it continued."""
        grid = self.tracker.site.grid
        if event.id not in self._sensors or (event.end_s or 0) >= grid.get_time_s(start_step):
            return False
        rows = slice(max(0, grid.step_at(event.start_s)), min(start_step, step + 1))
        alarms = is_alarm(self.tracker.states[rows, self._sensors[event.id]]).any(axis=1)
        return bool(alarms.any() and not alarms[-1])


def get_end_s(event: Event) -> int:
    """Return the end of `event`, assuming DEFAULT_DURATION_S if it has none."""
    return event.start_s + DEFAULT_DURATION_S if event.end_s is None else event.end_s


def find_past_cases(
    tracker: SensorStateTracker, events: list[Event], sensors: Ints, similarities: NDArray[np.float64]
) -> list[Case]:
    """Return the `events` during which `sensors` were abnormal, by descending similarity."""
    grid, cases = tracker.site.grid, []
    if not events:
        return []
    states = tracker.states[: len(similarities), sensors]
    abnormal = np.flatnonzero((states >= State.RECURRING.value).any(axis=1))
    for event in events:
        first = grid.step_at(event.start_s - LOG_DELAY_S)
        span = range(first, grid.step_at(get_end_s(event) + AFTERMATH_S) + 1)
        steps = abnormal[abnormal.searchsorted(span.start) : abnormal.searchsorted(span.stop)]
        if len(steps):
            best = int(steps[similarities[steps].argmax()])
            run = steps[steps <= best]
            breaks = np.flatnonzero(np.diff(run) > max(1, MERGE_GAP_S // grid.step_s))
            start = int(run[breaks[-1] + 1 if len(breaks) else 0])
            cases.append(Case(event, span, int(steps[0]), float(similarities[best]), start))
    return sorted(cases, key=lambda case: -case.similarity)
