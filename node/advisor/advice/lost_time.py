"""Estimates the vehicle-hours that congestion adds to the baseline's travel time."""

import math
import re
from collections.abc import Iterable

import numpy as np

from roadword.node.advisor.advice.incident_tracker import Interval
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag, rules
from roadword.node.advisor.detect.significance import ASSUMED_VEHICLES_PER_S
from roadword.node.advisor.history import Quantity, SensorLocation
from roadword.node.advisor.history.time_grid import HOUR_S, Ints
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.regions import to_cartesian_m
from roadword.node.common.tabular.headings import split_words

POINT_SENSOR_LENGTH_M = 500.0  # the road length that a speed stands for if the sensor is not a link
MIN_SPEED_M_S = 1.0  # bounds the travel time at a near-zero speed
VEHICLE_SPACING_M = 7.0  # in a standing queue
DISPLACED_VEHICLE_DELAY_S = 60.0  # nominal, for each vehicle by which a lone count differs from its baseline
HOURLY_RATE = re.compile(r"vph|per[ _]hour|veh\w*[/_]h(ou)?r?\b", re.IGNORECASE)


def compute_lost_hours(tracker: SensorStateTracker, sensor: int, steps: Ints) -> Values:
    """Return the vehicle-hours lost at `sensor` in each of `steps`, or NaN if it has no traffic quantity."""
    detector, site, primary = tracker.detector, tracker.site, int(tracker.primary[sensor])
    kind, variable = detector.kinds[primary], site.variables[detector.columns[primary]]
    if kind == rules.OTHER or not len(steps):
        return np.full(len(steps), np.nan, np.float32)
    values, words = (
        _read_with_baselines(tracker, primary, steps),
        set(split_words(_get_measure(tracker, primary))),
    )
    length_m = _get_length_m(site.places.get(tracker.names[sensor]))
    if kind == rules.FLOW:
        lost_s = np.abs(np.subtract(*_read_counts(tracker, primary, steps))) * DISPLACED_VEHICLE_DELAY_S
    elif kind == rules.DENSITY:  # Little's law: each excess vehicle in the section loses the whole step
        if variable.quantity is Quantity.QUEUE:
            vehicles_per_unit = 1 / VEHICLE_SPACING_M if words & {"m", "metres", "meters"} else 1.0
        else:
            is_fraction = detector.get_profile(int(steps[-1]))[:, primary].max() <= 1
            vehicles_per_unit = length_m / VEHICLE_SPACING_M / (1 if is_fraction else 100)
        lost_s = (values[0] - values[1]) * vehicles_per_unit * site.grid.step_s
    else:
        if kind == rules.TIME:
            times_s = values * (60 if words & {"min", "mins", "minutes"} else 1)
        else:
            times_s = length_m / np.maximum(values * (0.44704 if "mph" in words else 1 / 3.6), MIN_SPEED_M_S)
        counts = np.full(len(steps), ASSUMED_VEHICLES_PER_S * site.grid.step_s)
        if tracker.flow[sensor] >= 0:
            for row in _read_counts(tracker, int(tracker.flow[sensor]), steps)[::-1]:
                counts = np.where(np.isnan(row), counts, row)
        lost_s = (times_s[0] - times_s[1]) * counts
    return np.asarray(np.fmax(lost_s / HOUR_S, 0), np.float32)


def sum_lost_hours(tracker: SensorStateTracker, intervals: Iterable[Interval]) -> float | None:
    """Return the total over `intervals`, or None if none is measurable."""
    totals = [
        float(compute_lost_hours(tracker, sensor, np.arange(first, last + 1)).sum())
        for first, sensor, last in intervals
    ]
    measured = [total for total in totals if not math.isnan(total)]
    return round(math.fsum(measured), 2) if measured else None


def _read_with_baselines(tracker: SensorStateTracker, variable: int, steps: Ints) -> Values:
    """Return two rows: the readings of `variable` at `steps`, NaN if faulty, and their baselines."""
    detector, variables = tracker.detector, np.array([variable])
    readings = detector.get_values(steps, variables)[:, 0]
    readings[detector.flags[steps, variable] >= Flag.STUCK.value] = np.nan
    return np.stack([readings, detector.get_baselines(steps, variables)[:, 0]])


def _read_counts(tracker: SensorStateTracker, variable: int, steps: Ints) -> Values:
    """Return the rows of `_read_with_baselines` in vehicles per step."""
    counts = _read_with_baselines(tracker, variable, steps)
    if HOURLY_RATE.search(_get_measure(tracker, variable)):
        counts *= tracker.site.grid.step_s / HOUR_S
    return counts


def _get_measure(tracker: SensorStateTracker, variable: int) -> str:
    """Return the name of `variable` without its sensor."""
    return tracker.site.variables[int(tracker.detector.columns[variable])].name.rpartition(":")[2]


def _get_length_m(location: SensorLocation | None) -> float:
    if location is None:
        return POINT_SENSOR_LENGTH_M
    start, end = SensorLocation(location.lat, location.lon), SensorLocation(*location.end)
    return math.dist(to_cartesian_m(start), to_cartesian_m(end)) or POINT_SENSOR_LENGTH_M
