"""Aggregates vehicles' reports into a site's readings. It has no I/O, so a simulation can use it too."""

import math
import re
from collections.abc import Collection, Iterable
from statistics import fmean

import numpy as np

from roadword.node.advisor.history import Reading, SensorLocation, TimeGrid
from roadword.node.gossip.reports import Kind, Report
from roadword.node.roads.network import RoadMap
from roadword.node.roadside.step_estimates import StepEstimates

MAX_REPORT_AGE_S = 3600  # between a measurement and its arrival
MAX_SAMPLES = 100_000  # for one variable in one step
MEASURE = "travel_time_s"


def format_sensor_name(segment_id: int) -> str:
    """Return the sensor name of `segment_id`: 16 hexadecimal digits."""
    return f"{segment_id:016x}"


def parse_segment_id(sensor: str) -> int | None:
    """Return the segment id that `sensor` names, or None unless it is 16 hexadecimal digits."""
    return int(sensor, 16) if re.fullmatch("[0-9a-fA-F]{16}", sensor) else None


def find_segment_by_name(roads: RoadMap, sensor: str) -> int | None:
    """Return the index of the segment whose hexadecimal id is `sensor`, or None."""
    return None if (segment_id := parse_segment_id(sensor)) is None else roads.index_of.get(segment_id)


def get_segment_location(roads: RoadMap, segment: int) -> SensorLocation:
    """Return the start and end coordinates of the index `segment` in `roads`."""
    (lon, lat), *_, (end_lon, end_lat) = roads.get_shape(segment).tolist()
    return SensorLocation(lat, lon, end_lat, end_lon)


def find_nearest_segments(roads: RoadMap, lat: float, lon: float, count: int) -> set[int]:
    """Return the ids of the `count` segments nearest to `lat`, `lon` (degrees)."""
    distances_m = np.linalg.norm(roads.project(roads.points) - roads.project([lon, lat]), axis=1)
    nearest = np.minimum.reduceat(distances_m, roads.point_starts[:-1]).argsort(kind="stable")
    return set(roads.ids[nearest[:count]].tolist())


def get_step_end_s(grid: TimeGrid, time_s: float) -> int:
    """Return the Unix time of the step of `grid` that contains `time_s`."""
    return grid.get_time_s(math.ceil((time_s - grid.start_s) / grid.step_s))


def format_variable_name(segment_id: int) -> str:
    """Return the name of the site variable for the reports on `segment_id`."""
    return f"{format_sensor_name(segment_id)}:{MEASURE}"


def is_recent_measurement(report: Report, now_s: float) -> bool:
    """Return whether `report` is measured and at most `MAX_REPORT_AGE_S` old at `now_s`."""
    return report.kind == Kind.MEASURED and report.time_s >= now_s - MAX_REPORT_AGE_S


class StepMeans:
    """Running means by step and variable. A site stores the last value appended to a step."""

    def __init__(self) -> None:
        self._steps: dict[int, dict[str, dict[float, float]]] = {}  # by time, variable and sample

    def add_sample(
        self, grid: TimeGrid, time_s: float, variable: str, sample_id: float, value: float
    ) -> Reading:
        """Add `value` and return the step's new mean. A repeated `sample_id` counts once."""
        end_s = get_step_end_s(grid, time_s)
        samples = self._steps.setdefault(end_s, {}).setdefault(variable, {})
        if len(samples) < MAX_SAMPLES:
            samples[sample_id] = value
        # All means of a step have one timestamp, so that the site applies them in order of arrival.
        return Reading(end_s - grid.step_s + 1, variable, fmean(samples.values()))

    def has_samples(self, end_s: int, variable: str) -> bool:
        """Return whether `variable` has a sample in the step that ends at `end_s`."""
        return variable in self._steps.get(end_s, ())

    def remove_expired(self, before_s: float) -> None:
        """Remove the steps that end before Unix time `before_s`."""
        self._steps = {end_s: cells for end_s, cells in self._steps.items() if end_s >= before_s}


class Measurements:
    """Each segment is a sensor named by its id, and its reading is the mean travel time in a step.

    measurements.estimates.sample_node(site.grid, node, now)  # optional; every few seconds
    site.append(measurements.readings(site.grid, reports, now_s), now_s)

    `segment_ids` must exclude the segments whose variables a real sensor writes.
    """

    def __init__(self, segment_ids: Collection[int] | None = None) -> None:
        self.segment_ids = segment_ids  # None for all
        self.means, self.estimates = StepMeans(), StepEstimates()
        self._reported_ids: set[int] = set()
        self._filled_ids: dict[int, set[int]] = {}  # by the time of the step

    def readings(self, grid: TimeGrid, reports: Iterable[Report], now_s: float) -> list[Reading]:
        """Return the readings for the measured `reports` that are recent at the Unix time `now_s`.

        Also return each estimate once, for the segments with a report in any step but not in a completed one.
        """
        self.means.remove_expired(now_s - MAX_REPORT_AGE_S)
        readings = []
        for r in reports:
            if is_recent_measurement(r, now_s) and (
                self.segment_ids is None or r.segment_id in self.segment_ids
            ):
                name = format_variable_name(r.segment_id)
                readings.append(self.means.add_sample(grid, r.time_s, name, r.id, r.travel_s))
                self._reported_ids.add(r.segment_id)
        return readings + self._fill_steps(grid, now_s)

    def _fill_steps(self, grid: TimeGrid, now_s: float) -> list[Reading]:
        steps = [s for s in self.estimates.get_completed_steps(now_s) if s.end_s >= now_s - MAX_REPORT_AGE_S]
        self._filled_ids = {step.end_s: self._filled_ids.get(step.end_s, set()) for step in steps}
        readings = []
        for end_s, index_of, times_s, _ in steps:
            for segment_id in sorted(self._reported_ids - self._filled_ids[end_s]):
                name = format_variable_name(segment_id)
                if segment_id in index_of and not self.means.has_samples(end_s, name):
                    readings.append(
                        Reading(end_s - grid.step_s + 1, name, times_s.item(index_of[segment_id]))
                    )
            self._filled_ids[end_s] |= self._reported_ids
        return readings
