"""Memory use and speed with ten million records."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from roadword.harness.bench.aura.datasets import generate_dataset
from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.aura import Memory

RECORD_COUNT = 10_000_000


def measure_scale() -> Iterator[Timing]:
    """Yield the peak memory, fit time and search time for RECORD_COUNT records, from a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        yield from executor.submit(_measure_in_process).result()


def _measure_in_process() -> list[Timing]:
    _, records, queries = generate_dataset(RECORD_COUNT)
    started_s = time.perf_counter()
    memory = Memory().fit(records)
    fit_s = time.perf_counter() - started_s
    search_s = measure_best_s(lambda: memory.search(queries))
    # getrusage would report the parent process's peak.
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    label = "ten million simulated x 32"
    input_gb, stored_gb = records.nbytes / 1e9, memory.nbytes / 1e9
    note = f"the whole process, with {input_gb:.2f} GB of input; {stored_gb:.2f} GB stored"
    return [
        Timing(f"{label}: peak memory", peak_kb * 1024 / 1e9, "GB", note=note),
        Timing(f"{label}: fit", fit_s, "s"),
        Timing(f"{label}: batch", search_s / len(queries) * 1e6, "us"),
    ]
