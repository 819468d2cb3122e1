"""A durable queue of reports for the broker. When it is full, the oldest are evicted."""

import sqlite3
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from roadword.node.daemon.storage.sqlite_file import Schema, open_database
from roadword.node.gossip.reports import REPORT_STRUCT, Report, pack_reports

SCHEMA = Schema(b"RdOb", 1, "CREATE TABLE outbox (number INTEGER PRIMARY KEY, report BLOB NOT NULL);")


class Outbox:
    """The queue is in memory, so a disk error is not fatal. `save` writes its changes to `path`."""

    def __init__(self, path: Path, capacity: int) -> None:
        self.dropped = 0
        self.error: str | None = None
        self._path = path
        self._capacity = capacity
        self._connection: sqlite3.Connection | None = None
        self._queue: OrderedDict[int, bytes] = OrderedDict()  # by sequence number, oldest first
        self._next_number = 0
        self._dirty_numbers: set[int] = set()  # of the rows that differ from the file
        self._private_rows: set[bytes] = set()
        self._is_loaded = False
        self.save()

    def __len__(self) -> int:
        return len(self._queue)

    def add_reports(self, reports: Iterable[Report]) -> None:
        """Enqueue `reports`, one row per report."""
        self._append_rows(pack_reports([report]) for report in reports)

    def get_newest(self, count: int) -> dict[int, Report]:
        """Return the last `count` reports, oldest first, by the sequence number that `remove` takes."""
        numbers = sorted(islice(reversed(self._queue), count))
        return {number: Report._make(REPORT_STRUCT.unpack(self._queue[number])) for number in numbers}

    def remove(self, numbers: Iterable[int]) -> None:
        """Dequeue the rows with the sequence `numbers`, ignoring absent ones."""
        for number in numbers:
            if self._queue.pop(number, None):
                self._dirty_numbers.add(number)

    def discard_reports(self, reports: Iterable[Report]) -> None:
        """Remove those of `reports` that are still queued."""
        self.remove(self._find_numbers({pack_reports([report]) for report in reports}))

    def set_private_reports(self, reports: Iterable[Report]) -> None:
        """Exclude `reports` from the file until the next call. They stay queued in memory."""
        rows = {pack_reports([report]) for report in reports}
        self._dirty_numbers.update(self._find_numbers(rows ^ self._private_rows))
        self._private_rows = rows

    def save(self) -> None:
        """Write the changes since the last save, or set `error`."""
        try:
            is_reopened = self._connection is None
            connection = self._connection or self._open_file()
            rows = [
                (number, row)
                for number in sorted(self._dirty_numbers)
                if (row := self._queue.get(number)) and row not in self._private_rows
            ]
            if is_reopened or self._dirty_numbers:
                with connection:
                    if is_reopened:  # the rows have new numbers
                        connection.execute("DELETE FROM outbox")
                    connection.executemany("DELETE FROM outbox WHERE number = ?", zip(self._dirty_numbers))
                    connection.executemany("INSERT INTO outbox VALUES (?, ?)", rows)
            self.error = None
        except (sqlite3.Error, OSError) as error:
            self.error = f"cannot save to {self._path} ({error}); keeping reports in memory"
            self._disconnect()  # reopening quarantines a damaged file, and rewrites every row
        self._dirty_numbers.clear()

    def close(self) -> None:
        self.save()
        self._disconnect()

    def _find_numbers(self, rows: set[bytes]) -> list[int]:
        return [number for number, row in self._queue.items() if row in rows] if rows else []

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None

    def _open_file(self) -> sqlite3.Connection:
        query = "SELECT report FROM outbox ORDER BY number"
        self._connection, stored = open_database(self._path, SCHEMA, lambda file: list(file.execute(query)))
        rows = list(self._queue.values())
        if not self._is_loaded:  # afterwards, the queue is a superset of the file
            rows[:0] = [row for (row,) in stored if isinstance(row, bytes) and len(row) == REPORT_STRUCT.size]
        self._queue.clear()
        self._append_rows(rows)
        self._is_loaded = True
        return self._connection

    def _append_rows(self, rows: Iterable[bytes]) -> None:
        for row in rows:
            self._queue[self._next_number] = row
            self._dirty_numbers.add(self._next_number)
            self._next_number += 1
        if (excess := len(self) - self._capacity) > 0:
            self.dropped += excess
            self.remove(list(islice(self._queue, excess)))
