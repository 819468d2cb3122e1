"""Stripes on a real Dask scheduler with worker processes."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.distributed.cluster_fixture import start_dask_cluster, write_site
from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.history import TimeGrid, Variable
from roadword.node.aura import ClusterMemory, Memory
from roadword.node.common import dask_client
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.global_binning import compute_global_binning
from roadword.node.roadside.controller.site_index import SiteIndex

RECORDS = np.random.default_rng(0).integers(0, 6, (3000, 7)).astype(np.float32)  # many ties
RECORDS[::11, 2] = np.nan
QUERIES = RECORDS[:20]
LOCAL_MEMORY = Memory(categorical=[3]).fit(RECORDS, 50)


@pytest.fixture(scope="module")
def client():
    with start_dask_cluster(2) as client:
        yield client


@pytest.fixture
def cluster_memory(client):
    with ClusterMemory(client, stripes=5, categorical=[3]) as memory:
        yield memory.fit(RECORDS, 50)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 4000},
        {"mask": np.arange(7) < 3, "weights": np.arange(7)},
        {"start": 700, "stop": 704},
        {"stop": np.arange(20) * 100},
        {"stop": 0},
    ],
)
def test_results_equal_local_memory(cluster_memory, options):
    np.testing.assert_array_equal(
        cluster_memory.search(QUERIES, **options), LOCAL_MEMORY.search(QUERIES, **options)
    )


def test_stripes_are_pinned_to_workers(cluster_memory, client):
    before = client.who_has()
    np.testing.assert_array_equal(cluster_memory.search(QUERIES[0]), LOCAL_MEMORY.search(QUERIES[0]))
    for actual, expected in zip(
        cluster_memory.subtotals(QUERIES), LOCAL_MEMORY.subtotals(QUERIES), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    assert len(cluster_memory.worker_addresses) == 5 and len(set(cluster_memory.worker_addresses)) == 2
    stripes = {
        key: workers for key, workers in client.who_has().items() if key.startswith("Memory") and workers
    }
    assert len(stripes) >= 5 and all(list(workers) == list(before[key]) for key, workers in stripes.items())


def test_invalid_query_raises(cluster_memory):
    with pytest.raises(RoadwordError, match="queries must be of shape"):
        cluster_memory.search([1, 2])


def test_site_index_on_cluster_matches_local(client, tmp_path):
    directory = write_site(tmp_path, TimeGrid(0, 300, 3000), [Variable(f"v{n}") for n in range(7)], RECORDS)
    local, remote = SiteIndex(directory, None), SiteIndex(directory, client.scheduler.address)
    spec, spans = (
        compute_global_binning({"": local.catalogue}).specs[""],
        [m.Span(0, 2000, True), m.Span(2000, 3000, False)],
    )
    request = m.SearchRequest(
        spec_digest=m.compute_digest(spec), spec=spec, bins=bytes([m.LOCAL] * 7), step=5, k=9, spans=spans
    )
    response = remote.handle_request(request)
    assert response == local.handle_request(request) and response.steps[0] == 5
    assert any(key.startswith("Memory") for key in client.who_has())
    remote.close()


def test_search_recovers_from_killed_worker(cluster_memory, client):
    worker = cluster_memory.worker_addresses[0]
    process_id = client.run(os.getpid)[worker]
    blocking_task = client.submit(time.sleep, 60, workers=[worker])  # blocks the search until the kill
    wait_until(lambda: blocking_task.key in client.processing()[worker])
    with ThreadPoolExecutor(1) as executor:
        search = executor.submit(cluster_memory.search, QUERIES)
        wait_until(lambda: len(client.processing()[worker]) == 2)
        os.kill(process_id, signal.SIGKILL)
        np.testing.assert_array_equal(search.result(120), LOCAL_MEMORY.search(QUERIES))
    assert worker not in cluster_memory.worker_addresses and len(cluster_memory.worker_addresses) == 5


def test_unreachable_scheduler_raises(monkeypatch):
    monkeypatch.setattr(dask_client, "CONNECT_TIMEOUT_S", 0.2)
    with pytest.raises(RoadwordError, match="no Dask scheduler at"):
        ClusterMemory(f"tcp://127.0.0.1:{find_free_port()}")


def test_invalid_address_closes_client():
    with pytest.raises(RoadwordError, match="unknown address scheme") as caught:
        ClusterMemory("nonsense://x")
    assert caught.traceback[-1].locals["client"].status == "closed"


def test_dask_is_imported_lazily():
    code = "import sys, roadword.node.aura; print('distributed' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
