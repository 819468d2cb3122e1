import random
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from support.vehicle_fixture import JUNCTIONS, RING, ROADS, SAMPLES

from roadword.node.daemon.storage.snapshot_store import SnapshotStore, read_snapshot
from roadword.node.gossip.reports import MEASURED
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.settings import NodeSettings
from roadword.node.snapshot import Snapshot
from roadword.node.vehicle import Node

TUESDAY_S, HOUR_S, WEEK_S = 1_699_950_000, 3600, 7 * 86_400
OTHER_ROADS = sketch_map(JUNCTIONS | {0: (0, 0), 30: (0, 300)}, one_way=[(30, 0, *RING[:8])])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "node.sqlite"


def create_snapshot(**tables):
    return Snapshot([], {}, None, tables=tables)


def get_timestamp(offset_s):
    return Timestamp(1000 * offset_s, 1000 * (TUESDAY_S + offset_s))


def create_node(roads, snapshot):
    node = Node(Router(roads), load_policy("roadword:age"), NodeSettings(), b"seed", 0)
    node.restore_snapshot(snapshot)
    return node


def save_history(path):
    """Measure 30 s on the 20 s segment from 3 to 4 at hour 0, and on the one from 5 to 6 at hour 6."""
    with closing(SnapshotStore(path)) as store:
        node = create_node(ROADS, store.load())
        for start_s, junction in (0, 3), (6 * HOUR_S, 5):
            for now in map(get_timestamp, range(start_s, start_s + 400, 10)):
                node.handle_timer(now)
                for other in 1, 2, 7, 8:
                    node.create_report(now, find_segment_between(ROADS, other, other + 1), MEASURED, 200)
                node.create_report(now, find_segment_between(ROADS, junction, junction + 1), MEASURED, 300)
        node.handle_timer(now := get_timestamp(24 * HOUR_S))
        assert not node.evidence
        assert store.save(node.create_snapshot(now), final=True)
    return node


def compute_time_s(node, junction, hour):
    """Return the estimate for the segment after `junction`, one week after `hour`."""
    node.handle_timer(get_timestamp(WEEK_S + hour * HOUR_S))
    return node.travel_times_s.item(find_segment_between(node.roads, junction, junction + 1))


def restart_node(path, roads=ROADS):
    with closing(SnapshotStore(path)) as store:
        return create_node(roads, store.load())


@pytest.mark.parametrize("sample", [None, "node-1.sqlite"])
def test_typical_times_survive_a_restart(path, sample):
    if sample:
        shutil.copy(SAMPLES / sample, path)
    original, restarted = save_history(path), restart_node(path)
    for junction, hour in (3, 0), (5, 6):
        time_s = compute_time_s(restarted, junction, hour)
        assert time_s == pytest.approx(compute_time_s(original, junction, hour))
        assert time_s > compute_time_s(restarted, 7, hour) + 3


def test_typical_times_survive_a_reload_with_an_overlapping_map(path):
    reloaded = create_node(OTHER_ROADS, save_history(path).create_snapshot(get_timestamp(24 * HOUR_S)))
    assert find_segment_between(OTHER_ROADS, 3, 4) != find_segment_between(ROADS, 3, 4)
    assert compute_time_s(reloaded, 3, 0) > compute_time_s(reloaded, 7, 0) + 3
    with closing(SnapshotStore(path)) as store:
        store.save(reloaded.create_snapshot(get_timestamp(WEEK_S)), final=True)
    restarted = restart_node(path, OTHER_ROADS)
    assert compute_time_s(restarted, 5, 6) > compute_time_s(restarted, 7, 6) + 3


def test_damaged_table_alone_is_dropped(path, caplog):
    save_history(path)
    tables = dict(read_snapshot(path).tables)
    data = tables.pop(name := f"typical-{TUESDAY_S % 86_400 // 1800}")
    path.write_bytes(path.read_bytes().replace(data, data[:-1] + bytes([data[-1] ^ 1])))
    node = restart_node(path)
    assert caplog.messages == [f"the stored table {name!r} is damaged; continuing without it"]
    assert read_snapshot(path).tables == tables and not list(path.parent.glob("*.damaged-*"))
    assert compute_time_s(node, 3, 0) < compute_time_s(node, 7, 0) + 3
    assert compute_time_s(node, 5, 6) > compute_time_s(node, 7, 6) + 3


@pytest.mark.parametrize(
    "value",
    ["NULL", "7", "x''", "CAST(x'ffffffffff' AS TEXT)", "(SELECT value FROM state WHERE name = 'table:b')"],
)
def test_invalid_row_is_deleted_after_one_warning(path, caplog, value):
    with closing(SnapshotStore(path)) as store:
        store.save(create_snapshot(a=b"1", b=b"2"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE state SET value = {value} WHERE name = 'table:a'")
    with closing(SnapshotStore(path)) as store:
        store.save(store.load())
    assert read_snapshot(path).tables == {"b": b"2"} and len(caplog.messages) == 1


def test_writes_are_rate_limited_and_no_table_starves(path):
    rng = random.Random(0)
    tables = {f"t{index}": rng.randbytes(60_000) for index in range(5)}
    with closing(SnapshotStore(path)) as store:
        assert not store.save(create_snapshot(**tables))
        assert 0 < len(read_snapshot(path).tables) < len(tables)
        for _ in range(60):
            store.save(create_snapshot(volatile=rng.randbytes(60_000), **tables))
        assert read_snapshot(path).tables.items() > tables.items()
        tables = {name: rng.randbytes(60_000) for name in [*tables, "volatile"]}
        assert store.save(create_snapshot(**tables), final=True) and read_snapshot(path).tables == tables


def test_unchanged_and_absent_tables_are_not_written(path):
    with closing(SnapshotStore(path)) as store:
        store.save(create_snapshot(a=bytes(500_000), b=b""), final=True)
    with closing(SnapshotStore(path)) as store:
        assert store.save(create_snapshot(a=bytes(500_000))) and store.save(create_snapshot())
        assert path.with_name("node.sqlite-wal").stat().st_size == 0
    assert read_snapshot(path).tables == {"a": bytes(500_000), "b": b""}


def test_store_keeps_no_reference_to_a_table(path):
    data = bytes(60_000)
    initial_count = sys.getrefcount(data)
    with closing(SnapshotStore(path)) as store:
        store.save(create_snapshot(a=data))
        assert sys.getrefcount(data) == initial_count
