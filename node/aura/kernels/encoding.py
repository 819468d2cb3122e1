"""Kernels that map raw values to bins."""

from typing import Any

import numpy as np

from roadword.node.aura.kernels import simd
from roadword.node.common.jit import jit_inline, jit_kernel

BLOCK_ENDS = tuple(range(15, 255, 16))  # a tuple, so that a loop over it is unrolled


@jit_inline
def find_bin(value: float, variable: int, cuts: Any, categorical: Any, bins: int) -> int:
    """Return the bin index of `value` for `variable`, or `bins` for NaN or an unknown category."""
    if categorical[variable]:
        for category in range(bins):
            if cuts[variable, category] == value:
                return category
        return bins
    bin_index = 0
    for block_end in BLOCK_ENDS:  # find the block of 16 cuts, then the offset in it
        if block_end >= bins - 1:
            break
        bin_index += 16 * (cuts[variable, np.uint64(block_end)] < value)
    bin_index += simd.count_less(cuts, variable * cuts.shape[1] + bin_index, value)
    return bin_index if value == value else bins


@jit_kernel
def update_min_max(values: Any, low: Any, high: Any) -> None:
    """Extend the per-variable bounds `low` and `high` to cover the finite `values`."""
    for record in range(len(values)):
        for variable in range(len(low)):
            value = values[record, variable]
            finite = abs(value) < np.inf
            low[variable] = value if finite & (value < low[variable]) else low[variable]
            high[variable] = value if finite & (value > high[variable]) else high[variable]


@jit_kernel
def encode_rows(values: Any, cuts: Any, categorical: Any, bins: int, codes: Any) -> None:
    """Write the bin indices of `values` (records x variables) to `codes`."""
    for record in range(len(values)):
        for variable in range(len(cuts)):
            codes[record, variable] = find_bin(values[record, variable], variable, cuts, categorical, bins)


@jit_kernel
def normalize_rows(
    values: Any, cuts: Any, categorical: Any, bins: int, origin: Any, width: Any, normalized: Any
) -> None:
    """Write (`values` - `origin`) / `width`, or a category's bin index, to `normalized`."""
    for record in range(len(values)):
        for variable in range(len(cuts)):
            value = values[record, variable]
            if categorical[variable]:
                bin_index = find_bin(value, variable, cuts, categorical, bins)
                position = bin_index if bin_index < bins else np.nan
            else:
                position = (value - origin[variable]) / width[variable]
            # Clamp to a finite value: inf - inf is NaN, which would read as missing.
            normalized[record, variable] = np.copysign(1e15, position) if abs(position) > 1e15 else position


@jit_kernel
def encode_columns(table: Any, cuts: Any, categorical: Any, bins: int, codes: Any) -> None:
    """Write the bin indices of `table` (variables x records) to `codes`."""
    for variable in range(len(cuts)):
        values, row = table[variable], codes[variable]
        for index in range(len(row)):
            row[index] = find_bin(values[index], variable, cuts, categorical, bins)
