"""Chart data for one variable: its readings, alarms, forecast, seasonal baseline and similar past days."""

from typing import Any

import numpy as np

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.advice.advisor import HORIZONS_S
from roadword.node.advisor.advice.diagnosis import MIN_MATCH_SEPARATION_S
from roadword.node.advisor.advice.incident_tracker import is_alarm
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import Values
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.service.messages import ChartRequest

BEFORE_S = {"hours": 2 * 3600, "day": DAY_S, "week": 7 * DAY_S}
AFTER_S = 5400
MIN_STEPS_BEFORE, MIN_STEPS_AFTER = 8, 4
MAX_POINTS_BEFORE = 2016  # a week of 5-minute steps; more steps are averaged


def build_chart(advisor: Advisor, request: ChartRequest) -> dict[str, Any]:
    """Return the series that `request` selects from `advisor`'s site, using no data after `request.at_s`."""
    site, at_s, name = advisor.site, request.at_s, request.variable
    site.refresh()
    grid, column = site.grid, site.column(name)
    variable, step = site.variables[column], grid.step_at(at_s)
    if not 0 <= step < grid.steps:
        raise RoadwordError(f"the history has no step for at_s={at_s}")
    steps_before = max(BEFORE_S[request.span] // grid.step_s, MIN_STEPS_BEFORE)
    steps_after = max(AFTER_S // grid.step_s, MIN_STEPS_AFTER)
    stride = -(-steps_before // MAX_POINTS_BEFORE)
    now_index = steps_before // stride
    point_steps = step + stride * np.arange(-now_index, -(-steps_after // stride) + 1)
    steps = np.arange(point_steps[0] - stride + 1, point_steps[-1] + 1)  # each point's steps end at it
    # Use the advisor's horizons if the grid allows, since their models are already fitted.
    horizons_s = HORIZONS_S if HORIZONS_S[0] >= grid.step_s else None
    forecasts = advisor.forecaster.forecast(at_s, horizons_s, [name]).get_forecasts(name)
    matches_s = list(request.matches_s)
    anchor = grid.step_at(request.anchor_s) if matches_s and request.anchor_s is not None else step
    if not matches_s:
        for time_s in forecasts[0].matches_s:
            if all(abs(time_s - other) >= MIN_MATCH_SEPARATION_S for other in matches_s):
                matches_s.append(time_s)

    def read_values(shift: int) -> Values:
        rows = steps + shift
        values = site.get_held_values(rows.clip(0, step), [column])[:, 0]
        return np.where((rows >= 0) & (rows <= step), values, np.nan)

    advisor.tracker.advance(step)
    readings, baselines = read_values(0), _get_baselines(advisor, column, steps, step)
    latest = np.flatnonzero(np.isfinite(readings))[-1:]
    return {
        "variable": name,
        "quantity": variable.quantity,
        "variables": [
            v.name for v in site.variables if v.sensor == variable.sensor and not (v.categorical or v.retired)
        ],
        "times": [grid.format(grid.get_time_s(index)) for index in point_steps.tolist()],
        "now": now_index,
        "latest": None
        if not len(latest)
        else {
            "time": grid.format(grid.get_time_s(steps[latest[0]])),
            "value": _to_points(readings[latest], 1)[0],
            "usual": _to_points(baselines[latest], 1)[0],
        },
        "today": _to_points(readings, stride),
        "usual": _to_points(baselines, stride),
        "alarms": _find_alarm_ranges(advisor, variable.sensor, steps, step, stride),
        "days": [
            {"time": grid.format(t), "values": _to_points(read_values(grid.step_at(t) - anchor), stride)}
            for t in ([] if request.span == "week" else matches_s)
        ],
        "coverage": advisor.forecaster.coverage,
        "no_forecast": forecasts[0].reason,
        "forecast": [
            {"index": now_index - (-f.horizon_s // grid.step_s // stride), "horizon_min": f.horizon_s / 60}
            | {"time": grid.format(f.time_s), "value": f.value, "low": f.low, "high": f.high}
            for f in forecasts
            if f.value is not None and f.horizon_s // grid.step_s <= steps_after
        ],
    }


def _get_baselines(advisor: Advisor, column: int, steps: Ints, step: int) -> Values:
    """Return the baseline of each of `steps` from its own day's profile, or after `step` from that one's."""
    detector, baselines = advisor.tracker.detector, np.full(len(steps), np.nan, np.float32)
    if len(indices := np.flatnonzero(detector.columns == column)):
        is_past, is_future = (steps >= 0) & (steps <= step), steps > step
        baselines[is_past] = detector.get_baselines(steps[is_past], indices)[:, 0]
        baselines[is_future] = detector.get_baselines(steps[is_future], indices, known_at=step)[:, 0]
    return baselines


def _find_alarm_ranges(advisor: Advisor, sensor: str, steps: Ints, step: int, stride: int) -> list[list[int]]:
    """Return the first and last index of each run of points in which `sensor` has an alarm."""
    tracker = advisor.tracker
    if sensor not in tracker.indices:
        return []
    has_alarm = is_alarm(tracker.states[steps.clip(0, step), tracker.indices[sensor]])
    has_alarm = (has_alarm & (steps >= 0) & (steps <= step)).reshape(-1, stride).any(axis=1)
    edges = np.flatnonzero(np.diff(has_alarm, prepend=False, append=False))
    return [[start, stop - 1] for start, stop in edges.reshape(-1, 2).tolist()]


def _to_points(values: Values, stride: int) -> list[float | None]:
    """Return the mean of each `stride` consecutive `values`, or None where all are missing."""
    groups = values.reshape(-1, stride)
    with np.errstate(invalid="ignore"):
        means = np.nansum(groups, axis=1, dtype=np.float64) / np.isfinite(groups).sum(axis=1)
    return [float(f"{mean:.6g}") if abs(mean) < np.inf else None for mean in means.tolist()]
