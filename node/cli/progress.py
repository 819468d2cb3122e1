"""Progress reporting for long-running commands."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_INTERVAL_S = 30


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar named `label`, and yield a callback that takes the completed fraction.

    If stderr is not a terminal, log a line every `LOG_INTERVAL_S` instead. SIGTERM raises KeyboardInterrupt.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not sys.stderr.isatty():
        yield _create_progress_logger(label)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=None)
        yield lambda fraction: bar.update(task, completed=fraction, total=1)


def _create_progress_logger(label: str) -> Callable[[float], None]:
    last_log_s = time.monotonic()

    def log_progress(fraction: float) -> None:
        nonlocal last_log_s
        if time.monotonic() >= last_log_s + LOG_INTERVAL_S:
            last_log_s = time.monotonic()
            print(f"{label}: {fraction:.0%}", file=sys.stderr, flush=True)

    return log_progress
