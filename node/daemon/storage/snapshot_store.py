"""Stores a node's snapshot in SQLite. Each save writes only the changes."""

import logging
import sqlite3
import zlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.daemon.storage.sqlite_file import DamagedFileError, Schema, open_database, read_database
from roadword.node.daemon.storage.table_store import ROW_PREFIX, TableStore
from roadword.node.gossip.reports import MAX_HORIZON_MIN, MAX_TRAVEL_DS, Kind, Report
from roadword.node.snapshot import ModelState, Snapshot

log = logging.getLogger(__name__)

# Writes of evidence are rate-limited to reduce flash wear. Reports are never deferred.
EVIDENCE_ROWS_PER_SAVE, EVIDENCE_BURST_ROWS = 50, 1000
ROWS_PER_PAGE = 25
PAGE_COST_ROWS = 5  # inserted rows are contiguous, but each deleted row may dirty a page
_COLUMNS = ", ".join(Report._fields)
_REPORT_TABLE = "(" + ", ".join(f"{field} INTEGER NOT NULL" for field in Report._fields) + ")"
SCHEMA = Schema(
    b"RdWd",
    1,
    f"""CREATE TABLE reports {_REPORT_TABLE};
    CREATE TABLE evidence {_REPORT_TABLE};
    CREATE TABLE state (name TEXT PRIMARY KEY, value);""",
)


def _to_signed(value: int) -> int:
    """SQLite's integers are signed, and ids use all 64 bits."""
    return value - (value >> 63 << 64)


def _to_unsigned(value: int) -> int:
    return value % 2**64


def _parse_report(fields: list[Any]) -> Report:
    """SQLite has no checksums, so a damaged row can hold any type and any value."""
    if all(isinstance(field, int) for field in fields):
        report = Report._make(map(_to_unsigned, fields))
        if (
            report.time_s < 2**32
            and report.travel_ds <= MAX_TRAVEL_DS
            and (report.travel_ds or report.kind not in Kind)
            and report.kind <= 0xFF
            and report.horizon_min <= MAX_HORIZON_MIN
        ):
            return report
    raise DamagedFileError("a report has a field of the wrong type or out of range")


def _parse_model_state(state: Mapping[str, Any]) -> bytes:
    """Return the learned parameters, or b"" if they are damaged. Older files have no `learned_crc32`."""
    model_state = state.get("learned")
    if not model_state:
        return b""
    if isinstance(model_state, bytes) and state.get("learned_crc32") in (None, zlib.crc32(model_state)):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            msgspec.msgpack.decode(model_state, type=ModelState)
            return model_state
    log.warning("the stored learned parameters are damaged; using the defaults")
    return b""


class _ReportTable:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._rowids: dict[int, int] = {}  # by report id

    def load(self) -> dict[int, Report]:
        reports = {}
        for rowid, *fields in self._connection.execute(f"SELECT rowid, {_COLUMNS} FROM {self._name}"):
            report = _parse_report(fields)
            reports[report.id] = report
            self._rowids[report.id] = rowid
        return reports

    def write(self, reports: Mapping[int, Report]) -> int:
        """Make the table equal to `reports`, and return the cost of the write in rows."""
        rowids, execute = self._rowids, self._connection.execute
        added_ids = list(filterfalse(rowids.__contains__, reports))
        # The known count ends the scan early, because most removed rows are the oldest.
        removed_ids = list(
            islice(filterfalse(reports.__contains__, rowids), len(rowids) + len(added_ids) - len(reports))
        )
        pages = {rowids[report_id] // ROWS_PER_PAGE for report_id in removed_ids}
        for report_id in removed_ids:
            execute(f"DELETE FROM {self._name} WHERE rowid = ?", (rowids.pop(report_id),))
        for report_id in added_ids:
            fields = tuple(map(_to_signed, reports[report_id]))
            cursor = execute(f"INSERT INTO {self._name} VALUES (?, ?, ?, ?, ?, ?)", fields)
            rowids[report_id] = cursor.lastrowid or 0
        return len(added_ids) + PAGE_COST_ROWS * len(pages)


class _Tables:
    """Caches row ids, so it is invalid after a failed save."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._reports = _ReportTable(connection, "reports")
        self._evidence = _ReportTable(connection, "evidence")
        self._table_store = TableStore(connection)
        self._budget_rows = EVIDENCE_BURST_ROWS

    def load(self) -> Snapshot:
        query = "SELECT name, value FROM state WHERE name NOT GLOB ?"
        state = dict(self._connection.execute(query, (f"{ROW_PREFIX}*",)))
        destination = state.get("destination_id")
        if not isinstance(destination, int | None):
            raise DamagedFileError("destination_id is not an integer")
        evidence = self._evidence.load()
        if any(report.kind not in Kind for report in evidence.values()):
            raise DamagedFileError("the evidence contains a report that is not a travel time")
        return Snapshot(
            list(self._reports.load().values()),
            evidence,
            destination and _to_unsigned(destination),
            learned=_parse_model_state(state),
            tables=self._table_store.load(),
        )

    def save(self, snapshot: Snapshot, final: bool) -> bool:
        """Write `snapshot`, and return whether any part was deferred. A `final` save defers nothing."""
        self._budget_rows = min(self._budget_rows + EVIDENCE_ROWS_PER_SAVE, EVIDENCE_BURST_ROWS)
        is_deferred = self._budget_rows <= 0 and not final
        with self._connection:
            self._reports.write({report.id: report for report in snapshot.reports})
            if not is_deferred:
                self._budget_rows -= self._evidence.write(snapshot.evidence)
            is_deferred |= self._table_store.write(snapshot.tables, final)
            self._connection.executemany(
                "INSERT INTO state VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE value IS NOT excluded.value",
                [
                    ("destination_id", snapshot.destination_id and _to_signed(snapshot.destination_id)),
                    ("learned", snapshot.learned),
                    ("learned_crc32", zlib.crc32(snapshot.learned)),
                ],
            )
        return is_deferred


def read_snapshot(path: Path) -> Snapshot | None:
    """Read the snapshot in `path`, if any, without writing. A node may be running."""
    return read_database(path, SCHEMA, lambda connection: _Tables(connection).load())


class SnapshotStore:
    """A disk error is not fatal: `error` describes it, and the next save retries."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        self._database: tuple[sqlite3.Connection, _Tables] | None = None

    def load(self) -> Snapshot:
        """Return the stored snapshot, or an empty one if the file is unreadable."""
        try:
            return self._connect()[1]
        except (sqlite3.Error, OSError) as error:
            self._handle_error(error)
        with suppress(sqlite3.Error, OSError):
            if snapshot := read_snapshot(self.path):
                return snapshot
        return Snapshot([], {}, None)

    def save(self, snapshot: Snapshot, final: bool = False) -> bool:
        """Return whether all of `snapshot` was written. Only a `final` save is exempt from the rate limit."""
        try:
            is_deferred = (self._database[1] if self._database else self._connect()[0]).save(snapshot, final)
        except (sqlite3.Error, OSError) as error:
            self._handle_error(error)
            return False
        self.error = None
        return not is_deferred

    def close(self) -> None:
        if self._database:
            self._database[0].close()
        self._database = None

    def _connect(self) -> tuple[_Tables, Snapshot]:
        def load(connection: sqlite3.Connection) -> tuple[_Tables, Snapshot]:
            tables = _Tables(connection)
            return tables, tables.load()

        connection, (tables, snapshot) = open_database(self.path, SCHEMA, load)
        self._database = connection, tables
        return tables, snapshot

    def _handle_error(self, error: Exception) -> None:
        """Close the file. Reopening detects a remounted disk, and quarantines a damaged file."""
        self.error = f"cannot save to {self.path} ({error}); relaying from memory"
        self.close()
