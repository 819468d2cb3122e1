"""The result type and the timer of the benchmarks."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Timing(NamedTuple):
    """A measured cost (lower is better), optionally with that of a `peer` library for the same task."""

    what: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None
    note: str = ""


def measure_best_s(function: Callable[[], object], repeats: int = 3) -> float:
    """Call `function` `repeats` times, and return the minimum wall time in seconds."""
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)
