"""Polling for benchmarks and tests that drive other processes."""

import time
from collections.abc import Callable

from roadword.node.common.errors import RoadwordError


def wait_until[T](condition: Callable[[], T | None], timeout_s: float = 60, period_s: float = 0.02) -> T:
    """Call `condition` every `period_s` seconds, and return its first true result within `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise RoadwordError(f"the condition was still false after timeout_s={timeout_s:g}")
        time.sleep(period_s)
    return result
