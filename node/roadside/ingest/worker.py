"""A thread that runs blocking jobs in order."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class Worker:
    """Unlike an executor's thread, one that waits for a lock does not keep the process from exiting."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    async def run_job[T](self, job: Callable[[], T]) -> T:
        """The job runs to completion even if the caller is cancelled."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._process_jobs, daemon=True)
            self._thread.start()
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        """The thread exits after the queued jobs."""
        self._jobs.put(None)

    def _process_jobs(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
