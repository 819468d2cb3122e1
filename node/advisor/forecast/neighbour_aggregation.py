"""Aggregates the neighbours' outcomes into a point forecast and a prediction interval."""

from typing import Any

import numpy as np

from roadword.node.common.jit import jit_kernel

MIN_MATCHES = 5
VALUE, LOW, HIGH, BASELINE, MATCHES, RESULT_SIZE = range(6)


@jit_kernel
def compute_remainders(
    series: Any, column: int, linear: Any, steps: Any, leads: Any, adjustment: float, stop: int
) -> Any:
    """Return steps x leads: the observed outcome minus `adjustment` times the `linear` prediction.

    An outcome at or after step `stop` is NaN.
    """
    remainders = np.empty((len(steps), len(leads)), np.float32)
    residual, baseline = series[0, column], series[1, column]
    for index in range(len(steps)):
        for lead_index in range(len(leads)):
            target = np.uint64(steps[index] + leads[lead_index])
            remainders[index, lead_index] = (
                residual[target] + baseline[target] - adjustment * linear[lead_index, index]
                if steps[index] + leads[lead_index] < stop
                else np.nan
            )
    return remainders


@jit_kernel
def gather_outcomes(remainders: Any, ids: Any) -> Any:
    """Return queries x leads x neighbours, selected by `ids` from `remainders` (records x leads)."""
    outcomes = np.empty((len(ids), remainders.shape[1], ids.shape[1]), np.float32)
    for query in range(len(ids)):
        for match in range(ids.shape[1]):
            for lead_index in range(remainders.shape[1]):
                outcomes[query, lead_index, match] = remainders[ids[query, match], lead_index]
    return outcomes


@jit_kernel
def aggregate_outcomes(
    outcomes: Any, linear: Any, baseline: Any, steps: Any, leads: Any, parameters: Any
) -> Any:
    """Return queries x leads x (VALUE, LOW, HIGH, BASELINE, MATCHES), from sorted `outcomes` (NaN last)."""
    adjustment, central_fraction, knn_weight, coverage = parameters
    results = np.full((len(outcomes), len(leads), RESULT_SIZE), np.nan)
    for query in range(len(outcomes)):
        for lead_index in range(len(leads)):
            samples, result, count = outcomes[query, lead_index], results[query, lead_index], 0
            for outcome in samples:
                count += outcome == outcome
            result[BASELINE], result[MATCHES] = baseline[steps[query] + leads[lead_index]], count
            if count < MIN_MATCHES:
                continue
            trimmed = min(int(count * (1 - central_fraction) / 2), (count - 1) // 2)
            trimmed_mean, shift = 0.0, adjustment * linear[lead_index, query]
            for index in range(trimmed, count - trimmed):
                trimmed_mean += samples[index] / (count - 2 * trimmed)
            # Shrink the neighbours' correction of the regression by its sampling variance.
            correction = trimmed_mean + shift - linear[lead_index, query]
            variance = (samples[3 * count // 4] - samples[count // 4]) ** 2 / count
            weight = knn_weight * correction**2 / (correction**2 + variance + 1e-30)
            result[VALUE] = linear[lead_index, query] + weight * correction
            # Order statistics: a new outcome is equally likely in each of the count + 1 intervals.
            rank = max((count + 1) * (1 - coverage) / 2 - 1, 0.0)
            outer, fraction = int(rank), rank - int(rank)
            low = samples[outer] * (1 - fraction) + samples[outer + 1] * fraction
            high = samples[count - 1 - outer] * (1 - fraction) + samples[count - 2 - outer] * fraction
            result[LOW], result[HIGH] = min(low + shift, result[VALUE]), max(high + shift, result[VALUE])
    return results
