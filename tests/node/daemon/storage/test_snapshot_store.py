import random
import shutil
from contextlib import closing
from pathlib import Path

from support.vehicle_fixture import SAMPLES

from roadword.node.daemon.node_driver import SAVE_DELAY_MS
from roadword.node.daemon.storage.snapshot_store import SnapshotStore, read_snapshot
from roadword.node.gossip.reports import Report
from roadword.node.snapshot import Snapshot

LOW, HIGH = Report(1, 2, 1_700_000_000, 300), Report(2**64 - 1, 2**63, 2**32 - 1, 65535, 1, 0)
SAMPLE = Snapshot([LOW, HIGH], {HIGH.id: HIGH}, 2**64 - 2)


def save_and_reload(path, *snapshots):
    with closing(SnapshotStore(path)) as store:
        loaded = store.load()
        for snapshot in snapshots:
            store.save(snapshot)
    return save_and_reload(path) if snapshots else loaded


def test_load_returns_last_snapshot(tmp_path):
    path = tmp_path / "node.sqlite"
    assert save_and_reload(path) == Snapshot([], {}, None)
    assert save_and_reload(path, SAMPLE) == SAMPLE
    later = Snapshot([HIGH], {LOW.id: LOW}, None, learned=b"\x80")
    assert save_and_reload(path, Snapshot([LOW], {}, 5), later) == later


def test_reports_of_unknown_kinds_round_trip(tmp_path):
    snapshot = Snapshot([Report(1, 2, 3, 0, 255, 255), Report(2, 2**64 - 1, 3, 65535, 40, 0)], {}, None)
    assert save_and_reload(tmp_path / "node.sqlite", snapshot) == snapshot


def test_format_1_opens(tmp_path):
    assert save_and_reload(Path(shutil.copy(SAMPLES / "node-1.sqlite", tmp_path))) == SAMPLE


def test_damaged_files_are_quarantined(tmp_path):
    path = tmp_path / "node.sqlite"
    save_and_reload(path, SAMPLE)
    damaged_contents = [path.read_bytes()[:1500], b"rubbish" * 500]
    for content in damaged_contents:
        path.write_bytes(content)
        assert save_and_reload(path) == Snapshot([], {}, None)
    assert [file.read_bytes() for file in sorted(tmp_path.glob("*.damaged-?"))] == damaged_contents


def test_reader_creates_no_file_and_sees_running_writer(tmp_path):
    path = tmp_path / "what?#.sqlite"
    assert read_snapshot(path) is None
    with closing(SnapshotStore(path)) as store:
        store.save(SAMPLE)
        assert read_snapshot(path) == SAMPLE
    assert read_snapshot(path) == SAMPLE
    assert list(tmp_path.iterdir()) == [path]


def test_store_recovers_when_directory_appears(tmp_path):
    with closing(SnapshotStore(tmp_path / "late" / "node.sqlite")) as store:
        assert store.load() == Snapshot([], {}, None)
        assert "relaying from memory" in store.error
        (tmp_path / "late").mkdir()
        store.save(SAMPLE)
        assert store.error is None
    assert save_and_reload(store.path) == SAMPLE


def test_evidence_is_rate_limited_but_reports_are_not(tmp_path):
    evidence = {report_id: LOW._replace(id=report_id) for report_id in range(1200)}
    with closing(SnapshotStore(path := tmp_path / "node.sqlite")) as store:
        assert store.save(Snapshot([], evidence, None))
        assert not store.save(SAMPLE)
        assert read_snapshot(path) == SAMPLE._replace(evidence=evidence)
        assert any(store.save(SAMPLE) for _ in range(10)) and read_snapshot(path) == SAMPLE
        assert (
            store.save(Snapshot([], evidence, None), final=True) and read_snapshot(path).evidence == evidence
        )


def test_reports_and_tables_write_under_50_mb_an_hour(tmp_path):
    def read_written_bytes():
        return int(Path("/proc/thread-self/io").read_text().split("wchar:")[1].split()[0])

    rng, save_count, by_segment, retained = random.Random(1), 400, {}, []

    def receive_reports(segments):
        for segment in segments:
            by_segment[segment] = LOW._replace(id=rng.getrandbits(63), segment_id=2**62 + segment)
            retained.append(by_segment[segment])
        del retained[:-200]
        tables = {f"typical-{slot}": rng.randbytes(rng.randrange(55_000, 60_000)) for slot in range(3)}
        evidence = {report.id: report for report in by_segment.values()}
        return Snapshot(
            retained, evidence, None, rng.randbytes(2400), tables | {"delays": rng.randbytes(8064)}
        )

    with closing(SnapshotStore(tmp_path / "node.sqlite")) as store:
        store.save(receive_reports(range(3000)))
        initial_bytes = read_written_bytes()
        for _ in range(save_count):
            store.save(last := receive_reports(rng.choices(range(3000), k=25)))
        assert (read_written_bytes() - initial_bytes) * 3_600_000 / (save_count * SAVE_DELAY_MS) < 50e6
        store.save(last, final=True)
    stored = read_snapshot(store.path)
    assert (stored.evidence, stored.tables) == (last.evidence, last.tables)
