"""Validates arguments and converts them to the array types that kernels take."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.common.errors import RoadwordError

MAX_WEIGHT = 255


class InputError(RoadwordError, ValueError):
    """An argument of the wrong shape or value."""


def validate_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int in [`minimum`, `maximum`], or raise InputError for parameter `name`."""
    try:
        number = operator.index(value)
        if number >= minimum and (maximum is None or number <= maximum):
            return number
    except TypeError:
        pass
    allowed = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise InputError(f"{name} must be an integer {allowed}, not {value!r}")


def validate_table(name: str, values: ArrayLike, variable_count: int | None = None) -> NDArray[Any]:
    """Return `values` as a 2-D numeric array, without copying. With `variable_count`, require that many
    columns and also accept one 1-D row.
    """
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        rows = np.asarray(values)
        if rows.dtype.kind == "O":
            rows = rows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numeric rows of equal length: {error}") from error
    if rows.dtype.kind not in "fiub":
        raise InputError(f"{name} must be numeric, not {rows.dtype}; encode categories as numbers")
    if variable_count is None:
        if rows.ndim != 2 or not rows.shape[1]:
            raise InputError(f"{name} must be 2-D, records x variables, not of shape {rows.shape}")
    elif rows.ndim not in (1, 2) or rows.shape[-1] != variable_count:
        raise InputError(
            f"{name} must be of shape ({variable_count},) or (n, {variable_count}), not {rows.shape}"
        )
    return rows


def as_kernel_array(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Return `values` as a contiguous, aligned, writable `dtype` array; numba would recompile each kernel for
    any other layout.
    """
    values = values.astype(dtype, copy=False)
    return values if values.flags.carray else values.copy()


def validate_mask(values: ArrayLike, variable_count: int) -> NDArray[np.bool_]:
    """Return `values` as a boolean array of length `variable_count`."""
    flags = np.asarray(values)
    if flags.shape != (variable_count,) or (flags.dtype.kind != "b" and not np.isin(flags, (0, 1)).all()):
        raise InputError(f"mask must be {variable_count} booleans, not {flags!r}")
    return as_kernel_array(flags, np.bool_)


def validate_weights(values: ArrayLike, variable_count: int) -> NDArray[np.uint8]:
    """Return `values` as a uint8 array of length `variable_count`."""
    array = validate_table("weights", values, variable_count)
    if array.ndim == 1:
        clipped: NDArray[np.uint8] = np.fmax(np.fmin(array, np.uint8(MAX_WEIGHT)), 0).astype(np.uint8)
        if clipped.tolist() == array.tolist():
            return clipped
    raise InputError(f"weights must be {variable_count} integers from 0 to {MAX_WEIGHT}, not {array!r}")


def validate_ranges(
    start: ArrayLike | None, stop: ArrayLike | None, query_count: int, live_ids: range
) -> NDArray[np.int64]:
    """Return (start, stop) rows clipped to `live_ids`: one row in total, or `query_count` rows."""
    start, stop = live_ids.start if start is None else start, live_ids.stop if stop is None else stop
    bounds = np.asarray(start), np.asarray(stop)
    for name, bound in zip(("start", "stop"), bounds, strict=True):
        if bound.shape not in ((), (query_count,)) or (bound.size and bound.dtype.kind not in "iu"):
            raise InputError(f"{name} must be a record id or {query_count} ids, not {bound!r}")
    pairs = np.empty((query_count if bounds[0].ndim or bounds[1].ndim else 1, 2), np.int64)
    pairs[:, 0], pairs[:, 1] = bounds
    return np.minimum(np.maximum(pairs, live_ids.start), live_ids.stop)
