"""Benchmarks two Dask workers against one and two threads, by number of records."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from roadword.harness.bench.distributed.cluster_fixture import start_dask_cluster
from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.aura import ClusterMemory, Memory

WORKER_COUNT, VARIABLE_COUNT = 2, 64
RECORD_COUNTS = (10_000, 100_000, 1_000_000, 4_000_000)
BATCH_SIZES = (1, 256)


def run() -> Iterator[Timing]:
    """Yield timings on uniform noise, the worst case for pruning, which gives the workers the most work."""
    random = np.random.default_rng(0)
    records = random.integers(0, 256, (max(RECORD_COUNTS), VARIABLE_COUNT), np.uint8)
    ratios: dict[int, list[float]] = {batch_size: [] for batch_size in BATCH_SIZES}
    with start_dask_cluster(WORKER_COUNT) as client:
        for count in RECORD_COUNTS:
            local, remote = Memory().fit(records[:count]), ClusterMemory(client).fit(records[:count])
            for batch_size in BATCH_SIZES:
                queries = random.integers(0, 256, (batch_size, VARIABLE_COUNT))
                is_equal = np.array_equal(remote.search(queries), local.search(queries))
                verdict = "equal" if is_equal else "DIFFER"
                dask_ms, threads_ms = measure_best_s(partial(remote.search, queries)) * 1e3, []
                for local.threads in WORKER_COUNT, 1:
                    threads_ms.append(measure_best_s(partial(local.search, queries)) * 1e3)
                note = f"{WORKER_COUNT} threads: {threads_ms[0]:.4g} ms; answers {verdict}"
                label = f"Dask, {count:,} x {VARIABLE_COUNT}, batch of {batch_size}"
                yield Timing(label, dask_ms, "ms", "one thread", threads_ms[1], note)
                ratios[batch_size].append(dask_ms / threads_ms[1])
            remote.close()
    for batch_size in BATCH_SIZES:
        yield find_break_even(batch_size, ratios[batch_size])


def find_break_even(batch_size: int, ratios: list[float]) -> Timing:
    """Return the smallest of RECORD_COUNTS from which `ratios` (Dask to one thread) stay below 1."""
    index = max((i + 1 for i, ratio in enumerate(ratios) if ratio >= 1), default=0)
    verdict, count = (
        ("pays from", RECORD_COUNTS[index])
        if index < len(RECORD_COUNTS)
        else ("does not pay at", RECORD_COUNTS[-1])
    )
    note = f"of {VARIABLE_COUNT} variables, with {WORKER_COUNT} workers against one thread"
    return Timing(f"Dask, batch of {batch_size}, {verdict}", count / 1e6, "million records", note=note)
