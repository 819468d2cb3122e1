"""Scores the alarm load of a site with journey times and counts, and its recall of injected slowdowns."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadword.node.advisor.advice import alarm_history, incident_tracker
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import rules
from roadword.node.advisor.history import Site, store
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.seasonal import is_weekend

INJECTIONS_PER_DAY = 20
SLOWDOWN, DURATION_S, DEADLINE_S, MIN_INJECTED_VEHICLES = 2.5, 1800, 900, 15


class AlarmLoad(NamedTuple):
    daily_counts: dict[int, int]  # by local day, counted from 1970
    min_vehicles: float  # of any alarm, at its first sensor, in the DEADLINE_S up to its start


def measure_alarm_load(site: Site) -> AlarmLoad:
    """Count the alarms that begin on each day of `site`, except its incomplete first and last."""
    grid, tracker = site.grid, SensorStateTracker(site)
    days, window = grid.get_local_times_s() // DAY_S, DEADLINE_S // grid.step_s
    groups = alarm_history.find_alarm_groups(tracker, alarm_history.Period(0, grid.steps - 1))
    onsets = [group[0] for group in groups]
    counts = np.nan_to_num(tracker.detector.get_values(slice(None), tracker.flow))
    min_vehicles = min(counts[first + 1 - window : first + 1, sensor].sum() for first, sensor, _ in onsets)
    totals = Counter(int(days[onset.first]) for onset in onsets)
    return AlarmLoad({day: totals[day] for day in np.unique(days)[1:-1].tolist()}, float(min_vehicles))


def measure_recall(
    site: Site, directory: Path, injected_days: Sequence[int], seed: int = 0
) -> tuple[int, int]:
    """Return the slowdowns detected and injected on the weekdays among the local `injected_days` of `site`.

    The copy of `site` that has the slowdowns is written to `directory`.
    """
    grid, tracker = site.grid, SensorStateTracker(site)
    days, window = grid.get_local_times_s() // DAY_S, DEADLINE_S // grid.step_s
    counts = np.nan_to_num(tracker.detector.get_values(slice(None), tracker.flow))
    rng, values, injections = np.random.default_rng(seed), np.array(site.values()), []
    kinds = tracker.detector.kinds
    factors = np.select([kinds == rules.TIME, kinds == rules.SPEED], [SLOWDOWN, 1 / SLOWDOWN], 1)
    for day in (day for day in injected_days if not is_weekend(day)):
        steps = np.flatnonzero(days == day)
        rows, sensors = np.nonzero(
            counts[steps[:, None] + np.arange(window)].sum(axis=1) >= MIN_INJECTED_VEHICLES
        )
        for index in rng.permutation(len(rows))[:INJECTIONS_PER_DAY]:
            step, sensor = steps[rows[index]], sensors[index]
            variables = slice(*tracker.bounds[sensor : sensor + 2])
            columns = tracker.detector.columns[variables]
            values[step : step + DURATION_S // grid.step_s, columns] *= factors[variables]
            injections.append((step, sensor))
    directory.mkdir()
    store.rewrite_values(directory, store.Manifest(store.VERSION, grid, variables=site.variables), values)
    Site(directory).locate(site.places, site.adjacency)
    tracker = SensorStateTracker(Site(directory))
    tracker.advance(int(max(injections)[0]) + window)
    detected = sum(
        incident_tracker.is_alarm(tracker.states[step : step + window, sensor]).any()
        for step, sensor in injections
    )
    return int(detected), len(injections)
