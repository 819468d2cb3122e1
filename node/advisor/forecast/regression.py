"""Ridge-regularized Huber regression, which adjusts a neighbour's outcome for its distance from the query."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.jit import jit_kernel

MAX_ERROR_RATIO = 0.8  # of a predictor's error to that of predicting zero
ITERATIONS = 5
HUBER_DELTA = 0.3  # in mean absolute errors; the loss is linear beyond it
INITIAL_DELTA = 6.0


def fit_huber(
    inputs: NDArray[np.float32],
    targets: NDArray[np.float32],
    same_units: NDArray[np.bool_],
    penalties: NDArray[Any],
) -> NDArray[Any]:
    """Return the slopes and intercept for `inputs` (features x records). Overwrites `inputs` and `targets`.

    NaN targets are ignored. `same_units` marks the inputs that have the units of the target, and
    `penalties` are their ridge penalties, in records.
    """
    means, valid = _centre_inputs(inputs, targets)
    gram, count = (inputs @ inputs.T).astype(np.float64), max(float(valid.sum()), 1.0)
    # Bound the penalty below, so that a near-constant input cannot get a large slope.
    floor = np.where(same_units, float(targets @ targets) / count, 0.01) + count * (1e-3 * means) ** 2
    ridge = gram.diagonal() * (penalties / count + 1e-4) + floor + 1e-20
    inverse = np.linalg.inv(gram + np.diag(ridge))
    slopes, intercept = _minimize_huber(inputs, targets, valid, ridge, inverse, count)
    return np.append(slopes, intercept - slopes @ means)


@jit_kernel
def reduces_error(predictions: Any, targets: Any) -> bool:
    """Return whether `predictions` have less than MAX_ERROR_RATIO of the absolute error of zero."""
    error = null_error = np.float32(0)
    for index in range(len(targets)):
        if targets[index] == targets[index]:
            error += abs(targets[index] - predictions[index])
            null_error += abs(targets[index])
    return bool(error < MAX_ERROR_RATIO * null_error)


@jit_kernel
def _centre_inputs(inputs: Any, targets: Any) -> Any:
    valid = np.empty(len(targets), np.float32)
    for index in range(len(targets)):
        valid[index] = abs(targets[index]) < np.inf
        targets[index] = targets[index] if valid[index] else 0
    means, count = np.empty(len(inputs)), max(_dot(valid, valid), 1)
    for feature in range(len(inputs)):
        row = inputs[feature]
        means[feature] = mean = np.float32(_dot(row, valid) / count)
        for index in range(len(row)):
            row[index] = (row[index] - mean) * valid[index]
    return means, valid


@jit_kernel
def _dot(left: Any, right: Any) -> Any:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@jit_kernel
def _minimize_huber(inputs: Any, errors: Any, valid: Any, ridge: Any, inverse: Any, count: float) -> Any:
    """Minimize the Huber loss by Newton steps with the fixed inverse Hessian `inverse`."""
    slopes, gradient, intercept = np.zeros(len(inputs)), np.empty(len(inputs)), 0.0
    clipped, limit = np.empty_like(errors), np.float32(INITIAL_DELTA * np.abs(errors).sum() / count)
    for _ in range(ITERATIONS):
        inliers: Any = np.float32(0)
        for index in range(len(errors)):
            clipped[index] = min(max(errors[index], -limit), limit)
            inliers += valid[index] * np.float32(abs(errors[index]) <= limit)
        gain = min(count / max(inliers, 1), 1.7)  # below 2, so that the steps cannot diverge
        shift: Any = np.float32(gain * _dot(clipped, valid) / count)
        intercept += shift
        for feature in range(len(inputs)):
            gradient[feature] = gain * _dot(inputs[feature], clipped) - ridge[feature] * slopes[feature]
        for feature in range(len(inputs)):
            row, change = inputs[feature], np.float32(0)
            for other in range(len(inputs)):
                change = np.float32(change + inverse[feature, other] * gradient[other])
            slopes[feature] += change
            for index in range(len(errors)):
                errors[index] -= change * row[index]
        total = np.float32(0)
        for index in range(len(errors)):
            errors[index] -= shift * valid[index]
            total += abs(errors[index])
        limit = np.float32(HUBER_DELTA * total / count)
    return slopes, intercept
