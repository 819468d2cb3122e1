"""Finds the worst reading of an alarm, to show beside its usual value."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from roadword.node.advisor.advice.alarm_history import Alarm, Period
from roadword.node.advisor.advice.incident_tracker import is_alarm
from roadword.node.advisor.advice.lost_time import compute_lost_hours
from roadword.node.advisor.advice.sensor_descriptions import format_reading
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.detect import Flag


class WorstReading(NamedTuple):
    sensor: str
    text: str  # the measure, the reading and the usual value


def find_worst_reading(tracker: SensorStateTracker, sensors: Iterable[int], period: Period) -> WorstReading:
    """Return the reading of `sensors` in alarm during `period` that lost the most vehicle-hours, or else
    deviates most from its baseline. Its `text` is empty if there is none.
    """
    detector, worst_rank, worst = tracker.detector, (-1.0, -1.0), WorstReading("", "")
    for sensor in sensors:
        steps = period.first + np.flatnonzero(
            is_alarm(tracker.states[period.first : period.last + 1, sensor])
        )
        variables = list(range(tracker.bounds[sensor], tracker.bounds[sensor + 1]))
        # As in the sensor's state, the variable is the first one that has a reading, except that an
        # `unusual` alarm shows the one that deviates.
        if not (tracker.states[steps, sensor] == State.CONGESTED.value).any():
            variables.sort(key=lambda index: not (detector.flags[steps, index] == Flag.ANOMALOUS.value).any())
        for variable in variables:
            values = detector.get_values(steps, np.array([variable]))[:, 0]
            if np.isfinite(values).any():
                break
        else:
            continue
        steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
        baselines = detector.get_baselines(steps, np.array([variable]))[:, 0]
        lost_hours = np.nan_to_num(compute_lost_hours(tracker, sensor, steps))
        if variable != tracker.primary[sensor]:  # the loss is computed from the primary variable
            lost_hours = np.zeros_like(lost_hours)
        differences = np.nan_to_num(np.abs(values - baselines))
        deviations = np.nan_to_num(differences / (np.abs(values) + np.abs(baselines) + 1e-9))
        index = np.lexsort((differences, lost_hours))[-1]
        if (rank := (float(lost_hours[index]), float(deviations[index]))) > worst_rank:
            name = tracker.site.variables[detector.columns[variable]].name
            text = format_reading(name, float(values[index]), float(baselines[index]))
            worst_rank, worst = rank, WorstReading(tracker.names[sensor], text)
    return worst


def format_worst_reading(tracker: SensorStateTracker, alarm: Alarm, period: Period) -> str:
    """Describe the worst reading of `alarm`, which was listed for `period`."""
    grid = tracker.site.grid
    last = grid.step_at(grid.parse(alarm["end"])) - 1 if alarm["end"] else period.last
    sensors = [tracker.indices[name] for name in alarm["sensors"]]
    sensor, text = find_worst_reading(
        tracker, sensors, Period(grid.step_at(grid.parse(alarm["start"])), last)
    )
    is_evident = alarm["sensors"] == [sensor] and sensor not in tracker.site.street_names
    return text if is_evident or not sensor else f"{sensor}: {text}"
