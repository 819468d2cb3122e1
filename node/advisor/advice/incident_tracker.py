"""Groups abnormal sensors into incidents, and traces each incident back to its onset."""

import hashlib
from bisect import bisect, bisect_left
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.schema import Kind
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import MERGE_GAP_S, State
from roadword.node.advisor.history.time_grid import Ints

MAX_LAG_S = 600  # intervals at adjacent sensors separated by at most this gap are one incident


class Interval(NamedTuple):
    """An inclusive range of steps in which `sensor` is abnormal."""

    first: int
    sensor: int
    last: int


class TrackedIncident(NamedTuple):
    id: str
    kind: Kind
    start: int  # a step
    sensors: Ints
    intervals: tuple[Interval, ...] = ()  # of a current alarm, including those of sensors that have recovered


class IntervalGraph:
    """Connects the alarm intervals (or the `recurring` ones) of adjacent sensors, up to `step`."""

    def __init__(self, tracker: SensorStateTracker, step: int, recurring: bool) -> None:
        self._tracker, self._step, self._recurring = tracker, step, recurring
        self._intervals: dict[int, list[tuple[int, int]]] = {}

    def is_abnormal(self, states: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Return a mask of the `states` that belong to an interval."""
        return np.asarray(states == State.RECURRING.value) if self._recurring else is_alarm(states)

    def find_overlapping(self, sensor: int, first: int, last: int) -> list[Interval]:
        """Return the intervals of `sensor` that overlap the steps from `first` to `last`."""
        if sensor not in self._intervals:
            mask = self.is_abnormal(self._tracker.states[: self._step + 1, sensor])
            self._intervals[sensor] = find_intervals(mask, self._tracker.site.grid.step_s)
        intervals = self._intervals[sensor]
        low, high = (
            bisect_left(intervals, first, key=itemgetter(1)),
            bisect(intervals, last, key=itemgetter(0)),
        )
        return [Interval(start, sensor, end) for start, end in intervals[low:high]]

    def find_component(self, interval: Interval) -> list[Interval]:
        """Return the connected component that contains `interval`."""
        max_lag = max(1, MAX_LAG_S // self._tracker.site.grid.step_s)
        component, visited = [interval], {interval}
        for first, sensor, last in component:
            for other in self._tracker.neighbours[sensor]:
                unvisited = set(self.find_overlapping(other, first - max_lag, last + max_lag)) - visited
                visited |= unvisited
                component += unvisited
        return component


def is_alarm(states: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the `states` that are `State.UNUSUAL` or more severe."""
    return states >= State.UNUSUAL.value


def is_congested(states: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the `states` that are congested, recurring or not."""
    return np.asarray((states == State.CONGESTED.value) | (states == State.RECURRING.value))


def find_intervals(mask: NDArray[np.bool_], step_s: int) -> list[tuple[int, int]]:
    """Return the first and last step of each run in `mask`, merging across gaps of up to MERGE_GAP_S."""
    steps, max_gap = np.flatnonzero(mask), max(1, MERGE_GAP_S // step_s)
    breaks = np.flatnonzero(np.diff(steps) > max_gap)
    firsts, lasts = np.append(steps[:1], steps[breaks + 1]), np.append(steps[breaks], steps[-1:])
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def find_current_incidents(tracker: SensorStateTracker, step: int) -> list[TrackedIncident]:
    """Return the incidents at `step`: connected components of overlapping intervals at adjacent sensors."""
    incidents = _trace_incidents(tracker, step, recurring=False)
    covered = {sensor for i in incidents for sensor in tracker.get_neighbourhood(i.sensors).tolist()}
    recurring = _trace_incidents(tracker, step, recurring=True)
    return incidents + [other for other in recurring if not covered.issuperset(other.sensors.tolist())]


def find_forecast_incidents(
    tracker: SensorStateTracker, step: int, forecast_states: dict[int, NDArray[np.uint8]]
) -> list[TrackedIncident]:
    """Return the incidents in `forecast_states` (by step) that do not adjoin a current one at `step`."""
    now = tracker.states[step]
    first: dict[int, int] = {}
    for target in sorted(forecast_states, reverse=True):
        abnormal = np.flatnonzero(forecast_states[target] >= State.RECURRING.value)
        first |= dict.fromkeys(abnormal.tolist(), target)
    covered = tracker.get_neighbourhood(np.flatnonzero(now >= State.RECURRING.value))
    remaining = first.keys() - set(covered.tolist())
    incidents = []
    while remaining:
        group = [min(remaining)]
        remaining.remove(group[0])
        for sensor in group:
            group += sorted(remaining & tracker.neighbours[sensor])
            remaining -= tracker.neighbours[sensor]
        start = min(first[sensor] for sensor in group)
        kind = get_kind(max(int(forecast_states[first[sensor]][sensor]) for sensor in group))
        # The forecast start varies between steps, so the id includes only its date.
        day = tracker.site.grid.format(tracker.site.grid.get_time_s(start))[:10].replace("-", "")
        incident_id = f"{day}-forecast-{_hash_sensor(tracker, group[0], '')}"
        incidents.append(TrackedIncident(incident_id, kind, start, np.array(sorted(group))))
    return incidents


def _trace_incidents(tracker: SensorStateTracker, step: int, recurring: bool) -> list[TrackedIncident]:
    grid, graph = tracker.site.grid, IntervalGraph(tracker, step, recurring)
    remaining, incidents = set(np.flatnonzero(graph.is_abnormal(tracker.states[step])).tolist()), []
    while remaining:
        group = graph.find_component(graph.find_overlapping(min(remaining), step, step)[0])
        sensors = np.array(sorted(sensor for _, sensor, last in group if last == step))
        remaining -= set(sensors.tolist())
        start, origin, _ = min(group)
        stamp = grid.format(grid.get_time_s(start))[:16].replace("-", "").replace(":", "").replace("T", "-")
        name = f"{stamp}-{_hash_sensor(tracker, origin, f'{grid.get_time_s(start)} {recurring}')}"
        kind = get_kind(int(tracker.states[step, sensors].max()))
        incidents.append(TrackedIncident(name, kind, start, sensors, () if recurring else tuple(group)))
    return incidents


def get_kind(state: int) -> Kind:
    """Return the kind of a problem whose most severe sensor is in `state`."""
    return "congestion" if state == State.CONGESTED else "unusual" if state == State.UNUSUAL else "recurring"


def _hash_sensor(tracker: SensorStateTracker, sensor: int, salt: str) -> str:
    """Return a hash of the sensor's name that is safe in an MQTT topic or a URL."""
    return hashlib.blake2s(f"{salt} {tracker.names[sensor]}".encode(), digest_size=4).hexdigest()
