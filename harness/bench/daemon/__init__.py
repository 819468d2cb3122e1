"""Benchmarks `roadword run` as a process: startup, a saturated channel, and a day of driving."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from roadword.harness.bench.daemon.daemon_fixture import DaemonFixture, send_request
from roadword.harness.bench.daemon.load_generator import NeighbourSimulator, encode_tpv, generate_fixes
from roadword.harness.bench.polling import wait_until
from roadword.harness.bench.timing import Timing
from roadword.node.daemon.mqtt.messages import MAX_REPORTS
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix
from roadword.node.roads.sources import open_map
from roadword.node.roads.streets import SECTION_NAME

CHANNELS = {  # frames a second, reports in each, and new reports a second
    "2,500 small frames/s": (2500, 6, 20),
    "470 full frames/s": (470, MAX_REPORTS, 20),
    "470 full frames/s, 5,000 new/s": (470, MAX_REPORTS, 5000),
}
DURATION_S = 16
ONSET_S = 4  # the first save under load is large, and is excluded from the rate
POOL_SIZE = 2000  # the number of reports that neighbours circulate
HOURS = float(os.environ.get("ROADWORD_BENCH_HOURS", 24))
BATCH_S = 120


def run(data: Path | None) -> Iterator[Timing]:
    """Yield measurements on Porto's map if the directory `data` has it, else on a generated city."""
    source = data / "maps" / "porto.osm.pbf" if data else None
    name, roads = ("porto", open_map(source)) if source and source.exists() else ("city", generate_city())
    with tempfile.TemporaryDirectory() as directory:
        save_map(roads, map_file := Path(directory, "bench.map"))
        for index, (channel, load) in enumerate(CHANNELS.items()):
            with DaemonFixture(Path(directory, str(index)), map_file) as daemon:
                yield from measure_saturation(daemon.start(), roads, f"{name}, {channel}", *load)
        with DaemonFixture(Path(directory, "day"), map_file) as daemon:
            yield from measure_driving(daemon.start(), roads, f"{name}, {HOURS:g} h of driving", HOURS)
            daemon.stop()
            yield _measure_startup(daemon, name)


def _measure_startup(daemon: DaemonFixture, name: str) -> Timing:
    timings = []
    for _ in range(3):
        started_s = time.perf_counter()
        daemon.start()
        timings.append((time.perf_counter() - started_s, daemon.get_cpu_s()))
        daemon.stop()
    wall_s, cpu_s = min(timings)
    return Timing(f"{name}, ready with that day's state", wall_s, "s", note=f"{cpu_s:.2f} s of CPU")


def measure_saturation(
    daemon: DaemonFixture, roads: RoadMap, label: str, frame_rate: int, report_count: int, new_per_s: int
) -> Iterator[Timing]:
    """Send `frame_rate` frames a second in real time, while the vehicle drives to a destination."""
    trip_fixes, neighbours = _generate_trips(daemon, roads), NeighbourSimulator(roads, POOL_SIZE)
    neighbours.add_reports(int(time.time()), POOL_SIZE)
    for fix in islice(trip_fixes, 3):
        daemon.send_gps(encode_tpv(time.time(), fix))
        time.sleep(0.5)
    cpu_s, initial_bytes, started_s = (
        daemon.get_cpu_s(),
        daemon.read_proc_value("io", "write_bytes"),
        time.monotonic(),
    )
    for tick in range(DURATION_S * 100):
        utc_s = time.time()
        if tick == ONSET_S * 100:
            onset_bytes = daemon.read_proc_value("io", "write_bytes") - initial_bytes
        if tick % 100 == 0:
            daemon.send_gps(encode_tpv(utc_s, next(trip_fixes)))
        if tick == (DURATION_S - 2) * 100:  # the peak includes the memory for a driver's page
            for path in _list_guidance_paths(roads):
                send_request(daemon.config["http"]["listen"], "GET", path)
        if tick % 10 == 0:
            neighbours.add_reports(int(utc_s), new_per_s // 10)
        for _ in range((tick + 1) * frame_rate // 100 - tick * frame_rate // 100):
            daemon.send_datagram(neighbours.create_frame(int(utc_s), report_count))
        time.sleep(max(started_s + (tick + 1) / 100 - time.monotonic(), 0))
    bytes_per_s = (daemon.read_proc_value("io", "write_bytes") - initial_bytes - onset_bytes) / (
        DURATION_S - ONSET_S
    )
    received_count = -1
    while received_count < (received_count := daemon.get_counter("datagrams_received", "radio")):
        time.sleep(0.5)  # until the kernel's buffer is drained
    received_fraction = daemon.get_counter("frames_heard") / (frame_rate * DURATION_S)
    yield Timing(
        label,
        100 * (daemon.get_cpu_s() - cpu_s) / DURATION_S,
        "% of a core",
        note=f"{received_fraction:.1%} received",
    )
    yield Timing(label, (onset_bytes + bytes_per_s * (3600 - ONSET_S)) / 1e6, "MB written an hour")
    yield Timing(label, daemon.get_peak_mb(), "MB at the peak")


def measure_driving(daemon: DaemonFixture, roads: RoadMap, label: str, hours: float) -> Iterator[Timing]:
    """Drive for `hours` of simulated time. The node's clock follows the fixes, so it runs fast."""
    trip_fixes, neighbours = _generate_trips(daemon, roads), NeighbourSimulator(roads, POOL_SIZE)
    utc_s, fix_count, sent_count = int(time.time()), 0, 0
    neighbours.add_reports(utc_s, 10)
    initial_bytes = daemon.read_proc_value("io", "wchar")
    while fix_count < hours * 3600:
        batch = list(islice(trip_fixes, BATCH_S))
        daemon.send_gps(b"".join(encode_tpv(utc_s + second, fix) for second, fix in enumerate(batch, 1)))
        utc_s, fix_count = utc_s + BATCH_S, fix_count + BATCH_S
        _wait_for_time(daemon, utc_s)
        neighbours.add_reports(utc_s, BATCH_S)
        for _ in range(BATCH_S // 2):
            daemon.send_datagram(neighbours.create_frame(utc_s, 10))
        sent_count += BATCH_S // 2
        _wait_for_frames(daemon, sent_count)
        if fix_count % 3600 == 0:
            for path in (
                "/metrics",
                "/api/roads",
                "/api/estimates",
                "/api/reports",
                *_list_guidance_paths(roads),
            ):
                send_request(daemon.config["http"]["listen"], "GET", path)
    report_count, frame_count = map(daemon.get_counter, ("reports_made", "frames_heard"))
    note = f"{report_count:,} reports created, {frame_count:,} frames received"
    yield Timing(label, daemon.get_peak_mb(), "MB at the peak", note=note)
    # The page cache would merge the writes of an accelerated day, so count the requested bytes.
    yield Timing(
        label, (daemon.read_proc_value("io", "wchar") - initial_bytes) / 1e6 / hours, "MB written an hour"
    )


def _list_guidance_paths(roads: RoadMap) -> list[str]:
    """Return the requests of a driver's page. The search matches many names."""
    return ["/api/route", "/api/labels", *["/api/search?q=r%26a"] * (SECTION_NAME in roads.sections)]


def _wait_for_frames(daemon: DaemonFixture, sent_count: int) -> None:
    wait_until(lambda: daemon.get_counter("datagrams_received", "radio") >= sent_count, period_s=0.005)


def _wait_for_time(daemon: DaemonFixture, utc_s: int) -> None:
    expected = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(utc_s))
    wait_until(lambda: daemon.get_status()["clock"]["time"] >= expected, period_s=0.01)


def _generate_trips(daemon: DaemonFixture, roads: RoadMap) -> Iterator[GpsFix]:
    """Return the fixes of consecutive trips, and send each destination to `daemon`."""

    def put_destination(destination: int) -> None:
        lon, lat = roads.get_shape(destination)[-1].tolist()
        send_request(
            daemon.config["http"]["listen"], "PUT", "/api/destination", json.dumps({"lat": lat, "lon": lon})
        )

    return generate_fixes(roads, put_destination)
