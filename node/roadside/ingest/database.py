"""A SQLite file whose transactions are on disk when they return."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.storage.sqlite_file import Schema, open_database


class DurableDatabase:
    """Not thread-safe. It reopens the file after an error, which quarantines a damaged one."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path, self._schema = path, schema
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection in a transaction. An SQLite error closes it and raises `RoadwordError`."""
        try:
            if self._connection is None:
                self._connection, _ = open_database(self.path, self._schema, lambda connection: None)
                self._connection.execute("PRAGMA synchronous = FULL")
                self._connection.execute("PRAGMA cache_size = -4096")  # KiB
            with self._connection:
                yield self._connection
        except sqlite3.Error as error:
            self.close()
            raise RoadwordError(f"{self.path}: {error}") from error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def get_used_bytes(connection: sqlite3.Connection) -> int:
    """Return the size in bytes of the database of `connection`, excluding free pages."""
    page_count, free_count, page_size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (page_count - free_count) * page_size
