"""Stores `Snapshot.tables` as rows of the `state` table, where releases without them ignore the rows."""

import logging
import sqlite3
import zlib
from collections.abc import Mapping

log = logging.getLogger(__name__)

ROW_PREFIX = "table:"
# Writes are rate-limited to reduce flash wear: 2 kB/s at one save in 3 s.
BYTES_PER_SAVE, BURST_BYTES = 6000, 120_000
ROW_COST_BYTES = 2048  # the b-tree and freelist pages that a write dirties
_CRC_BYTES = 4


def _compute_crc(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(_CRC_BYTES)


class TableStore:
    """A row's value is the CRC-32 of the table's name and data, followed by the data.

    Changes are detected by `hash`, which a bytes object caches, so the store references no table.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._hashes: dict[str, int] = {}  # of the stored tables, least recently written first
        self._damaged_row_names: list[str] = []
        self._budget_bytes = BURST_BYTES

    def load(self) -> dict[str, bytes]:
        """Return the stored tables by name. A damaged one is omitted with a warning."""
        tables = {}
        for row_name, value in self._connection.execute(
            "SELECT name, ifnull(CAST(value AS BLOB), x'') FROM state WHERE name GLOB ?", (f"{ROW_PREFIX}*",)
        ):
            name, data = row_name.removeprefix(ROW_PREFIX), value[_CRC_BYTES:]
            if value[:_CRC_BYTES] == _compute_crc(name, data):
                tables[name], self._hashes[name] = data, hash(data)
            else:
                log.warning("the stored table %r is damaged; continuing without it", name)
                self._damaged_row_names.append(row_name)
        return tables

    def write(self, tables: Mapping[str, bytes], final: bool) -> bool:
        """Write the changed `tables`, and return whether any was deferred. A `final` write defers none.

        A stored table that `tables` lacks is kept, so that a run under another policy does not erase it.
        """
        execute, hashes = self._connection.execute, self._hashes
        while self._damaged_row_names:
            execute("DELETE FROM state WHERE name = ?", (self._damaged_row_names.pop(),))
        self._budget_bytes = min(self._budget_bytes + BYTES_PER_SAVE, BURST_BYTES)
        # In this order, a table that changes at every save cannot starve the others.
        names = [name for name in tables if name not in hashes] + [name for name in hashes if name in tables]
        for name in names:
            data = tables[name]
            if hashes.get(name) == hash(data):
                continue
            if self._budget_bytes <= 0 and not final:
                return True
            execute(
                "INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                (ROW_PREFIX + name, _compute_crc(name, data) + data),
            )
            self._budget_bytes -= len(data) + ROW_COST_BYTES
            hashes.pop(name, None)
            hashes[name] = hash(data)
        return False
