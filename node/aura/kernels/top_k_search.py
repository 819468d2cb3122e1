"""Exact branch-and-bound top-k search of a stripe.

1. The seed tiles, whose centroids are nearest the query, are scanned first to get a tight penalty limit.
2. Any other tile is pruned if the nearest point of its bounding box exceeds the limit.
3. A remaining tile is abandoned once the lower bounds of all its records exceed the limit.

Every step prunes by a lower bound only. A record's key has its penalty in the high bits and its id in the low
bits, so one comparison also breaks ties.
"""

from typing import Any, NamedTuple

import numpy as np

from roadword.node.aura.kernels import heap, scoring, simd
from roadword.node.aura.kernels.query import (
    NO_MATCH,
    RANK_COUNT,
    TERM_BLOCK,
    Query,
    get_max_score,
    prepare_query,
)
from roadword.node.aura.kernels.scoring import EXCLUDED, MAX_BOUND, PenaltyScale, compute_lower_bounds
from roadword.node.aura.kernels.tiles import CENTRE, HIGH, LANES, LOW, NIBBLE_BINS, Tiles
from roadword.node.common.jit import jit_inline, jit_kernel, jit_subroutine

MIN_SEED_TILES = 4  # increased for a large k or many variables
MAX_SINGLE_LANES = 3  # above this count, scoring the full tile is cheaper than lane by lane
INT64_ZERO: Any = np.int64(0)  # a literal 0 would make numba compile `_scan_tiles` twice


class SearchState(NamedTuple):
    """The id range of one query, and its scratch arrays."""

    start: int
    stop: int
    id_bits: int
    best: Any  # max-heap of keys: (penalty, record id)
    seeds: Any  # max-heap of keys: (centroid penalty, tile index)
    queue: Any  # tiles to scan, as keys: (lower bound, tile index)
    sums: Any
    max_bytes: Any
    penalties: Any


@jit_inline
def _get_penalty_limit(state: SearchState, first_id: int) -> int:
    """Return the highest penalty with which a record with an id of at least `first_id` enters the heap."""
    limit: int = (state.best[0] - first_id - 1) >> state.id_bits
    return limit


@jit_inline
def _exclude_out_of_range(sums: Any, first_ids: Any, last_ids: Any, state: SearchState) -> Any:
    outside = simd.bitwise_or(simd.less(last_ids, state.start), simd.greater(first_ids, state.stop - 1))
    return simd.bitwise_or(simd.minimum(sums, MAX_BOUND), simd.resize(outside, 16))


@jit_inline
def _exclude_above_limit(sums: Any, ids: Any, state: SearchState) -> Any:
    """Exclude, in one vector operation, the lanes whose exact penalties cannot enter the heap."""
    high_bits = simd.shift_left(simd.load(state.penalties, 0, LANES), state.id_bits)
    keys = simd.bitwise_or(high_bits, simd.resize(ids, 64))
    return simd.bitwise_or(sums, simd.resize(simd.greater(keys, state.best[0]), 16))


@jit_inline
def _pop_min(sums: Any) -> tuple[int, int, Any]:
    """Return the minimum of `sums`, its first lane, and `sums` with that lane excluded."""
    min_sum = simd.reduce_min(sums)
    lane = simd.find_at_most(sums, min_sum)
    return min_sum, lane, simd.bitwise_or(sums, simd.equal(simd.arange(16, LANES), lane))


@jit_subroutine
def _bound_group(
    tiles: Tiles, group: int, corners: Any, query: Query, scale: PenaltyScale, state: SearchState, limit: int
) -> bool:
    """Write lower bounds for the 128 bounding boxes or centroids of `group` to `state.sums`. Return False if
    all exceed `max_bound`.
    """
    summaries, tile_count = tiles.summaries, len(tiles.codes)
    stride = summaries.strides[1]
    low, high = (3 * group + corners[0]) * stride, (3 * group + corners[1]) * stride
    if query.bins <= NIBBLE_BINS:
        passed, sums, _ = compute_lower_bounds(summaries, low, high, (query, scale, True, True), limit)
    else:
        passed, sums, _ = compute_lower_bounds(summaries, low, high, (query, scale, False, True), limit)
    if passed:
        first_ids = simd.load(tiles.id_ranges, 2 * group * LANES, LANES)
        last_ids = simd.load(tiles.id_ranges, (2 * group + 1) * LANES, LANES)
        sums = _exclude_out_of_range(sums, first_ids, last_ids, state)
        is_unused = simd.greater(simd.arange(16, LANES), min(tile_count - group * LANES, LANES) - 1)
        simd.store(state.sums, 0, simd.bitwise_or(sums, is_unused))
    return passed


@jit_inline
def _push_candidates(
    tiles: Tiles, tile: int, sums: Any, query: Query, scale: PenaltyScale, state: SearchState
) -> None:
    """Push the records of `tile` onto the heap in order of their bounds `sums`, until one cannot enter."""
    ids = simd.load(tiles.ids, tile * LANES, LANES)
    sums = _exclude_out_of_range(sums, ids, ids, state)
    unscaled = query.bins <= NIBBLE_BINS and scale.penalty_bits == 0
    rescored_count = 0
    while True:
        min_sum, lane, sums = _pop_min(sums)
        record_id: Any = np.int64(tiles.ids[tile, lane])
        key = min_sum << scale.penalty_bits << state.id_bits | record_id
        if min_sum == EXCLUDED or key >= state.best[0]:
            return
        # The bound is the exact penalty unless it was scaled or saturated.
        if not (unscaled and state.max_bytes[lane] < 255 and min_sum < MAX_BOUND):
            rescored_count += 1
            if rescored_count <= MAX_SINGLE_LANES:
                penalty = scoring.score_lane(tiles.codes, tile, lane, query)
            else:
                if rescored_count == MAX_SINGLE_LANES + 1:
                    scoring.score_tile(tiles.codes, tile * tiles.codes.strides[0], query, state.penalties)
                    sums = _exclude_above_limit(sums, ids, state)
                penalty = state.penalties[lane]
            key = penalty << state.id_bits | record_id
        if key < state.best[0]:
            heap.replace_largest(state.best, len(state.best), key)


@jit_subroutine
def _scan_tiles(
    tiles: Tiles, queue_length: int, query: Query, scale: PenaltyScale, state: SearchState
) -> None:
    """Scan the first `queue_length` tiles in `state.queue`."""
    codes, queue, stride = tiles.codes, state.queue, tiles.codes.strides[0]
    for index in range(queue_length):
        bound, tile = queue[index] >> 32, queue[index] & 0xFFFFFFFF
        first_id = tiles.id_ranges[tile // LANES, 0, tile % LANES]
        max_bound = min(_get_penalty_limit(state, first_id) >> scale.penalty_bits, EXCLUDED)
        if bound > max_bound:
            continue
        start, next_start = tile * stride, (queue[min(index + 1, queue_length - 1)] & 0xFFFFFFFF) * stride
        if query.bins <= NIBBLE_BINS:
            result = compute_lower_bounds(codes, start, next_start, (query, scale, True, False), max_bound)
        else:
            result = compute_lower_bounds(codes, start, next_start, (query, scale, False, False), max_bound)
        passed, sums, max_bytes = result
        if passed:
            simd.store(state.max_bytes, 0, max_bytes)
            _push_candidates(tiles, tile, sums, query, scale, state)


@jit_inline
def _choose_seeds(tiles: Tiles, query: Query, scale: PenaltyScale, state: SearchState) -> int:
    """Write the tiles with the nearest centroids to `state.seeds`, nearest first; return the count."""
    seeds, found_count = state.seeds, 0
    heap.clear_keys(seeds)
    for group in range((len(tiles.codes) + LANES - 1) // LANES):
        if _bound_group(tiles, group, (CENTRE, CENTRE), query, scale, state, min(seeds[0] >> 32, EXCLUDED)):
            sums = simd.load(state.sums, 0, LANES)
            while True:
                min_sum, lane, sums = _pop_min(sums)
                if min_sum >= min(seeds[0] >> 32, EXCLUDED):
                    break
                heap.replace_largest(seeds, len(seeds), min_sum << 32 | group * LANES + lane)
                found_count += 1
    heap.sort_keys(seeds)
    return min(found_count, len(seeds))


@jit_inline
def _update_scale(query: Query, scale: PenaltyScale, state: SearchState) -> PenaltyScale:
    if state.best[0] == heap.EMPTY_KEY:
        return scale
    new_scale = scoring.choose_scale(query, state.best[0] >> state.id_bits)
    if new_scale.penalty_bits != scale.penalty_bits or new_scale.gap_bits != scale.gap_bits:
        scoring.fill_tables(query, new_scale)
    return new_scale


@jit_inline
def _search_tiles(tiles: Tiles, query: Query, state: SearchState, is_seed: Any) -> None:
    heap.clear_keys(state.best)
    scale = scoring.choose_scale(query, get_max_score(query) // 32)  # initial estimate, until a limit exists
    scoring.fill_tables(query, scale)

    seed_count = _choose_seeds(tiles, query, scale, state)
    for index in range(seed_count):
        state.queue[index] = state.seeds[index] & 0xFFFFFFFF
        is_seed[state.queue[index]] = True
    _scan_tiles(tiles, seed_count, query, scale, state)

    for group in range((len(tiles.codes) + LANES - 1) // LANES):
        scale = _update_scale(query, scale, state)
        limit = min(_get_penalty_limit(state, 0) >> scale.penalty_bits, EXCLUDED)
        if limit < 0 or not _bound_group(tiles, group, (LOW, HIGH), query, scale, state, limit):
            continue
        queue_length, max_bound = INT64_ZERO, min(limit, MAX_BOUND)
        for lane in range(LANES):  # branch-free, since the condition is unpredictable
            tile = group * LANES + lane
            state.queue[queue_length] = np.int64(state.sums[lane]) << 32 | tile
            queue_length += (state.sums[lane] <= max_bound) & ~is_seed[tile]
        _scan_tiles(tiles, queue_length, query, scale, state)

    for index in range(seed_count):
        is_seed[state.seeds[index] & 0xFFFFFFFF] = False
    heap.sort_keys(state.best)


@jit_kernel
def search_top_k(
    codes: Any,
    ids: Any,
    summaries: Any,
    id_ranges: Any,
    cuts: Any,
    categorical: Any,
    bins: int,
    moments: Any,
    first_id: int,
    record_count: int,
    queries: Any,
    weights: Any,
    mask: Any,
    ranges: Any,
    scores: Any,
    matches: Any,
) -> None:
    """Write the top k of each of `queries` to its row of `scores` and `matches`. `ids` are relative to
    `first_id`.
    """
    tiles, k = Tiles(codes, ids, summaries, id_ranges), scores.shape[1]
    variable_info, capacity = (cuts, categorical, bins, moments), len(cuts) + TERM_BLOCK
    terms, tables = np.empty((capacity, 4), np.uint32), np.empty((capacity, 16), np.uint8)
    buffers = np.empty_like(terms), np.empty(RANK_COUNT, np.uint32), terms
    best, seeds = np.empty(k, np.int64), np.empty(MIN_SEED_TILES + k // 8 + len(cuts) // 32, np.int64)
    queue, penalties = np.empty(LANES + len(seeds), np.int64), np.empty(LANES, np.int64)
    sums, max_bytes = np.empty(LANES, np.uint16), np.empty(LANES, np.uint8)
    is_seed = np.zeros(len(summaries) * LANES, np.bool_)
    id_bits = 1
    while record_count >> id_bits:
        id_bits += 1

    for row in range(len(queries)):
        id_range = ranges[row % len(ranges)]
        start, stop = max(id_range[0] - first_id, 0), min(id_range[1] - first_id, record_count)
        length, weight = prepare_query(queries[row], weights, mask, variable_info, buffers)
        query = Query(terms, tables, length, weight, bins)
        if start < stop:
            state = SearchState(start, stop, id_bits, best, seeds, queue, sums, max_bytes, penalties)
            _search_tiles(tiles, query, state, is_seed)
        for rank in range(k):
            is_match = rank < stop - start
            scores[row, rank] = get_max_score(query) - (best[rank] >> id_bits) if is_match else NO_MATCH
            matches[row, rank] = first_id + (best[rank] & (1 << id_bits) - 1) if is_match else NO_MATCH


@jit_kernel
def compute_all_scores(
    codes: Any, ids: Any, variable_info: Any, start: int, queries: Any, weights: Any, mask: Any, scores: Any
) -> None:
    """Write to `scores` one row per query, with the score of every record from the id `start` on."""
    terms = np.empty((len(mask) + TERM_BLOCK, 4), np.uint32)
    buffers = np.empty_like(terms), np.empty(RANK_COUNT, np.uint32), terms
    tables, penalties = np.empty((0, 16), np.uint8), np.empty(LANES, np.int64)
    for row in range(len(queries)):
        length, weight = prepare_query(queries[row], weights, mask, variable_info, buffers)
        query = Query(terms, tables, length, weight, variable_info[2])
        for tile in range(len(codes)):
            scoring.score_tile(codes, tile * codes.strides[0], query, penalties)
            for lane in range(LANES):
                column = ids[tile, lane] - start
                if 0 <= column < scores.shape[1]:
                    scores[row, column] = get_max_score(query) - penalties[lane]
