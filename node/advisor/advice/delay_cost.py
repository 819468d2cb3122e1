"""Estimates the delay cost of congestion from sensor readings."""

import numpy as np

from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag, rules
from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import Values

MAX_SLOWDOWN = 30.0  # bounds the effect of a near-zero speed


def compute_slowdowns(
    tracker: SensorStateTracker, sensors: Ints, values: Values, baselines: Values, step: int
) -> Values:
    """Return the relative excess of the primary variables' `values` over `baselines`; NaN where missing."""
    primary = tracker.primary[sensors]
    kinds, offset = tracker.detector.kinds[primary], tracker.detector.get_ratio_offset(step)[primary]
    with np.errstate(invalid="ignore", divide="ignore"):
        speed_excess = (baselines - values) / (values + offset)
        excess = np.where(
            kinds == rules.SPEED, speed_excess, (values - baselines) / (abs(baselines) + offset)
        )
    return np.asarray(np.where(kinds == rules.OTHER, np.abs(excess), excess).clip(-1, MAX_SLOWDOWN))


def compute_delays(tracker: SensorStateTracker, sensors: Ints, steps: Ints, step: int) -> Values:
    """Return steps x sensors: the slowdown, multiplied by the vehicle count if all `sensors` have one."""
    detector, primary, flow = tracker.detector, tracker.primary[sensors], tracker.flow[sensors]
    values = detector.get_values(steps, primary)
    values[detector.flags[np.ix_(steps, primary)] >= Flag.STUCK.value] = np.nan
    result = compute_slowdowns(tracker, sensors, values, detector.get_baselines(steps, primary), step)
    if (flow >= 0).all():
        result *= np.where(
            flow == primary, detector.get_baselines(steps, flow), detector.get_values(steps, flow)
        )
    return result


def compute_demand(tracker: SensorStateTracker, sensors: Ints, steps: Ints, step: int) -> Values:
    """Return the total baseline count of `sensors` at `steps`, as known at `step`; 0 without counts."""
    flow = tracker.flow[sensors]
    return np.asarray(
        np.nansum(tracker.detector.get_baselines(steps, flow[flow >= 0], known_at=step), axis=1)
    )
