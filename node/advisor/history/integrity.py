"""Row checksums of a values file, and the checks that apply to rows without one. No I/O."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import Values, Variable

type Checksums = NDArray[np.uint64]
type RowMask = NDArray[np.bool_]

CHECKSUM = np.dtype("<u8")
UNSEALED = np.uint64(0x5EA1_AB1E_0DD5_C0DE)  # replaces the checksum of a row that is being written


def compute_checksums(rows: Values, times_s: Ints) -> Checksums:
    """Return a weighted sum of the bits of each of `rows`, modulo 2**64, plus a hash of its time in
    `times_s`, so that a displaced row fails verification.
    """
    sums: Checksums = np.einsum("ij,j->i", rows.view("<u4"), _get_weights(rows.shape[1]), dtype=np.uint64)
    return sums + _mix_bits(times_s.astype(np.uint64))


def find_implausible_rows(rows: Values, variables: Sequence[Variable]) -> RowMask:
    """Return the mask of `rows` that no writer can produce. `rows` includes the spare columns.

    Such a row has a number in a spare column, an infinity or an unknown label index. Zeros in the columns of
    `variables` are plausible in any number, because a failed detector reports them.
    """
    implausible: RowMask = ~np.isnan(rows[:, len(variables) :]).all(axis=1) | np.isinf(rows).any(axis=1)
    for column, variable in enumerate(variables):
        if variable.labels is not None:
            indices = rows[:, column]
            implausible |= ~np.isnan(indices) & ~np.isin(indices, np.arange(len(variable.labels)))
    return implausible


def include_partly_zeroed_rows(rows: Values, implausible: RowMask) -> RowMask:
    """Extend the mask `implausible` to each of `rows` in which a run of zeros ends before the
    spare columns.
    """
    bits = rows.view("<u4")
    result = implausible.copy()
    result[1:] |= implausible[:-1] & (bits[:-1, -1] == 0) & (bits[1:, 0] == 0)
    return result


@lru_cache(maxsize=8)
def _get_weights(width: int) -> Checksums:
    return _mix_bits(np.arange(width, dtype=np.uint64)) | np.uint64(1)


def _mix_bits(numbers: Checksums) -> Checksums:
    """The SplitMix64 output function."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ numbers >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ numbers >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return numbers ^ numbers >> np.uint64(31)
