"""Executors that evaluate settings on local threads or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.model_cache import map_on_threads
from roadword.node.advisor.tuning.objective import DataSlice, Evaluator
from roadword.node.aura.cluster_memory import POLL_INTERVAL_S, WORKER_TIMEOUT_S
from roadword.node.common.dask_client import connect_scheduler
from roadword.node.common.errors import RoadwordError

type Job = tuple[ForecastSettings, int]  # settings and a variable index in the data slice
type Executor = Callable[[list[Job]], NDArray[np.float64]]  # returns losses, jobs x blocks
type ExecutorFactory = Callable[[DataSlice], Executor]


@contextmanager
def open_executors(threads: int | None, scheduler: str | None) -> Iterator[ExecutorFactory]:
    """Yield a factory of executors on the Dask `scheduler`, or on `threads` local threads if it is None."""
    if scheduler is None:
        yield partial(create_local_executor, threads=threads)
        return
    with connect_scheduler(scheduler) as client:
        yield partial(_create_dask_executor, client)


def create_local_executor(data_slice: DataSlice, threads: int | None) -> Executor:
    """Return an executor that evaluates jobs on `data_slice` with `threads` local threads."""
    evaluator = Evaluator(data_slice)
    return lambda jobs: np.array([*map_on_threads(lambda job: evaluator.compute_losses(*job), jobs, threads)])


def _create_dask_executor(client: Any, data_slice: DataSlice) -> Executor:
    # Submit a task instead of scattering, so that the scheduler can recompute it if its worker dies.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the large-graph warning
        evaluator = client.submit(Evaluator, data_slice, pure=False)

    def execute_jobs(jobs: list[Job]) -> NDArray[np.float64]:
        try:
            futures = [client.submit(Evaluator.compute_losses, evaluator, *job, pure=False) for job in jobs]
            return np.array([_wait_for_result(client, future) for future in futures])
        except Exception as error:  # workers can raise any type, such as ImportError
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise RoadwordError(f"the Dask cluster failed ({cause}); run again to resume") from error

    return execute_jobs


def _wait_for_result(client: Any, future: Any) -> Any:
    while True:
        with suppress(TimeoutError):
            return future.result(POLL_INTERVAL_S)
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)  # without workers the task never completes
