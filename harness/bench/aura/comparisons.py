"""Search time and recall of `Memory` and of the FAISS baselines."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from roadword.harness.bench.aura.datasets import QUERY_COUNT, Dataset, Table
from roadword.harness.bench.aura.faiss_baseline import BLOCK_SIZES, build_fast_scan_indexes, build_flat_index
from roadword.harness.bench.timing import Timing
from roadword.node.aura import VECTOR_PATH, Memory

K = 10
ROUNDS = 5
FLAT_QUERIES = 64  # IndexFlatL2's time is independent of the query
MASK_COUNT = 8
RERANK_COUNTS = (20, 40, 80, 160, 320)
TUNING_RECALL = 0.99  # above the 0.98 target, since recall is then measured on other queries
BATCH_REPEATS = 8  # copies of the queries in the two-thread batch

type NamedTiming = tuple[str, Timing]


def run_comparisons(dataset: Dataset) -> Iterator[NamedTiming]:
    """Yield the name and timing of each comparison on `dataset`."""
    faiss.omp_set_num_threads(1)
    _, records, queries = dataset
    queries, tuning_queries = queries[:QUERY_COUNT], queries[QUERY_COUNT:]
    memory, flat = Memory(15).fit(records), build_flat_index(records)
    recall = _create_recall_function(records, queries)
    aura_note = f"recall {recall(memory.search(queries, K).ids):.3f}"
    size = f"{len(records):,} x {records.shape[1]}; {VECTOR_PATH} path"
    yield "size", Timing("", memory.nbytes / records.size, "bytes per variable", note=size)

    indexes = build_fast_scan_indexes(memory, records)
    recall_note = f"{aura_note}, FastScan's {recall(indexes[0].search(queries, K)[1]):.3f}"
    rows = list(queries[:, None])
    flat_job = partial(_search_rows, flat.search, rows[:FLAT_QUERIES])
    masks = _generate_masks(records.shape[1], 0.1), _generate_masks(records.shape[1], 0.25)

    single_s, flat_s, *other_s = _time_interleaved_s(
        partial(_search_rows, memory.search, rows),
        flat_job,
        *(partial(_search_masked_rows, memory, rows, mask_set) for mask_set in masks),
        *(partial(_search_rows, index.search, rows) for index in indexes),
    )
    yield "single", _compare_fast_scan(single_s, other_s[2:], recall_note)
    batch_jobs = [partial(index.search, queries, K) for index in [memory, *indexes]]
    batch_s, *peer_s = _time_interleaved_s(*batch_jobs)
    yield "batch", _compare_fast_scan(batch_s, peer_s, recall_note)
    frequency_recall = recall(Memory(15, binning="frequency").fit(records).search(queries, K).ids)
    note = f"{aura_note}; {frequency_recall:.3f} with equal frequency"
    yield "single, flat", _compare_flat(single_s, flat_s, note)
    for label, mask_set, masked_s in zip(("10%", "25%"), masks, other_s, strict=False):
        note = f"recall {_compute_masked_recall(memory, records, queries, mask_set):.3f} on those variables"
        yield f"{label} mask", _compare_fast_scan(masked_s, other_s[2:], note)

    rerank_memory, method, rerank_count = _choose_reranking(records, tuning_queries)
    search = partial(rerank_memory.search, rerank=rerank_count)
    note = f"recall {recall(search(queries, K).ids):.3f}; equal {method}, top {rerank_count} re-ranked"
    rerank_s, flat_s = _time_interleaved_s(partial(_search_rows, search, rows), flat_job)
    yield "32 bins, flat", _compare_flat(rerank_s, flat_s, note)
    yield "two threads", _compare_threads(memory, np.tile(queries, (BATCH_REPEATS, 1)), aura_note)


def compute_geometric_means(results: list[NamedTiming]) -> Iterator[Timing]:
    """Yield the geometric mean over datasets of each comparison in `results`."""
    pairs_by_name = defaultdict(list)
    for name, timing in results:
        if timing.peer and timing.peer_value:
            pairs_by_name[name, timing.peer].append((timing.value, timing.peer_value))
    for (name, peer), pairs in pairs_by_name.items():
        aura_mean, peer_mean = (geometric_mean(values) for values in zip(*pairs, strict=True))
        note = f"lowest ratio {min(peer_value / value for value, peer_value in pairs):.2f}x"
        yield Timing(f"geometric mean: {name}", aura_mean, "us", peer, peer_mean, note)


def _search_rows(search: Callable[..., object], rows: list[Table]) -> None:
    for row in rows:
        search(row, K)


def _search_masked_rows(memory: Memory, rows: list[Table], masks: list[NDArray[np.bool_]]) -> None:
    for index, row in enumerate(rows):
        memory.search(row, K, masks[index % MASK_COUNT])


def _generate_masks(variable_count: int, fraction: float) -> list[NDArray[np.bool_]]:
    rng = np.random.default_rng(0)
    return [rng.permutation(variable_count) < round(fraction * variable_count) for _ in range(MASK_COUNT)]


def _time_interleaved_s(
    *jobs: Callable[[], object], clock: Callable[[], float] = time.thread_time
) -> list[float]:
    """Return each job's minimum time in seconds. Interleaving spreads background load over all `jobs`."""
    best_s = [math.inf] * len(jobs)
    for _ in range(ROUNDS):
        for index, job in enumerate(jobs):
            started_s = clock()
            job()
            best_s[index] = min(best_s[index], clock() - started_s)
    return best_s


def _compare_fast_scan(aura_s: float, by_block_s: list[float], note: str) -> Timing:
    peer_s, block = min(zip(by_block_s, BLOCK_SIZES, strict=True))
    note = f"{note}; blocks of {block}"
    return Timing("", aura_s / QUERY_COUNT * 1e6, "us", "FastScan", peer_s / QUERY_COUNT * 1e6, note)


def _compare_flat(aura_s: float, flat_s: float, note: str) -> Timing:
    return Timing("", aura_s / QUERY_COUNT * 1e6, "us", "IndexFlatL2", flat_s / FLAT_QUERIES * 1e6, note)


def _compare_threads(memory: Memory, queries: Table, note: str) -> Timing:
    def search(threads: int) -> None:
        memory.threads = threads
        memory.search(queries, K)

    two_s, one_s = _time_interleaved_s(partial(search, 2), partial(search, 1), clock=time.perf_counter)
    return Timing("", two_s / len(queries) * 1e6, "us", "one thread", one_s / len(queries) * 1e6, note)


def _create_recall_function(records: Table, queries: Table) -> Callable[[NDArray[Any]], float]:
    """Return a function that computes recall@K of result ids; a tie with the Kth neighbour counts."""

    def compute_distances(ids: NDArray[Any]) -> NDArray[Any]:
        squares: NDArray[Any] = ((records[ids].astype(np.float64) - queries[:, None]) ** 2).sum(axis=2)
        return squares

    # FAISS's batch distances are inexact, so fetch 4 x K neighbours and recompute in float64.
    kth_distance = np.sort(compute_distances(faiss.knn(queries, records, 4 * K)[1]))[:, K - 1 : K]
    return lambda ids: float((compute_distances(ids) <= kth_distance * (1 + 1e-5)).mean())


def _compute_masked_recall(
    memory: Memory, records: Table, queries: Table, masks: list[NDArray[np.bool_]]
) -> float:
    recalls = []
    for index, mask in enumerate(masks):
        mask_queries = queries[index::MASK_COUNT]
        recall = _create_recall_function(records.compress(mask, axis=1), mask_queries.compress(mask, axis=1))
        recalls.append(recall(memory.search(mask_queries, K, mask).ids))
    return float(np.mean(recalls))


def _choose_reranking(records: Table, queries: Table) -> tuple[Memory, str, int]:
    """Return the memory, binning method and smallest re-rank count that reach TUNING_RECALL, or else those
    with the highest recall.
    """
    recall, trials = _create_recall_function(records, queries), []
    methods = "width", "frequency"
    memories = {method: Memory(32, binning=method, keep_raw=True).fit(records) for method in methods}
    for rerank_count in RERANK_COUNTS:
        for method, memory in memories.items():
            trials.append((recall(memory.search(queries, K, rerank=rerank_count).ids), method, rerank_count))
        if max(trials)[0] >= TUNING_RECALL:
            break
    _, method, rerank_count = max(trials)
    return memories[method], method, rerank_count
