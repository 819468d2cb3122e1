"""Benchmarks one history partitioned among 16 sites, by period and by sensor, against a single memory."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from msgspec.structs import replace

from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture, write_site
from roadword.harness.bench.timing import Timing
from roadword.node.advisor.history import Site, TimeGrid, Variable
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.aura import Memory
from roadword.node.aura.index.stripe_partitioning import partition_records
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.controller import Controller
from roadword.node.roadside.controller.controller import EXCLUSION_ZONE_S

SITE_COUNT, QUERY_COUNT, K = 16, 100, 10
PAUSE_S = 0.05  # between queries, to stay within the sites' default rate limit


def run(data: Path | None) -> Iterator[Timing]:
    """Yield query timings for both partitionings. `data` is the optional directory of public data."""
    with tempfile.TemporaryDirectory() as temporary:
        name, site = _load_history(data, Path(temporary, "whole"))
        reference = Memory().fit(site.values())
        for split in "period", "sensor":
            with ClusterFixture(Path(temporary, split)) as cluster:
                for index, directory in enumerate(_partition_site(site, split, cluster.directory)):
                    cluster.start_site(f"site {index}", directory)
                yield from asyncio.run(_measure_queries(f"{name} by {split}", cluster, site, reference))


def _load_history(data: Path | None, directory: Path) -> tuple[str, Site]:
    if files := list(data.glob("sensors/aarhus/traffic_*.parquet")) if data else []:
        import_files(files, directory, ImportOptions(timezone="UTC", site_timezone="Europe/Copenhagen"))
        return "Aarhus", Site(directory)
    values = np.random.default_rng(0).standard_normal((16_000, 448), np.float32).cumsum(axis=0)
    variables = [Variable(f"{index}:level", str(index)) for index in range(values.shape[1])]
    grid = TimeGrid(1_700_000_100, 300, len(values))
    return "simulated", Site(write_site(directory, grid, variables, values))


def _partition_site(site: Site, split: str, directory: Path) -> Iterator[Path]:
    values, variables, sensors = site.values(), site.variables, site.sensors
    partitions = partition_records(len(values if split == "period" else sensors), SITE_COUNT)
    for index, partition in enumerate(partitions):
        if split == "period":
            period = replace(
                site.grid,
                start_s=site.grid.get_time_s(partition.start),
                steps=partition.stop - partition.start,
            )
            yield write_site(directory / str(index), period, variables, values[partition])
        else:
            columns = [column for column, v in enumerate(variables) if v.sensor in sensors[partition]]
            site_variables = [variables[column] for column in columns]
            yield write_site(directory / str(index), site.grid, site_variables, values[:, columns])


async def _measure_queries(
    label: str, cluster: ClusterFixture, site: Site, reference: Memory
) -> list[Timing]:
    values, grid = site.values(), site.grid
    # From the last sixteenth, so that every site has earlier steps to search.
    first_step = len(values) - len(values) // SITE_COUNT + EXCLUSION_ZONE_S // grid.step_s
    candidates = first_step + np.flatnonzero(np.isfinite(values[first_step:]).any(axis=1))
    async with cluster.create_controller() as controller:
        await _wait_for_sites(controller)
    async with cluster.create_controller() as controller:
        first = await controller.match(at=grid.get_time_s(candidates[0]), deadline_s=60)
        latencies_ms, transferred_bytes, equal_count = [], [], 0
        for step in np.random.default_rng(0).choice(candidates, QUERY_COUNT, replace=False):
            await asyncio.sleep(PAUSE_S)
            started_s = time.perf_counter()
            result = await controller.match(at=grid.get_time_s(step), k=K)
            latencies_ms.append((time.perf_counter() - started_s) * 1e3)
            transferred_bytes.append(result["sent_bytes"] + result["received_bytes"])
            scores, steps = reference.search(values[step], K, stop=step - EXCLUSION_ZONE_S // grid.step_s + 1)
            matches = [(match["score"], grid.step_at(match["time_s"])) for match in result["matches"]]
            expected = list(zip(scores, steps, strict=True))
            equal_count += len(result["answered"]) == SITE_COUNT and matches == expected
    broker, p95_ms = "Mosquitto" if cluster.mosquitto else "amqtt", np.percentile(latencies_ms, 95)
    note = f"{equal_count} of {QUERY_COUNT} equal one memory's; 95th percentile {p95_ms:.0f} ms; {broker}"
    size_note = f"{values.nbytes / 1e6:.0f} MB stored, {reference.nbytes / 1e6:.0f} MB as bins"
    first_note = f"sets the bins; transfers {(first['sent_bytes'] + first['received_bytes']) / 1e3:.0f} kB"
    return [
        Timing(f"{label}, {SITE_COUNT} sites, median", median(latencies_ms), "ms", note=note),
        Timing(f"{label}, moved per query", median(transferred_bytes) / 1e3, "kB", note=size_note),
        Timing(f"{label}, first query", first["elapsed_ms"], "ms", note=first_note),
    ]


async def _wait_for_sites(controller: Controller) -> None:
    for _ in range(240):
        if len((await controller.sites(30))["sites"]) == SITE_COUNT:
            return
        await asyncio.sleep(0.5)
    raise RoadwordError(f"fewer than {SITE_COUNT} sites started within 120 s")
