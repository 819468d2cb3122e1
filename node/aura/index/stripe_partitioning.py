"""Builds and searches a grid of stripes, partitioned by record (columns) and by variable (rows)."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.index.clustering import cluster_records
from roadword.node.aura.index.stripe import Stripe
from roadword.node.aura.kernels import tiles
from roadword.node.aura.kernels.query import NO_MATCH
from roadword.node.aura.kernels.tiles import LANES
from roadword.node.aura.merging import merge_subtotals, merge_top_k
from roadword.node.aura.search_parameters import SearchDefaults, SearchRequest

type StripeGrid = list[list[Stripe]]  # column stripes, oldest first, each a list of its row stripes
type SearchResult = tuple[NDArray[Any], NDArray[np.int64]]  # scores and ids
type CodeSource = Callable[[range], NDArray[np.uint8]]  # record ids -> bin indices
type Reranker = Callable[[SearchRequest, NDArray[np.int64]], SearchResult]

MAX_CHUNK_BYTES = 1 << 26  # bin indices clustered together; bounds the peak memory of a build
MAX_CHUNK_RECORDS = 1 << 21
MAX_THREAD_SUBTOTALS = 1 << 21  # per thread and batch
MIN_BATCH_SIZE = 8  # queries
MIN_PARALLEL_WORK = 1 << 25  # queries x records x variables; smaller searches finish before a thread starts


class Layout(NamedTuple):
    stripes: int
    row_stripes: int


def build_grid(
    get_codes: CodeSource, binning: Binning, defaults: SearchDefaults, layout: Layout
) -> StripeGrid:
    """Return clustered stripes in `layout` for the records `defaults.live_ids`, read through `get_codes`."""
    chunk_size = LANES * max(1, min(MAX_CHUNK_BYTES // binning.variable_count, MAX_CHUNK_RECORDS) // LANES)
    bands = partition_records(binning.variable_count, layout.row_stripes)
    binnings = [binning.select(band) if len(bands) > 1 else binning for band in bands]
    grid = []
    for partition in partition_records(len(defaults.live_ids), layout.stripes):
        ids = defaults.live_ids[partition]
        column = []
        for band, band_binning in zip(bands, binnings, strict=True):
            buffer = tiles.allocate_tiles(len(ids), band_binning.variable_count, binning.bins)
            column.append(Stripe(band_binning, band, ids.start, len(ids), buffer, defaults))
        for offset in range(0, len(ids), chunk_size):
            codes = get_codes(ids[offset : offset + chunk_size])
            # Row stripes score every record, so they gain nothing from clusters.
            order = cluster_records(codes) if len(bands) == 1 else np.arange(len(codes))
            for stripe in column:
                band_codes = np.ascontiguousarray(codes[:, stripe.variable_slice])
                local_ids = offset + np.arange(len(codes))
                tiles.write_tiles(stripe.buffer, offset // LANES, band_codes, order, local_ids, binning.bins)
        grid.append(column)
    return grid


def decode_grid(grid: StripeGrid, ids: range) -> NDArray[np.uint8]:
    """Return the bin indices (records x variables) of the records `ids` in `grid`."""
    codes = np.empty((len(ids), grid[0][-1].variable_slice.stop), np.uint8)
    for column in grid:
        for stripe in column:
            stripe.decode_into(codes, ids.start)
    return codes


def search_grid(
    grid: StripeGrid, request: SearchRequest, width: int, threads: int, rerank: Reranker | None
) -> SearchResult:
    """Return the top `width` matches per query of `request`, passed through `rerank` if set. `threads` run in
    parallel over batches of queries or, for a single batch, over stripes.
    """
    query_count, variable_count = request.queries.shape
    record_count = len(grid[0][0].defaults.live_ids)
    if query_count * record_count * variable_count < MIN_PARALLEL_WORK:
        threads = 1
    row_count = len(grid[0])
    max_batch_size = MAX_THREAD_SUBTOTALS // (row_count * record_count + 1) + 1
    batches = _schedule_batches(query_count, threads, max_batch_size if row_count > 1 else query_count)

    def search_batch(rows: slice) -> SearchResult:
        batch = request.select_queries(rows)
        scores, ids = _search_stripes(grid, batch, width, threads if len(batches) == 1 else 1)
        if ids.shape[1] < width:  # other queries have longer ranges
            padding = (0, 0), (0, 0), (0, width - ids.shape[1])
            scores, ids = np.pad([scores, ids], padding, constant_values=NO_MATCH)
        return rerank(batch, ids) if rerank else (scores, ids)

    scores, ids = zip(*map_threaded(search_batch, batches, threads), strict=True)
    return np.concatenate(scores), np.concatenate(ids)


def _schedule_batches(query_count: int, threads: int, max_batch_size: int) -> list[slice]:
    """Guided self-scheduling: batch sizes decrease, so that all threads finish together."""
    ends = [0]
    while len(ends) == 1 or ends[-1] < query_count:
        size = query_count if threads == 1 else max((query_count - ends[-1]) // (2 * threads), MIN_BATCH_SIZE)
        ends.append(ends[-1] + min(size, max_batch_size))
    return [slice(*pair) for pair in pairwise(ends)]


def _search_stripes(grid: StripeGrid, request: SearchRequest, k: int, threads: int) -> SearchResult:
    row_count = len(grid[0])
    if not k:
        return np.empty((len(request.queries), 0), np.int64), np.empty((len(request.queries), 0), np.int64)
    if row_count == 1:
        results = map_threaded(lambda column: column[0].find_top_k(request, k), grid, threads)
    else:
        stripes = [stripe for column in grid for stripe in column]
        subtotals = map_threaded(lambda stripe: stripe.compute_subtotals(request), stripes, threads)
        start, stop = request.ranges.T if len(request.ranges) > 1 else request.ranges[0]
        results = [
            merge_subtotals(subtotals[offset : offset + row_count], k, start=start, stop=stop)
            for offset in range(0, len(subtotals), row_count)
        ]
    return results[0] if len(results) == 1 else merge_top_k(results, k)


def map_threaded[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Return `function` applied to each of `items`, in order, using up to `threads` threads."""
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    pending = deque(enumerate(items))

    def drain_queue() -> None:
        while True:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            results[index] = function(item)

    pool = _get_thread_pool(threads - 1, os.getpid())
    futures = [pool.submit(drain_queue) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain_queue()  # the caller also works, so it never blocks behind another search
    finally:
        pending.clear()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(items))]


@cache
def _get_thread_pool(threads: int, process_id: int) -> ThreadPoolExecutor:
    """Return a cached pool per `process_id`, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "aura")


def partition_records(count: int, part_count: int) -> list[slice]:
    """Split range(`count`) into at most `part_count` slices of nearly equal length."""
    part_count = max(1, min(part_count, count))
    return [slice(*ends) for ends in pairwise(count * part // part_count for part in range(part_count + 1))]
