"""Column stripes on Dask workers, for a memory too large for one machine."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.aura.binning import Binning
from roadword.node.aura.index.stripe_partitioning import partition_records
from roadword.node.aura.memory import Memory
from roadword.node.aura.merging import Matches, Subtotals, merge_top_k
from roadword.node.aura.validation import InputError, validate_integer, validate_table
from roadword.node.common.dask_client import connect_scheduler
from roadword.node.common.errors import RoadwordError

MAX_STRIPE_VALUES = 1 << 27  # per stripe, by default; the client builds one stripe at a time
WORKER_TIMEOUT_S = 30.0  # timeout for the first worker to connect
POLL_INTERVAL_S = 1.0  # between liveness checks of a worker with a pending task
MAX_ATTEMPTS = 5  # bounded, since the search itself may be killing the workers


class RecordSource(Protocol):
    """A sliceable records x variables table, such as an array or a memory-mapped file."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


class ClusterMemory:
    """Returns the same results as `Memory`. Each stripe is pinned to one worker.

    scheduler:  an address, or a `distributed.Client`.
    stripes:    the stripe count; default at least one per worker.

    It retains the fitted `records`, which must not change, to rebuild the stripes of a failed worker.
    """

    def __init__(
        self,
        scheduler: Any,
        bins: int = 15,
        stripes: int | None = None,
        *,
        binning: str | Binning = "width",
        categorical: ArrayLike = (),
        weights: ArrayLike | None = None,
    ) -> None:
        self._stripe_count = None if stripes is None else validate_integer("stripes", stripes, 1)
        self._bins, self._binning, self._categorical, self._weights = bins, binning, categorical, weights
        self._owns_client = isinstance(scheduler, str)
        self._client = connect_scheduler(scheduler) if self._owns_client else scheduler
        self._assignments: dict[int, tuple[str, Any]] = {}  # stripe index -> (worker address, future)
        self._partitions: list[slice] = []
        self._lock = threading.Lock()
        self.ids = range(0)

    def fit(self, records: RecordSource, first_id: int = 0) -> Self:
        """Partition `records`, with ids from `first_id`, into stripes and send them to the workers."""
        first_id = validate_integer("first_id", first_id, 0, 1 << 62)
        if isinstance(self._binning, Binning):
            self.binning = self._binning
        else:
            records = validate_table("records", records[:])
            self.binning = Binning.fit(records, self._bins, self._binning, self._categorical)
        worker_count = len(self._wait_for_workers())
        value_count = len(records) * self.binning.variable_count
        default_count = worker_count * (value_count // (MAX_STRIPE_VALUES * worker_count) + 1)
        self._partitions = partition_records(len(records), self._stripe_count or default_count)
        self._records, self._assignments = records, {}
        self.ids = range(first_id, first_id + len(records))
        self._run_on_workers(len)  # assigns the stripes
        return self

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        mask: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        start: ArrayLike | None = None,
        stop: ArrayLike | None = None,
    ) -> Matches:
        """Return the top `k` records for `queries`; the parameters are those of `Memory.search`."""
        search = partial(
            _search_all, queries=queries, k=k, mask=mask, weights=weights, start=start, stop=stop
        )
        return merge_top_k(self._run_on_workers(search), k)

    def subtotals(
        self, queries: ArrayLike, mask: ArrayLike | None = None, *, weights: ArrayLike | None = None
    ) -> Subtotals:
        """Return every record's score for `queries`; see `Memory.subtotals`."""
        compute = partial(_compute_subtotals, queries=queries, mask=mask, weights=weights)
        results = self._run_on_workers(compute)
        blocks = sorted((block for result in results for block in result), key=lambda block: block[0])
        scores = np.concatenate([scores for _, scores in blocks], axis=-1)
        return Subtotals(scores, np.arange(self.ids.start, self.ids.stop))

    @property
    def worker_addresses(self) -> list[str]:
        """The address of each stripe's worker."""
        return [worker for _, (worker, _) in sorted(self._assignments.items())]

    def close(self) -> None:
        """Release the stripes, and close the client if this object created it."""
        self._assignments, self._partitions = {}, []
        if self._owns_client:
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.ids)

    def _run_on_workers(self, task_function: Callable[[list[Memory]], Any]) -> list[Any]:
        """Run `task_function` once per worker on all its stripes; task overhead exceeds most searches."""
        from distributed import KilledWorker

        if not self._partitions:
            raise InputError("the memory is not fitted; call fit first")
        for attempt in range(MAX_ATTEMPTS):
            with suppress(CancelledError, KilledWorker, OSError):
                tasks = {
                    worker: self._client.submit(task_function, stripes, workers=[worker], pure=False)
                    for worker, stripes in self._assign_stripes(recheck=attempt > 0).items()
                }
                return [self._wait_for_result(worker, task) for worker, task in tasks.items()]
            time.sleep(0.1 * 2**attempt)  # exponential backoff, until the scheduler detects the loss
        raise RoadwordError(f"Dask workers were lost {MAX_ATTEMPTS} times in one search; see their logs")

    def _wait_for_result(self, worker: str, task: Any) -> Any:
        while True:
            with suppress(TimeoutError):
                return task.result(POLL_INTERVAL_S)
            if worker not in self._wait_for_workers():  # the task is pinned to it, so would never finish
                raise CancelledError

    def _assign_stripes(self, recheck: bool) -> dict[str, list[Any]]:
        """Rebuild any lost stripes, and return the stripe futures by worker address."""
        with self._lock:
            finished = {i: entry for i, entry in self._assignments.items() if entry[1].status == "finished"}
            if recheck or len(finished) < len(self._partitions):
                workers = self._wait_for_workers()
                self._assignments = {i: entry for i, entry in finished.items() if entry[0] in workers}
                for index in sorted(set(range(len(self._partitions))) - self._assignments.keys()):
                    worker = min(workers, key=self.worker_addresses.count)
                    stripe = self._build_stripe(self._partitions[index])
                    options = {"workers": [worker], "hash": False, "timeout": POLL_INTERVAL_S}
                    [future] = self._client.scatter([stripe], **options)
                    self._assignments[index] = worker, future
            stripes = defaultdict(list)
            for worker, future in self._assignments.values():
                stripes[worker].append(future)
            return stripes

    def _build_stripe(self, partition: slice) -> Memory:
        stripe = Memory(binning=self.binning, weights=self._weights)
        return stripe.fit(self._records[partition], self.ids.start + partition.start)

    def _wait_for_workers(self) -> list[str]:
        deadline_s = time.monotonic() + WORKER_TIMEOUT_S
        while self._client.status == "running" and time.monotonic() < deadline_s:
            if workers := sorted(self._client.nthreads()):
                return workers
            time.sleep(0.1)
        is_running = self._client.status == "running"
        raise RoadwordError(f"the Dask scheduler {'has no workers' if is_running else 'is disconnected'}")


def _search_all(stripes: list[Memory], k: int, **query: Any) -> Matches:
    return merge_top_k([stripe.search(k=k, **query) for stripe in stripes], k)


def _compute_subtotals(stripes: list[Memory], **query: Any) -> list[tuple[int, NDArray[np.int64]]]:
    return [(stripe.ids.start, stripe.subtotals(**query).scores) for stripe in stripes]
