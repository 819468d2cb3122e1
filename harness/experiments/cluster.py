"""Runs jobs that use one map on a Dask cluster."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask.config
import distributed

from roadword.harness.experiments.cache_keys import compute_source_sha256
from roadword.harness.experiments.process_pool import JobFunction, ProgressCallback
from roadword.harness.routing.router_factory import create_shared_router
from roadword.node.common.dask_client import connect_scheduler
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap

log = logging.getLogger(__name__)

_job_lock = threading.Lock()  # libsumo allows one simulation per process, and jobs hold the GIL
_dask: Any = distributed  # its type annotations are incomplete


def run_on_cluster[J, R](
    function: JobFunction[J, R],
    roads: RoadMap,
    jobs: Sequence[J],
    address: str,
    progress: ProgressCallback,
    on_result: Callable[[int, R], object],
) -> list[R]:
    """Run `jobs` as `run_jobs` does, on the scheduler at `address`. Any exit cancels the pending jobs."""
    results: dict[int, R] = {}
    with _suppress_dask_logging(), connect_scheduler(address) as client:
        try:
            if not client.nthreads():
                log.warning("the Dask scheduler at %s has no workers yet; waiting for one", address)
            # Unlike scattered data, a task's result is recomputed if its worker is lost.
            roads_future = client.submit(_return_map, roads, pure=False)
            futures = {
                client.submit(_run_job, function, roads_future, job, compute_source_sha256(), pure=False): i
                for i, job in enumerate(jobs)
            }
            for future in _dask.as_completed(futures, loop=client.loop):
                index = futures.pop(future)
                results[index] = future.result()
                on_result(index, results[index])
                progress(len(results) / len(jobs))
        except _dask.KilledWorker as error:
            raise RoadwordError(f"a run killed every worker of {address} it ran on; check memory") from error
        except (_dask.CancelledError, ConnectionError) as error:
            raise RoadwordError(f"lost the connection to the Dask scheduler at {address}") from error
    return [results[index] for index in range(len(jobs))]


@contextmanager
def _suppress_dask_logging() -> Iterator[None]:
    """Suppress Dask's large-graph warning for the map, and its tracebacks for a lost scheduler."""
    logger = logging.getLogger("distributed.client")
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            yield
    finally:
        logger.setLevel(previous_level)


def _return_map(roads: RoadMap) -> RoadMap:
    return roads


def _run_job[J, R](function: JobFunction[J, R], roads: RoadMap, job: J, expected_sha256: str) -> R:
    if expected_sha256 != compute_source_sha256():
        raise RoadwordError("a Dask worker has another version of Roadword; install the same one everywhere")
    with _job_lock:
        return function(create_shared_router(roads), job, float)
