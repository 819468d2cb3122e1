"""Damage is quarantined. Disk errors, locks and files of a newer release are not."""

import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.vehicle_fixture import SAMPLES

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.mqtt.outbox import Outbox
from roadword.node.daemon.storage.snapshot_store import SnapshotStore, read_snapshot
from roadword.node.daemon.storage.sqlite_file import MAX_FORMAT
from roadword.node.gossip.reports import Report
from roadword.node.snapshot import Snapshot

HEADER_BYTES = 100
FORMAT_OFFSET = 63  # of the low byte of user_version
REPORT = Report(7, 2, 1_700_000_000, 300)


def save_store(path):
    """Open, save and read back. Return the error, if any."""
    with closing(SnapshotStore(path)) as store:
        store.load()
        store.save(Snapshot([REPORT], {REPORT.id: REPORT}, 2, b"\x80"), final=True)
    if not store.error:
        assert REPORT.id in {report.id for report in read_snapshot(path).reports}
    return store.error


def save_outbox(path):
    with closing(Outbox(path, 10)) as outbox:
        outbox.add_reports([REPORT])
    if not outbox.error:
        with closing(Outbox(path, 10)) as reopened:
            assert list(reopened.get_newest(1).values()) == [REPORT]
    return outbox.error


@pytest.fixture(params=[save_store, save_outbox])
def save(request):
    return request.param


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A database path. Its connections skip fsync, which would take most of the test's time."""

    class UnsyncedConnection(sqlite3.Connection):
        def execute(self, sql, *parameters):
            if sql.startswith("PRAGMA page_size"):
                super().execute("PRAGMA synchronous = OFF")
            return super().execute(sql.replace("synchronous = NORMAL", "synchronous = OFF"), *parameters)

    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda *node, **k: connect(*node, **k, factory=UnsyncedConnection)
    )
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / "file.sqlite"


def read_files(path):
    """Return the database and its WAL, by suffix."""
    return {
        suffix: file.read_bytes() for suffix in ("", "-wal") if (file := Path(f"{path}{suffix}")).exists()
    }


def write_files(path, files):
    for file in path.parent.iterdir():
        file.unlink()
    for suffix, content in files.items():
        Path(f"{path}{suffix}").write_bytes(content)


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def capture_uncheckpointed_files(path, save):
    """Return the files as a power cut leaves them, with a commit in the WAL."""
    save(path)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("SELECT * FROM sqlite_master").fetchall()  # prevents the checkpoint on close
        execute_sql(path, "VACUUM")
        return read_files(path)


def corrupt_bytes(content, offsets, masks):
    for offset in offsets:
        for mask in masks:
            yield offset, content[:offset] + bytes([content[offset] ^ mask]) + content[offset + 1 :]


def assert_saves_again(path, save, files, offset):
    write_files(path, files)
    assert save(path) is None, offset
    if quarantined := read_files(f"{path}.damaged-1"):
        assert quarantined.items() >= files.items(), offset
    assert not read_files(f"{path}.damaged-2"), offset


def test_saves_after_damage_to_any_header_byte(path, save):
    save(path)
    for offset, content in corrupt_bytes(path.read_bytes(), range(HEADER_BYTES), (1, 4, 0x80, 0xFF)):
        if offset != FORMAT_OFFSET or not 1 < content[offset] <= MAX_FORMAT:  # else a valid newer format
            assert_saves_again(path, save, {"": content}, offset)


def test_saves_after_damage_to_the_schema_or_the_rows(path, save):
    save(path)
    original = path.read_bytes()
    offsets = [offset for offset in range(HEADER_BYTES, len(original)) if original[offset]]
    for offset, content in corrupt_bytes(original, offsets, (1, 0x80)):
        assert_saves_again(path, save, {"": content}, offset)


def test_saves_after_damage_to_the_wal(path, save):
    files = capture_uncheckpointed_files(path, save)
    offsets = [*range(56), *range(56, len(files["-wal"]), 211)]
    for offset, content in corrupt_bytes(files["-wal"], offsets, (0xFF,)):
        assert_saves_again(path, save, files | {"-wal": content}, offset)


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "garbage"])
def test_the_wal_is_quarantined_with_its_database(path, save, content):
    files = capture_uncheckpointed_files(path, save) | {"": content}
    assert_saves_again(path, save, files, 0)
    assert read_files(f"{path}.damaged-1") == files


@pytest.mark.parametrize(
    "change",
    [
        "reports SET id = 'text'",
        "reports SET time_s = -1",
        "reports SET travel_ds = 0",
        "evidence SET travel_ds = 70000",
        "evidence SET kind = 9",
        "state SET value = 1.5 WHERE name = 'destination_id'",
    ],
)
def test_an_invalid_row_is_damage(path, change):
    save_store(path)
    execute_sql(path, f"UPDATE {change}")
    with pytest.raises(sqlite3.DatabaseError):
        read_snapshot(path)
    assert save_store(path) is None and read_files(f"{path}.damaged-1")


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE state SET value = x'81a672616e6b657290' WHERE name = 'learned'",
        "UPDATE state SET value = x'c1' WHERE name = 'learned'; DELETE FROM state WHERE name LIKE '%crc32'",
    ],
    ids=["wrong checksum", "no checksum"],
)
def test_damaged_learned_parameters_are_discarded_and_the_reports_retained(path, script):
    save_store(path)
    execute_sql(path, script)
    assert read_snapshot(path) == Snapshot([REPORT], {REPORT.id: REPORT}, 2)


def test_a_locked_file_is_not_quarantined(path, save):
    save(path)
    with closing(sqlite3.connect(path)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        assert "locked" in save(path)
    assert save(path) is None and not read_files(f"{path}.damaged-1")


def test_a_write_failure_is_not_quarantined(path, save):
    save(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        error = save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "disk" in error
    assert save(path) is None and not read_files(f"{path}.damaged-1")


@pytest.mark.parametrize(
    "script",
    [
        f"PRAGMA user_version = {MAX_FORMAT}",
        "PRAGMA user_version = 9; PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = sql || ' X'",
    ],
    ids=["same schema", "unknown syntax"],
)
def test_a_newer_format_is_rejected_unchanged(path, save, script):
    save(path)
    execute_sql(path, script)
    content = path.read_bytes()
    with pytest.raises(RoadwordError, match="needs a newer Roadword"):
        save(path)
    assert path.read_bytes() == content and not read_files(f"{path}.damaged-1")


def test_the_database_of_another_program_is_rejected_unchanged(path, save):
    execute_sql(path, "CREATE TABLE notes (text)")
    files = read_files(path)
    with pytest.raises(RoadwordError, match="another program"):
        save(path)
    assert read_files(path) == files


@pytest.mark.parametrize(("save", "name"), [(save_store, "node"), (save_outbox, "outbox")])
def test_format_1_is_not_quarantined(path, save, name):
    shutil.copy(SAMPLES / f"{name}-1.sqlite", path)
    assert save(path) is None and not read_files(f"{path}.damaged-1")


def test_an_outbox_that_is_damaged_while_open_saves_again(path):
    outbox = Outbox(path, 10)
    outbox.add_reports([REPORT])
    outbox.save()
    execute_sql(path, "DROP TABLE outbox")
    outbox.add_reports([REPORT._replace(id=8)])
    outbox.save()
    assert outbox.error
    outbox.close()
    with closing(Outbox(path, 10)) as reopened:
        assert [report.id for report in reopened.get_newest(10).values()] == [7, 8]


def test_retracted_report_leaves_the_stored_outbox(path):
    with closing(Outbox(path, 10)) as outbox:
        outbox.add_reports([REPORT, REPORT._replace(id=8)])
        outbox.save()
        outbox.discard_reports([REPORT])
    with closing(Outbox(path, 10)) as reopened:
        assert [report.id for report in reopened.get_newest(10).values()] == [8]
