"""Describes each sensor's state for the advice output."""

import math
from typing import Any

import numpy as np

from roadword.node.advisor.advice.schema import SensorState
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.advice.state import State
from roadword.node.advisor.detect import Flag, rules
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import Quantity, Values, Variable

# States are smoothed, so the reason also says if the latest reading is on the other side of these ratios.
MIN_SLOWDOWN, NOTABLE_SLOWDOWN = 1.2, 1.5
BELOW_THRESHOLD_REASON = "not enough for an alarm"
STATE_NAMES: dict[int, Any] = {
    State.MISSING: "missing",
    State.FAILED: "failed",
    State.NORMAL: "normal",
    State.MIXED: "unusual",
    State.RECURRING: "congested",
    State.UNUSUAL: "unusual",
    State.CONGESTED: "congested",
}
REASONS: dict[int, str] = {
    Flag.MISSING: "no recent reading",
    Flag.LEARNING: "too little history to judge",
    Flag.NORMAL: "",
    Flag.RECURRING: "as usual at this time",
    Flag.CONGESTED: "worse than usual",
    Flag.ANOMALOUS: "far from usual",
    Flag.STUCK: "stuck at one value",
    Flag.ZERO: "reads zero where there is usually traffic",
    Flag.IMPOSSIBLE: "an impossible value",
}
STATE_FLAGS = {
    State.CONGESTED: Flag.CONGESTED,
    State.RECURRING: Flag.RECURRING,
    State.UNUSUAL: Flag.ANOMALOUS,
}


def get_latest_values(tracker: SensorStateTracker, step: int) -> Values:
    """Return each variable's latest reading within `rules.HOLD_S` of `step`, or NaN."""
    return _get_latest_readings(tracker, step)[0]


def _get_latest_readings(tracker: SensorStateTracker, step: int) -> tuple[Values, Ints]:
    """Return the values of `get_latest_values`, and the age of each in steps."""
    first = max(0, step - max(1, rules.HOLD_S // tracker.site.grid.step_s))
    rows = tracker.detector.get_values(slice(first, step + 1))[::-1]
    ages = np.isfinite(rows).argmax(axis=0)
    return np.asarray(rows[ages, np.arange(rows.shape[1])]), ages


def describe_sensors(tracker: SensorStateTracker, step: int) -> list[SensorState]:
    """Return the state of each sensor at `step`, with the variable that determined it."""
    detector, variables = tracker.detector, tracker.site.variables
    readings, ages = _get_latest_readings(tracker, step)
    recent_baselines = detector.get_baselines(step - np.arange(ages.max(initial=0) + 1))
    values, baselines = readings.tolist(), recent_baselines[ages, np.arange(len(ages))].tolist()
    flags, states = detector.flags[step].tolist(), tracker.states[step].tolist()
    bounds = tracker.bounds.tolist()
    result: list[SensorState] = []
    for sensor, (name, state) in enumerate(zip(tracker.names, states, strict=True)):
        sensor_flags = flags[bounds[sensor] : bounds[sensor + 1]]
        flag = STATE_FLAGS.get(state, max(sensor_flags))
        state_name, reason = STATE_NAMES[state], REASONS[flag]
        # An alarm on the weighted level of the primary variable sets no flag.
        index = bounds[sensor] + (sensor_flags.index(flag) if flag in sensor_flags else 0)
        if state == State.CONGESTED and detector.kinds[index] == rules.FLOW:
            index = index if math.isnan(values[bounds[sensor]]) else bounds[sensor]
        variable = variables[detector.columns[index]]
        slowdown = _compute_slowdown(variable, values[index], baselines[index])
        if state == State.MIXED:
            reason += f", but {BELOW_THRESHOLD_REASON}"
        if (flag == Flag.CONGESTED and slowdown < MIN_SLOWDOWN) or (
            flag == Flag.ANOMALOUS and 1 / MIN_SLOWDOWN < slowdown < MIN_SLOWDOWN
        ):
            reason = f"recently {reason}; the latest reading has recovered"
        elif flag in (Flag.NORMAL, Flag.RECURRING) and slowdown >= NOTABLE_SLOWDOWN:
            prefix = "a recurring jam; " if state == State.RECURRING else ""
            reason = f"{prefix}the latest reading is worse than usual, but is not confirmed"
        neighbours = tracker.neighbours[sensor]
        if flag == Flag.ZERO and any(states[other] == State.CONGESTED for other in neighbours):
            state_name, reason = "unusual", "no traffic beside a jam: the road may be blocked"
        result.append(
            {
                "sensor": name,
                "state": state_name,
                "reason": reason,
                "variable": variable.name,
                "value": _round_value(values[index]),
                "usual": _round_value(baselines[index]),
            }
        )
    return result


def format_reading(variable: str, value: float | None, baseline: float | None) -> str:
    """Return text such as "speed 12, usually 60" for the `value` of `variable`. None and NaN are missing."""
    reading, usual = (
        None if x is None or math.isnan(x) else f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}"
        for x in (value, baseline)
    )
    return f"{variable.rpartition(':')[2]} {reading or 'missing'}" + (f", usually {usual}" if usual else "")


def _compute_slowdown(variable: Variable, value: float, baseline: float) -> float:
    """Return the ratio of `value` and `baseline` that is above 1 towards congestion; NaN if undefined."""
    numerator, denominator = (baseline, value) if variable.quantity is Quantity.SPEED else (value, baseline)
    return (numerator + 1e-6) / (denominator + 1e-6) if variable.congested_when and value >= 0 else math.nan


def _round_value(value: float) -> float | None:
    return float(f"{value:.6g}") if abs(value) < np.inf else None
