"""Benchmarks a driver's requests to a running vehicle: a new route, a search, and street labels."""

import json
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import quote

from roadword.harness.bench.commands.inputs import LARGE, prepare_map
from roadword.harness.bench.daemon.daemon_fixture import DaemonFixture, send_request
from roadword.harness.bench.polling import wait_until
from roadword.harness.bench.timing import Timing
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sources import open_map
from roadword.node.roads.streets import get_streets

REQUEST_COUNT = 40
VIEW_DEG = 0.02


def run(data: Path | None) -> Iterator[Timing]:
    """Yield timings on Porto's map if the directory `data` has it, else on a grid."""
    with tempfile.TemporaryDirectory() as directory:
        roads = open_map(source := prepare_map(LARGE, data, Path(directory)))
        save_map(roads, map_file := Path(directory, "bench.map"))
        rng, streets, name = random.Random(0), get_streets(roads), source.name.partition(".")[0]
        segments = rng.choices(roads.largest_component.tolist(), k=REQUEST_COUNT + 1)
        start, *points = (
            dict(zip(("lon", "lat"), roads.get_shape(index)[1].tolist(), strict=True)) for index in segments
        )
        names = [street.name for street in map(streets.get_street, range(len(streets))) if street.name]
        queries = [
            query
            for first, second in (rng.sample(names, 2) for _ in range(REQUEST_COUNT // 4))
            for query in (first, first[:3], first[:-2] + first[-1], f"{first} & {second[:3]}")
        ]
        with DaemonFixture(
            Path(directory, "node"), map_file, position={"source": "fixed", **start}
        ) as daemon:
            daemon.start()
            wait_until(lambda: daemon.get_status()["position"]["on_map"])
            request = partial(send_request, daemon.config["http"]["listen"])

            def request_route(point: dict[str, float]) -> None:
                request("PUT", "/api/destination", json.dumps(point))
                request("GET", "/api/route")

            boxes = [
                f"{p['lon'] - VIEW_DEG},{p['lat'] - VIEW_DEG},{p['lon'] + VIEW_DEG},{p['lat'] + VIEW_DEG}"
                for p in points
            ]
            cases: dict[str, Sequence[Callable[[], None]]] = {
                "new destination and its route": [partial(request_route, point) for point in points],
                "street search": [
                    partial(request, "GET", f"/api/search?q={quote(query)}") for query in queries
                ],
                "street labels": [partial(request, "GET", f"/api/labels?bbox={box}") for box in boxes],
            }
            for label, calls in cases.items():
                yield _measure_calls(f"{name}, {label}", daemon, calls)
            yield Timing(f"{name}, after these requests", daemon.get_peak_mb(), "MB at the peak")


def _measure_calls(label: str, daemon: DaemonFixture, calls: Sequence[Callable[[], None]]) -> Timing:
    def read_cpu_ms() -> float:
        """Return the CPU time of the daemon's main thread, which excludes waits for a core."""
        return int(Path(f"/proc/{daemon.process.pid}/schedstat").read_text().split()[0]) / 1e6

    wall_ms, cpu_ms = [], []
    for call in calls:
        start_s, start_cpu_ms = time.perf_counter(), read_cpu_ms()
        call()
        wall_ms.append(1e3 * (time.perf_counter() - start_s))
        cpu_ms.append(read_cpu_ms() - start_cpu_ms)
    note = f"median; maximum {max(wall_ms):.0f}; CPU median {median(cpu_ms):.0f}, maximum {max(cpu_ms):.0f}"
    return Timing(label, median(wall_ms), "ms", note=note)
