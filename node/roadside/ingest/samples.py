"""Stores the samples behind each recent step, so that its mean is independent of batches and restarts."""

import logging
import math
import sqlite3
from collections.abc import Container
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec

from roadword.node.advisor.history import Reading, Site, Variable
from roadword.node.daemon.storage.sqlite_file import Schema
from roadword.node.roadside.ingest.database import DurableDatabase, get_used_bytes
from roadword.node.roadside.readings import MAX_SAMPLES

log = logging.getLogger(__name__)

type Samples = dict[int | float, float | str]  # by report id, or by the time of a feed record

MAX_BYTES = 1 << 30
STORED_VALUE_KEY = -1.0
SCHEMA = Schema(
    b"RWsm",
    1,
    "CREATE TABLE cells (end_s INTEGER, step_s INTEGER, variable TEXT, samples BLOB NOT NULL,"
    " PRIMARY KEY (end_s, step_s, variable)) WITHOUT ROWID;",
)
_decoder = msgspec.msgpack.Decoder(dict[int | float, float | str])


class Cell(NamedTuple):
    end_s: int  # the time of the step
    variable: str


class MergedCell(NamedTuple):
    reading: Reading  # the mean, or the latest label
    added_count: int
    rejected_count: int


class SampleStore:
    """Not thread-safe. Merging is idempotent, so a replayed or redelivered sample counts once."""

    def __init__(self, path: Path) -> None:
        self._database = DurableDatabase(path, SCHEMA)

    def merge_samples(
        self, site: Site, batch: dict[Cell, Samples], estimated_names: Container[str]
    ) -> dict[Cell, MergedCell]:
        """Durably merge `batch`, and return each cell's reading, which the caller must append to `site`.

        In the variables `estimated_names`, a stored value without samples is an estimate, and is replaced.
        """
        step_s, merged, rows = site.grid.step_s, {}, []
        columns = {variable.name: column for column, variable in enumerate(site.variables)}
        with self._database.open_transaction() as connection:
            for cell, incoming in batch.items():
                column = columns.get(cell.variable)
                variable = None if column is None else site.variables[column]
                samples = _load_samples(connection, cell, step_s)
                if not samples and column is not None and cell.variable not in estimated_names:
                    samples = _seed_samples(site, cell, column)
                previous_count, rejected_count = len(samples), 0
                for key, value in incoming.items():
                    if _is_valid(value, variable, samples) and (len(samples) < MAX_SAMPLES or key in samples):
                        samples[key] = value
                    else:
                        rejected_count += 1
                if samples:
                    rows.append((cell.end_s, step_s, cell.variable, msgspec.msgpack.encode(samples)))
                reading = _aggregate_samples(cell, step_s, samples)
                merged[cell] = MergedCell(reading, len(samples) - previous_count, rejected_count)
            connection.executemany("INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?)", rows)
        return merged

    def read_means(self, cells: list[Cell], step_s: int) -> list[Reading]:
        """Return one aggregated reading per element of `cells`, for steps of `step_s` seconds."""
        with self._database.open_transaction() as connection:
            return [_aggregate_samples(c, step_s, _load_samples(connection, c, step_s)) for c in cells]

    def find_report_variables(self, suffix: str) -> set[str]:
        """Return the variables that end in `suffix` and have no sample from the feed or an import."""
        report_names, other_names = set[str](), set[str]()
        query = "SELECT end_s, step_s, variable FROM cells WHERE variable GLOB ?"
        with self._database.open_transaction() as connection:
            for end_s, step_s, name in connection.execute(query, (f"*{suffix}",)):
                if name not in other_names:
                    keys = _load_samples(connection, Cell(end_s, name), step_s)
                    is_other = any(key == STORED_VALUE_KEY or end_s - step_s < key <= end_s for key in keys)
                    (other_names if is_other else report_names).add(name)
        return report_names - other_names

    def delete_expired(self, before_s: float) -> None:
        """Deletes the steps before `before_s`, and then the oldest while the file exceeds MAX_BYTES."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM cells WHERE end_s < ?", (before_s,))
            while get_used_bytes(connection) > MAX_BYTES:
                connection.execute("DELETE FROM cells WHERE end_s = (SELECT min(end_s) FROM cells)")
                log.info("%s: deleted the oldest step's samples at the size limit", self._database.path)

    def close(self) -> None:
        self._database.close()


def _load_samples(connection: sqlite3.Connection, cell: Cell, step_s: int) -> Samples:
    query = "SELECT samples FROM cells WHERE end_s = ? AND step_s = ? AND variable = ?"
    row = connection.execute(query, (cell.end_s, step_s, cell.variable)).fetchone()
    try:
        return _decoder.decode(row[0]) if row else {}
    except msgspec.DecodeError, TypeError, UnicodeError:
        log.warning("the samples of %r at %d are damaged; using the stored mean", cell.variable, cell.end_s)
        return {}


def _seed_samples(site: Site, cell: Cell, column: int) -> Samples:
    """A stored number whose samples are unknown, such as an imported one, counts as one sample."""
    variable, step = site.variables[column], site.grid.step_at(cell.end_s)
    if variable.categorical or variable.hold_steps > 1 or not 0 <= step < site.grid.steps:
        return {}
    value = site.values().item(step, column)
    return {} if math.isnan(value) else {STORED_VALUE_KEY: value}


def _is_valid(value: float | str, variable: Variable | None, samples: Samples) -> bool:
    """A cell holds only labels or only numbers."""
    if samples and isinstance(value, str) != isinstance(next(iter(samples.values())), str):
        return False
    if variable is None:
        return True
    if isinstance(value, str):
        return variable.categorical
    return not variable.categorical and not (value < 0 and variable.congested_when)


def _aggregate_samples(cell: Cell, step_s: int, samples: Samples) -> Reading:
    """The value is NaN if there are no samples."""
    value = samples[max(samples)] if samples else math.nan
    if len(samples) > 1 and not isinstance(value, str):
        value = fmean(map(float, samples.values()))
    return Reading(cell.end_s - step_s + 1, cell.variable, value)
