"""Benchmarks the sensor feed of a roadside unit, from received messages to stored readings."""

import asyncio
import json
import tempfile
import time
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.daemon.clock import DeviceClock
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roads.sketch import sketch_map
from roadword.node.roadside.config import SiteConfig
from roadword.node.roadside.ingest.history_writer import HistoryWriter
from roadword.node.roadside.ties import Ties

RECORD_COUNT = 20_000
BATCH_MESSAGES = 100  # per journal commit


def run(data: Path | None) -> Iterator[Timing]:
    """Yield the time in microseconds to store one record, by sensor count and batch size."""
    for sensor_count, batch_size in ((200, 1), (2_000, 1), (2_000, 200)):
        messages = _generate_messages(sensor_count, batch_size)
        with tempfile.TemporaryDirectory() as directory:
            elapsed_s = measure_best_s(lambda: asyncio.run(_store_messages(Path(directory), messages)), 1)  # noqa: B023
        label = f"store a feed record, {sensor_count:,} sensors"
        yield Timing(
            label, elapsed_s / RECORD_COUNT * 1e6, "us", note=f"two values; {batch_size} to a message"
        )


def _generate_messages(sensor_count: int, batch_size: int) -> list[bytes]:
    """Return a backlog that ends now, in which each sensor reports once a minute."""
    first_s = int(time.time()) - 60 * (RECORD_COUNT // sensor_count)
    records = [
        {"sensor": f"S{sensor}", "time": first_s + 60 * minute, "speed": 30 + index % 41, "count": 9}
        for index in range(RECORD_COUNT)
        for minute, sensor in [divmod(index, sensor_count)]
    ]
    return [json.dumps(batch).encode() for batch in batched(records, batch_size, strict=False)]


async def _store_messages(directory: Path, messages: list[bytes]) -> None:
    ties = Ties(sketch_map({1: (0, 0), 2: (500, 0)}, two_way=[(1, 2)]))
    writer = HistoryWriter(
        directory / "site", directory, SiteConfig(), ties, DeviceClock(lambda: True), Health()
    )
    for batch in batched(messages, BATCH_MESSAGES, strict=False):
        for message in batch:
            writer.receive_message("", message)
        await writer.commit_entries()
    while writer.pending_count and await writer.write_batch():
        pass
    await writer.close()
    assert writer.counts["readings_stored"] == 2 * RECORD_COUNT
