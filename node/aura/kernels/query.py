"""The kernel representation of a query: one term per active variable."""

from typing import Any, NamedTuple

import numpy as np

from roadword.node.aura.kernels import simd
from roadword.node.aura.kernels.encoding import find_bin
from roadword.node.aura.kernels.tiles import HALF_LANES, LANES, NIBBLE_BINS
from roadword.node.common.jit import jit_inline, jit_subroutine

NO_MATCH = -1  # the id and score that pad the row of a query with fewer than k matches
TERM_BLOCK = 8  # terms between early-abandon checks; zero-weight terms pad the last block
ROW, BIN, WEIGHT, TOLERANCE = range(4)
VARIABLE, RANK = ROW, TOLERANCE  # the meaning of those columns before sorting
RANK_COUNT = 128
UNSIGNED_ZERO: Any = np.uint64(0)  # numba omits the negative-index check for unsigned indices


class Query(NamedTuple):
    terms: Any  # [term, ROW | BIN | WEIGHT | TOLERANCE]; a gap above the tolerance is the maximum gap
    tables: Any  # [term, 16]: lookup tables of scaled penalties
    length: int
    weight: int  # sum over all terms
    bins: int


@jit_inline
def get_max_score(query: Query) -> int:
    """Return the score of a record with zero penalty for `query`."""
    return query.weight * (query.bins - 1) ** 2


@jit_inline
def get_tolerance(categorical: bool) -> int:
    """Return the largest gap, in bins, that is not treated as a mismatch."""
    return 0 if categorical else 255


@jit_inline
def _rank_penalty(penalty: Any) -> Any:
    """Return a rank that falls by one per quarter octave of `penalty`, from its float32 exponent bits."""
    quarter_octaves: Any = np.float32(penalty + np.float32(0.125)).view(np.int32) >> 21
    return max(RANK_COUNT - 1 - (quarter_octaves - 4 * (127 - 3)), 0)


@jit_inline
def _collect_terms(values: Any, weights: Any, mask: Any, variable_info: Any, unsorted_terms: Any) -> int:
    """Write the active variables, bins and ranks to `unsorted_terms`, branch-free; return the count."""
    cuts, categorical, bins, moments = variable_info
    active_count = length = UNSIGNED_ZERO
    for variable in range(len(values)):
        unsorted_terms[active_count, VARIABLE] = variable
        active_count += np.uint64(mask[variable] & (weights[variable] > 0))
    for index in range(active_count):
        variable = unsorted_terms[index, VARIABLE]
        bin_index = find_bin(values[variable], variable, cuts, categorical, bins)
        gap = np.float32(bin_index) - moments[variable, 0]
        unsorted_terms[length, VARIABLE], unsorted_terms[length, BIN] = variable, bin_index
        expected_penalty = np.float32(weights[variable]) * (gap * gap + moments[variable, 1])
        unsorted_terms[length, RANK] = _rank_penalty(expected_penalty)
        length += np.uint64(bin_index < bins)
    return int(np.int64(length))


@jit_subroutine
def prepare_query(values: Any, weights: Any, mask: Any, variable_info: Any, buffers: Any) -> tuple[int, int]:
    """Write the terms of the query `values` to `buffers[2]`, and return their count and total weight.

    Terms are ordered by descending expected penalty, so that tiles are abandoned earlier. Counting sort is
    used because a comparison sort would cost more than the ordering saves.
    """
    (_, categorical, bins, _), (unsorted_terms, rank_offsets, terms) = variable_info, buffers
    length = _collect_terms(values, weights, mask, variable_info, unsorted_terms)
    simd.store(rank_offsets, 0, simd.zeros(32, RANK_COUNT))
    for index in range(length):
        rank_offsets[unsorted_terms[index, RANK]] += 1
    offset = weight = 0
    for rank in range(RANK_COUNT):
        offset, rank_offsets[rank] = offset + rank_offsets[rank], offset
    for index in range(length):
        variable, rank = unsorted_terms[index, VARIABLE], unsorted_terms[index, RANK]
        term = rank_offsets[rank]
        rank_offsets[rank] = term + 1
        terms[term, ROW] = variable * (HALF_LANES if bins <= NIBBLE_BINS else LANES)
        terms[term, BIN], terms[term, WEIGHT] = unsorted_terms[index, BIN], weights[variable]
        terms[term, TOLERANCE] = get_tolerance(categorical[variable])
        weight += terms[term, WEIGHT]
    for term in range(length, length + TERM_BLOCK):
        simd.store(terms, 4 * term, simd.zeros(32, 4))
        terms[term, ROW] = terms[0, ROW]
    return length, weight
