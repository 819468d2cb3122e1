"""Fits the estimator's parameters by coordinate descent on the replay loss."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import msgspec
import numpy as np

from roadword.harness.fitting.replay import compute_loss, iter_standardized_errors
from roadword.harness.fitting.traces import Trace
from roadword.node.traffic.parameters import TrafficParameters
from roadword.node.traffic.route_planner import INTERVAL_Z

type Values = dict[str, float]  # by TABLE.KEY under [node.traffic]

# The search starts from round numbers, and not from the defaults, which are its own earlier result.
INITIAL_VALUES: Values = {
    "estimator.noise_sigma": 0.1,
    "estimator.deviation_lifetime_s": 1000,
    "estimator.max_deviation_z": 3,
    "estimator.neighbour_correlation": 0.3,
    "estimator.volatility_exponent": 1,
    "estimator.incident_probability": 0.02,
    "estimator.incident_slowdown": 4,
    "estimator.incident_sigma": 0.7,
    "estimator.cleared_neighbour_discount": 0.3,
    "typical.kernel_exponent": 1,
    "typical.other_slots_weight": 1,
    "incident_duration.medium_s": 1000,
    "incident_duration.scale_ratio": 2,
    "incident_duration.long_probability": 0.1,
    "incident_duration.weibull_shape": 2,
    "incident_duration.clear_noise": 0.1,
    "incident_duration.congested_noise": 0.3,
    "congestion_extent.downstream_probability": 0.5,
    "congestion_extent.upstream_probability": 0.3,
    "congestion_extent.max_length_m": 1000,
}
STEP_FACTORS = (1.5, 1.2)
MIN_IMPROVEMENT = 0.0005  # in the mean logarithm of the loss; less is noise
INTERVAL_KEY = "estimator.interval_variance_factor"


def create_parameters(values: Values) -> TrafficParameters:
    """Return the defaults with `values`. Raises msgspec.ValidationError if one is out of range."""
    tables: dict[str, Values] = {}
    for name, value in values.items():
        table, key = name.split(".")
        tables.setdefault(table, {})[key] = value
    return msgspec.convert(tables, TrafficParameters)


def format_values(values: Values) -> str:
    """Return `values` as a TOML table for a scenario or a device configuration."""
    return "[node.traffic]\n" + "".join(f"{name} = {float(value)}\n" for name, value in values.items())


def fit_parameters(groups: Sequence[Sequence[Trace]], progress: Callable[[float], object] = float) -> Values:
    """Return the values that minimize the loss. Each of `groups` has the same weight."""

    def score_values(values: Values) -> float:
        try:
            parameters = create_parameters(values)
        except msgspec.ValidationError:
            return math.inf
        return fmean(fmean(math.log(compute_loss(trace, parameters)) for trace in group) for group in groups)

    values, best = INITIAL_VALUES, score_values(INITIAL_VALUES)
    steps = [(factor, name) for factor in STEP_FACTORS for name in INITIAL_VALUES]
    for index, (factor, name) in enumerate(steps):
        initial = values[name]
        for multiplier in (factor, 1 / factor):
            while (
                score := score_values(trial := values | {name: _round(values[name] * multiplier)})
            ) < best - MIN_IMPROVEMENT:
                values, best = trial, score
            if values[name] != initial:
                break
        progress((index + 1) / len(steps))
    return values | {INTERVAL_KEY: _calibrate_interval(groups, create_parameters(values | {INTERVAL_KEY: 1}))}


def _calibrate_interval(groups: Sequence[Sequence[Trace]], parameters: TrafficParameters) -> float:
    """Return the factor on the variance with which the 90% interval holds 90% of the stretches."""
    errors, weights = [], []
    for group in groups:
        group_errors = [
            abs(error) for trace in group for error in iter_standardized_errors(trace, parameters)
        ]
        errors += group_errors
        weights += [1 / len(group_errors) for _ in group_errors]
    return _round((np.quantile(errors, 0.9, weights=weights, method="inverted_cdf") / INTERVAL_Z) ** 2)


def _round(value: float) -> float:
    return float(f"{value:.2g}")
