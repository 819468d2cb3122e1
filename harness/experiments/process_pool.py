"""Runs jobs that use one map in a local process pool."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

from roadword.harness.routing.router_factory import create_shared_router
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router

type ProgressCallback = Callable[[float], object]  # receives the completed fraction, from 0 to 1
type JobFunction[J, R] = Callable[[Router, J, ProgressCallback], R]


@dataclass
class _WorkerState:
    router: Router
    fractions: Any  # shared array: the completed fraction of each job
    cancelled: Any  # shared flag


_worker: _WorkerState


def run_jobs[J, R](
    function: JobFunction[J, R],
    roads: RoadMap,
    jobs: Sequence[J],
    max_workers: int | None,
    progress: ProgressCallback,
    on_result: Callable[[int, R], object] = lambda index, result: None,
) -> list[R]:
    """Call `function` for each of `jobs` in up to `max_workers` processes (None: one per usable core).

    Return the results in job order; `on_result` receives each index and result on completion. After an
    error or SIGINT, all workers have exited before the exception propagates.
    """
    worker_count = min(max_workers or os.process_cpu_count() or 1, len(jobs))
    if worker_count <= 1:
        router = create_shared_router(roads)
        results: list[R] = []
        for index, job in enumerate(jobs):
            result = function(router, job, lambda fraction: progress((len(results) + fraction) / len(jobs)))
            results.append(result)
            on_result(index, result)
        return results
    context = multiprocessing.get_context("spawn")
    fractions, cancelled = context.RawArray("d", len(jobs)), context.RawValue("b")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (roads, fractions, cancelled))
    try:
        # Workers inherit the signal mask, so SIGINT cannot interrupt their imports.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            futures = {pool.submit(_run_job, function, index, job): index for index, job in enumerate(jobs)}
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        pending = set(futures)
        while pending:
            completed, pending = wait(pending, 0.2, FIRST_EXCEPTION)
            for future in sorted(completed, key=lambda future: bool(future.exception())):
                on_result(futures[future], future.result())
            progress(sum(fractions) / len(jobs))
        return [future.result() for future in futures]
    except BrokenProcessPool as error:
        raise RoadwordError("a worker process died; if it ran out of memory, lower --jobs") from error
    finally:
        cancelled.value = True
        pool.shutdown(cancel_futures=True)


def _initialize_worker(roads: RoadMap, fractions: Any, cancelled: Any) -> None:
    global _worker
    _worker = _WorkerState(create_shared_router(roads), fractions, cancelled)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job[J, R](function: JobFunction[J, R], index: int, job: J) -> R:
    def report_progress(fraction: float) -> None:
        if _worker.cancelled.value:
            raise CancelledError
        _worker.fractions[index] = fraction

    report_progress(0)
    result = function(_worker.router, job, report_progress)
    report_progress(1)
    return result
