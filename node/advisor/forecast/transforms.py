"""Variance-stabilizing transforms, by quantity."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Quantity, Variable

IDENTITY, SQRT, LOG = range(3)
SCALES = {Quantity.COUNT: SQRT, Quantity.QUEUE: SQRT, Quantity.OCCUPANCY: SQRT, Quantity.JOURNEY_TIME: LOG}


def get_scale(variable: Variable) -> int:
    """Return the transform (`SQRT`, `LOG` or `IDENTITY`) for the quantity of `variable`."""
    return SCALES.get(variable.quantity, IDENTITY)


def transform(scale: int, values: NDArray[Any]) -> NDArray[Any]:
    """Apply the sign-preserving transform `scale` to `values`."""
    if scale == IDENTITY:
        return values
    scaled: NDArray[Any] = np.copysign((np.sqrt if scale == SQRT else np.log1p)(np.abs(values)), values)
    return scaled


def inverse_transform(scale: int, scaled: NDArray[Any]) -> NDArray[Any]:
    """Invert `transform` for the same `scale`."""
    if scale == IDENTITY:
        return scaled
    values: NDArray[Any] = np.copysign((np.square if scale == SQRT else np.expm1)(np.abs(scaled)), scaled)
    return values
