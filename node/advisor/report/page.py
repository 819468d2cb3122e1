"""Renders a period of a site as one HTML page, with no script and no external resource."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from roadword.node.advisor.advice import alarm_history, lost_time
from roadword.node.advisor.advice.alarm_history import Period
from roadword.node.advisor.advice.incident_tracker import Interval, is_alarm
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.history.time_grid import HOUR_S, Ints
from roadword.node.advisor.report.time_plot import TimePlot, lay_out_plot
from roadword.node.advisor.report.worst_reading import find_worst_reading, format_worst_reading

MAX_PLACES, MAX_ALARMS = 10, 500


class SensorSummary(NamedTuple):
    """The alarms of one sensor, within the period."""

    sensor: int
    name: str
    alarm_count: int
    alarm_hours: float
    lost_vehicle_hours: float | None


def render_report(tracker: SensorStateTracker, period: Period) -> str:
    """Return the page for `period`."""
    site, steps = tracker.site, np.arange(period.first, period.last + 1)
    alarms = alarm_history.list_alarms(tracker, period)
    summaries = _summarize_sensors(tracker, period)
    lost_hours = [s.lost_vehicle_hours for s in summaries if s.lost_vehicle_hours is not None]
    states = tracker.states[period.first : period.last + 1]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["streets"] = lambda sensors: "; ".join(site.format_streets(sensors))
    environment.filters["alarm_reading"] = lambda alarm: format_worst_reading(tracker, alarm, period)
    environment.filters["sensor_reading"] = lambda sensor: find_worst_reading(tracker, [sensor], period).text
    environment.filters["minute"] = lambda text: text[:16].replace("T", " ")
    environment.filters["hours"] = lambda hours: "\N{EN DASH}" if hours is None else f"{hours:,.1f}"
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        title=site.directory.resolve().name,
        period=[site.grid.format(site.grid.get_time_s(step)) for step in period],
        timezone=site.grid.timezone,
        alarms_per_day=tracker.alarms_per_day,
        alarm_count=len(alarms),
        alarms=alarms[:MAX_ALARMS],
        lost_hours=math.fsum(lost_hours) if lost_hours else None,
        sensor_count=len(tracker.names),
        coverage=float((states > State.FAILED.value).sum() / max(1, states.size)),
        overview=_plot_site(tracker, steps),
        worst=[(summary, _plot_sensor(tracker, summary.sensor, steps)) for summary in summaries[:MAX_PLACES]],
        links=_project_links(tracker),
        street_names=site.street_names,
    )


def _summarize_sensors(tracker: SensorStateTracker, period: Period) -> list[SensorSummary]:
    """Return the sensors that have an alarm, by descending vehicle-hours lost and then alarm duration."""
    by_sensor = defaultdict[int, list[Interval]](list)
    for group in alarm_history.find_alarm_groups(tracker, period):
        for first, sensor, last in group:
            if last >= period.first:
                by_sensor[sensor].append(Interval(max(first, period.first), sensor, last))
    summaries = [
        SensorSummary(
            sensor,
            tracker.names[sensor],
            len(intervals),
            sum(last + 1 - first for first, _, last in intervals) * tracker.site.grid.step_s / HOUR_S,
            lost_time.sum_lost_hours(tracker, intervals),
        )
        for sensor, intervals in by_sensor.items()
    ]
    return sorted(summaries, key=lambda summary: (-(summary.lost_vehicle_hours or 0), -summary.alarm_hours))


def _plot_site(tracker: SensorStateTracker, steps: Ints) -> list[TimePlot]:
    detector, flow = tracker.detector, tracker.flow[tracker.flow >= 0]
    local_s = detector.to_local_s(steps)
    plots = [lay_out_plot("Sensors in alarm", local_s, is_alarm(tracker.states[steps]).sum(axis=1))]
    if len(flow):
        counts, baselines = detector.get_values(steps, flow), detector.get_baselines(steps, flow)
        # Both totals cover the same sensors, so that an outage is not plotted as low traffic.
        baselines[np.isnan(counts)] = np.nan
        totals = (
            np.where(np.isnan(a).all(axis=1), np.nan, np.nansum(a, axis=1)) for a in (counts, baselines)
        )
        plots.append(
            lay_out_plot("Total count of the sensors with a reading", local_s, next(totals), next(totals))
        )
    return plots


def _plot_sensor(tracker: SensorStateTracker, sensor: int, steps: Ints) -> TimePlot:
    detector, variables = tracker.detector, tracker.primary[sensor : sensor + 1]
    return lay_out_plot(
        tracker.site.variables[detector.columns[variables[0]]].name,
        detector.to_local_s(steps),
        detector.get_values(steps, variables)[:, 0],
        detector.get_baselines(steps, variables)[:, 0],
        is_alarm(tracker.states[steps, sensor]),
    )


def _project_links(tracker: SensorStateTracker) -> dict[str, list[float]]:
    """Return (x1, y1, x2, y2) of each located sensor, from 0 to 100, in an equirectangular projection."""
    locations = {name: tracker.site.places[name] for name in tracker.names if name in tracker.site.places}
    if len(locations) < 2:
        return {}
    degrees = np.array([[(location.lat, location.lon), location.end] for location in locations.values()])
    points = degrees[..., ::-1] * (math.cos(math.radians(degrees[..., 0].mean())), -1)
    low, high = points.min(axis=(0, 1)), points.max(axis=(0, 1))
    scaled = 50 + 100 * (points - (low + high) / 2) / ((high - low).max() or 1)
    return dict(zip(locations, scaled.reshape(-1, 4).round(2).tolist(), strict=True))
