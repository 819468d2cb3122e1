"""Scores one tile against one query.

Kernels sum penalties, which are non-negative, so a tile can be abandoned early. A variable's penalty is
weight x gap^2, with the gap in bins; a missing value or a different category has the maximum gap, bins - 1. A
record's score is the maximum score minus its penalties.
"""

from typing import Any, NamedTuple

import numpy as np

from roadword.node.aura.kernels import simd
from roadword.node.aura.kernels.query import BIN, ROW, TERM_BLOCK, TOLERANCE, WEIGHT, Query, get_tolerance
from roadword.node.aura.kernels.simd_shuffle import ACTIVE_SHUFFLE
from roadword.node.aura.kernels.tiles import HALF_LANES, LANES, NIBBLE_BINS, load_row
from roadword.node.common.jit import jit_inline, jit_kernel, jit_subroutine

HAS_SHUFFLE = ACTIVE_SHUFFLE is not None
TARGET_TERM_PENALTY = 8  # scaled mean term of a match; higher overflows bytes, lower loses precision
MAX_UINT32_TERMS = 256  # 256 x 255 x 254^2 < 2^32
MAX_TABLE_GAP = 14  # the last entry of a table indexed by gap; larger gaps are clamped to it
MAX_BOUND = 0xFFFE  # of a lower bound's 16-bit sum
ID_BITS = 32  # low bits of a linear scan's sort key
EXCLUDED = 0xFFFF  # sentinel sum of an excluded lane


class PenaltyScale(NamedTuple):
    """The low bits that lower bounds discard, so that a penalty fits a byte and a gap indexes a table."""

    penalty_bits: int
    gap_bits: int


@jit_inline
def _compute_abs_diff(codes: Any, query_bin: int) -> Any:
    return simd.subtract_saturating(simd.maximum(codes, query_bin), simd.minimum(codes, query_bin))


@jit_inline
def _compute_gaps(codes: Any, query_bin: int, query: Query, term: int) -> Any:
    max_gap, gaps = query.bins - 1, _compute_abs_diff(codes, query_bin)
    tolerance = query.terms[term, TOLERANCE]
    is_mismatch = simd.bitwise_or(simd.greater(codes, max_gap), simd.greater(gaps, tolerance))
    return simd.minimum(simd.bitwise_or(gaps, is_mismatch), max_gap)


@jit_inline
def _compute_scaled_penalties(
    codes: Any, query_bin: int, query: Query, term: int, scale: PenaltyScale
) -> Any:
    """Return the penalties of `codes`, scaled and rounded down to bytes."""
    gaps = simd.resize(_compute_gaps(codes, query_bin, query, term), 16)
    penalties = simd.multiply(simd.resize(simd.multiply(gaps, gaps), 32), query.terms[term, WEIGHT])
    return simd.resize(simd.minimum(simd.shift_right(penalties, scale.penalty_bits), 255), 8)


@jit_subroutine
def score_tile(codes: Any, offset: int, query: Query, penalties: Any) -> None:
    """Write to `penalties` the exact penalty of each lane of the tile at `offset` in `codes`."""
    simd.store(penalties, 0, simd.zeros(64, LANES))
    for first_term in range(0, query.length, MAX_UINT32_TERMS):
        sums = simd.zeros(32, LANES)
        for term in range(first_term, min(first_term + MAX_UINT32_TERMS, query.length)):
            row = load_row(codes, offset + query.terms[term, ROW], query.bins <= NIBBLE_BINS)
            gaps = simd.widen(_compute_gaps(row, query.terms[term, BIN], query, term))
            squares = simd.widen(simd.multiply(gaps, gaps))
            sums = simd.add(sums, simd.multiply(squares, query.terms[term, WEIGHT]))
        block_sums = simd.resize(simd.interleave(simd.interleave(sums)), 64)
        simd.store(penalties, 0, simd.add(simd.load(penalties, 0, LANES), block_sums))


@jit_inline
def compute_penalty(code: Any, query_bin: Any, weight: Any, tolerance: Any, bins: int) -> int:
    """Return the penalty of the bin index `code`. The narrow types let LLVM vectorize the caller's loop."""
    code, query_bin, max_gap = np.uint8(code), np.uint8(query_bin), np.uint8(bins - 1)
    gap = np.uint8(max(code, query_bin) - min(code, query_bin))
    gap = max_gap if (code > max_gap) | (gap > np.uint8(tolerance)) else gap
    return int(np.uint32(np.uint16(gap * gap) * np.uint8(weight)))


@jit_subroutine
def score_lane(codes: Any, tile: int, lane: int, query: Query) -> int:
    """Return the exact penalty of the record in `lane` of `tile`."""
    nibbles = query.bins <= NIBBLE_BINS
    byte, shift, bit_mask = (lane % HALF_LANES, lane // HALF_LANES * 4, 15) if nibbles else (lane, 0, 255)
    total, terms = 0, query.terms
    for term in range(query.length):
        code = codes[tile, 0, np.uint32(terms[term, ROW] + byte)] >> shift & bit_mask
        query_bin, weight, tolerance = terms[term, BIN], terms[term, WEIGHT], terms[term, TOLERANCE]
        total += compute_penalty(code, query_bin, weight, tolerance, query.bins)
    return total


@jit_inline
def choose_scale(query: Query, limit: int) -> PenaltyScale:
    """Return the scale with the best resolution for penalties near `limit`."""
    penalty_bits = gap_bits = 0
    while limit >> penalty_bits > min(max(query.length * TARGET_TERM_PENALTY, 128), MAX_BOUND // 2):
        penalty_bits += 1
    if query.bins > NIBBLE_BINS:  # the table should cover three times the RMS gap of such a record
        while 16 << gap_bits < query.bins and (5 << gap_bits) ** 2 * query.weight < limit:
            gap_bits += 1
    return PenaltyScale(penalty_bits, gap_bits)


@jit_subroutine
def fill_tables(query: Query, scale: PenaltyScale) -> None:
    """Fill `query.tables` with penalties at `scale`, indexed by bin for nibbles and by gap for bytes."""
    entries = simd.arange(8, 16)
    if query.bins > NIBBLE_BINS:
        is_missing = simd.greater(entries, MAX_TABLE_GAP)
        entries = simd.bitwise_or(simd.shift_left(entries, scale.gap_bits), is_missing)
    for term in range(query.length + TERM_BLOCK):
        query_bin = query.terms[term, BIN] if query.bins <= NIBBLE_BINS else 0
        simd.store(query.tables, 16 * term, _compute_scaled_penalties(entries, query_bin, query, term, scale))


@jit_inline
def _compute_term_bounds(array: Any, offset: int, second_offset: int, context: Any, term: Any) -> Any:
    """Return byte lower bounds on the penalties of `term`; for a bounding box, at its nearest bin."""
    query, scale, nibbles, boxes = context
    row, query_bin = query.terms[term, ROW], query.terms[term, BIN]
    codes = load_row(array, offset + row, nibbles)
    if boxes:
        codes = simd.minimum(simd.maximum(codes, query_bin), load_row(array, second_offset + row, nibbles))
    else:  # prefetch the next tile's row, since the access order defeats the hardware prefetcher
        simd.prefetch(array, second_offset + row)
        if not nibbles:
            simd.prefetch(array, second_offset + row + HALF_LANES)
    if not HAS_SHUFFLE:
        return _compute_scaled_penalties(codes, query_bin, query, term, scale)
    if not nibbles:
        gaps = simd.shift_right(_compute_abs_diff(codes, query_bin), scale.gap_bits)
        gaps = simd.minimum(gaps, MAX_TABLE_GAP)
        codes = simd.bitwise_or(gaps, simd.greater(codes, query.bins - 1))  # missing: last entry
    return simd.lookup_bytes(simd.load(query.tables, 16 * term, 16), codes)


@jit_inline
def compute_lower_bounds(
    array: Any, offset: int, second_offset: int, context: Any, max_bound: int
) -> tuple[bool, Any, Any]:
    """Compute lower bounds on 128 scaled penalties, at a fraction of the cost of `score_tile`.

    `context` is (query, scale, codes are nibbles, lanes are bounding boxes). `offset` and `second_offset`
    locate this tile and the next in `array`; for boxes, the low and high corners.

    Terms are added in pairs as saturating bytes, since widening costs more than the lookup and saturation
    preserves the bound. Return whether any sum is at most `max_bound`, the sums, and each lane's maximum
    byte, which is below 255 if nothing saturated.
    """
    sums, max_bytes = simd.zeros(16, LANES), simd.zeros(8, LANES)
    for first_term in range(0, context[0].length, TERM_BLOCK):
        for pair_index in range(0, TERM_BLOCK, 2):
            term = np.uint32(first_term + pair_index)
            even = _compute_term_bounds(array, offset, second_offset, context, term)
            odd = _compute_term_bounds(array, offset, second_offset, context, np.uint32(term + 1))
            pair = simd.add_saturating(even, odd)
            sums, max_bytes = simd.add_saturating(sums, simd.widen(pair)), simd.maximum(max_bytes, pair)
        if not simd.any_at_most(sums, max_bound):
            return False, sums, max_bytes
    return True, simd.interleave(sums), max_bytes


@jit_kernel
def compute_sort_keys(
    codes: Any, query: Any, weights: Any, categorical: Any, bins: int, penalties: Any, keys: Any
) -> None:
    """Write each record's sort key to `keys`: its penalty for `query`, with its id in the low ID_BITS.
    `codes` is variables x records, and `penalties` is scratch space.
    """
    for record in range(len(keys)):
        penalties[record] = 0
    for variable in range(len(codes)):
        row, query_bin, weight = codes[variable], query[variable], weights[variable]
        tolerance = get_tolerance(categorical[variable])
        for record in range(len(row) if query_bin < bins else 0):
            penalties[record] += compute_penalty(row[record], query_bin, weight, tolerance, bins)
    for record in range(len(keys)):
        keys[record] = np.uint64(penalties[record]) << np.uint64(ID_BITS) | np.uint64(record)
