"""A durable queue of the feed messages and reports that are not yet in the site."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.storage.sqlite_file import Schema
from roadword.node.roadside.ingest.database import DurableDatabase, get_used_bytes

MAX_BYTES = 256 << 20
BATCH_BYTES = 1 << 19
ENTRY_OVERHEAD_BYTES = 100
SCHEMA = Schema(
    b"RWfj",
    1,
    "CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, received_s REAL, sensor TEXT,"
    " payload BLOB NOT NULL);",
)


class Entry(NamedTuple):
    received_s: float | None  # None if the clock was not trusted
    sensor: str | None  # from a feed message's topic; None for a report
    payload: bytes


class Journal:
    """Not thread-safe, except that any thread may read `entry_count`."""

    def __init__(self, path: Path) -> None:
        self.entry_count = 0
        self._database = DurableDatabase(path, SCHEMA)
        self._batch_connection: sqlite3.Connection | None = None

    def append_entries(self, entries: Sequence[Entry]) -> None:
        """Commit `entries`. Raise `RoadwordError` if the journal exceeds `MAX_BYTES`."""
        with self._database.open_transaction() as connection:
            if get_used_bytes(connection) > MAX_BYTES:
                raise RoadwordError(f"{self._database.path}: the journal is full ({MAX_BYTES >> 20} MB)")
            connection.executemany("INSERT INTO entries VALUES (NULL, ?, ?, ?)", entries)
        self.entry_count += len(entries)

    def read_batch(self) -> tuple[list[Entry], int]:
        """Return the oldest entries, up to about BATCH_BYTES, and the id of the last one."""
        entries, last_id, byte_count = [], 0, 0
        with self._database.open_transaction() as connection:
            self._batch_connection = connection
            with closing(connection.execute("SELECT * FROM entries ORDER BY id")) as rows:
                for row in rows:
                    last_id, entry = row[0], Entry(*row[1:])
                    entries.append(entry)
                    byte_count += len(entry.payload) + ENTRY_OVERHEAD_BYTES
                    if byte_count >= BATCH_BYTES:
                        break
            # Ids are consecutive, as entries are deleted only from the front.
            (max_id,) = connection.execute("SELECT max(id) FROM entries").fetchone()
        self.entry_count = len(entries) + (max_id or 0) - last_id
        return entries, last_id

    def delete_entries(self, last_id: int) -> None:
        """Delete entries up to and including `last_id`, unless the file was reopened after the read."""
        with self._database.open_transaction() as connection:
            if connection is not self._batch_connection:
                return  # the file may have been replaced, and then `last_id` covers unread entries
            deleted_count = connection.execute("DELETE FROM entries WHERE id <= ?", (last_id,)).rowcount
        self.entry_count -= deleted_count

    def close(self) -> None:
        self._database.close()
