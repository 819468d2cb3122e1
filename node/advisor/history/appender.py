"""Appends readings to a site's values file in place."""

import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history import store, verification
from roadword.node.advisor.history.integrity import CHECKSUM, UNSEALED, compute_checksums
from roadword.node.advisor.history.time_grid import DAY_S, Ints, TimeGrid
from roadword.node.advisor.history.variables import (
    MAX_VARIABLES,
    Variable,
    encode_labels,
    group_by_vehicle_count,
    infer_variable,
    mask_stale_values,
)
from roadword.node.common.errors import RoadwordError

log = logging.getLogger(__name__)

MAX_SKEW_S = 60
MAX_NAME_LENGTH = 200
RETAINED_FRACTION = 0.9  # of the size limit, so that eviction is infrequent
MIN_RETENTION_S = 365 * DAY_S  # the history that must still fit after rows are widened
STARTUP_S, STARTUP_RETENTION_S = 7 * DAY_S, 30 * DAY_S  # the same, while sensors are first connected
MAX_VALUE = float(np.finfo(np.float32).max)
type Cell = tuple[float, int, float]  # time, column and value


class Reading(NamedTuple):
    """One value of one variable, at Unix time `time_s`."""

    time_s: float
    variable: str | Variable  # for a new variable given by name, sensor and quantity are inferred
    value: float | str


class Appender:
    """Caches lookups for one tuple of `variables`, so that an append costs O(number of readings)."""

    def __init__(self, variables: tuple[Variable, ...]) -> None:
        self.variables = variables
        self.columns = {variable.name: column for column, variable in enumerate(variables)}
        self._groups = group_by_vehicle_count(variables)

    def append(self, directory: Path, old: store.Manifest, readings: Iterable[Reading], now_s: float) -> int:
        """Write `readings` up to `now_s` (Unix seconds) to the site whose manifest is `old`, and return the
        number stored. The caller must hold the write lock.
        """
        in_range = sorted((r for r in readings if 0 < r.time_s <= now_s + MAX_SKEW_S), key=lambda r: r.time_s)
        grid = old.grid
        if in_range and not grid.steps:
            grid = replace(grid, start_s=int(-(-in_range[0].time_s // grid.step_s) * grid.step_s))
        in_range = [r for r in in_range if r.time_s > grid.get_time_s(-1)]
        if not in_range:
            return 0
        max_width = _get_max_width(old, max(grid.steps, _get_step(grid, in_range[-1].time_s) + 1))
        variables, cells = self._to_cells(in_range, can_add=True)
        if len(variables) > min(max_width, MAX_VARIABLES):
            # Admitting a subset would use up the columns that later sensors need.
            variables, cells = self._to_cells(in_range, can_add=False)
        if not cells:
            return 0
        grid = replace(grid, steps=max(grid.steps, _get_step(grid, cells[-1][0]) + 1))
        times_s, columns, values = (np.array(part) for part in zip(*cells, strict=True))
        steps = grid.ceil_to_steps(np.ceil(times_s).astype(np.int64))
        if not old.has_checksums:
            verification.verify_values(directory, old)
            old = store.upgrade_format(directory, old)
        if old.width:
            verification.check_file_sizes(directory, old)
        width = min(old.get_width(len(variables)), max_width)
        new = replace(old, grid=grid, variables=variables, width=width)
        new = _resize_site(directory, old, new, steps)
        steps -= grid.step_at(new.grid.start_s)
        groups = self._groups if variables == self.variables else group_by_vehicle_count(variables)
        written_columns, retained = set(columns.tolist()), steps >= 0
        rows, row_indices = np.unique(steps[retained], return_inverse=True)
        stored = np.memmap(directory / new.values_file, store.CELL, "r+", shape=(new.grid.steps, new.width))
        checksums = np.memmap(directory / new.checksums_file, CHECKSUM, "r+", shape=new.grid.steps)
        block, row_times_s = np.array(stored[rows]), new.grid.start_s + rows * new.grid.step_s
        sealed = checksums[rows] != UNSEALED
        if (damaged := sealed & (checksums[rows] != compute_checksums(block, row_times_s))).any():
            raise verification.create_damage_error(directory, new, rows[damaged].tolist())
        block[row_indices, columns[retained]] = values[retained]
        zero_columns = set(np.flatnonzero((block == 0).any(axis=0)).tolist())
        groups = [group for group in groups if not zero_columns.isdisjoint(group[0])]
        mask_stale_values(block, [g for g in groups if not written_columns.isdisjoint(g[0] + g[1])])
        # A row and its checksum cannot change atomically, so the row is durably unsealed in between.
        if sealed.any():
            checksums[rows] = UNSEALED
            checksums.flush()
        stored[rows] = block
        stored.flush()
        checksums[rows] = compute_checksums(block, row_times_s)
        return int(retained.sum())

    def _to_cells(self, readings: list[Reading], can_add: bool) -> tuple[tuple[Variable, ...], list[Cell]]:
        """Return the updated variables, and a cell per valid reading. `can_add` admits new variables."""
        variables, new_columns, cells = list(self.variables), dict[str, int](), []
        for time_s, key, value in readings:
            name = key if isinstance(key, str) else key.name
            is_label = isinstance(value, str)
            if not _is_storable(value):
                continue
            column = self.columns.get(name, new_columns.get(name, len(variables)))
            if column < len(variables):
                variable = variables[column]
            elif can_add and 0 < len(name) <= MAX_NAME_LENGTH:
                variable = infer_variable(name, is_label) if isinstance(key, str) else key
            else:
                continue
            if variable.categorical != is_label or variable.retired:
                continue
            if isinstance(value, str):
                try:
                    variable, (value,) = encode_labels(variable, [value.strip()])
                except RoadwordError:
                    continue
            elif value < 0 and variable.congested_when:
                continue
            new_columns[name] = column
            variables[column : column + 1] = [variable]
            cells.append((time_s, column, value))
        return tuple(variables), cells


def _is_storable(value: float | str) -> bool:
    return 0 < len(value.strip()) <= MAX_NAME_LENGTH if isinstance(value, str) else abs(value) <= MAX_VALUE


def _get_step(grid: TimeGrid, time_s: float) -> int:
    return -((grid.start_s - math.ceil(time_s)) // grid.step_s)


def _get_max_width(old: store.Manifest, step_count: int) -> int:
    """Return the largest row width at which `step_count` steps and the minimum retention period both fit.

    A step under a minute counts as a minute, so that such a site is not limited to very few variables.
    """
    retention_s = STARTUP_RETENTION_S if old.grid.steps * old.grid.step_s < STARTUP_S else MIN_RETENTION_S
    required_steps = max(step_count if old.grid.steps else 1, retention_s // max(60, old.grid.step_s))
    width = int(old.limit_mb * 2**20 * RETAINED_FRACTION) // (required_steps * store.CELL.itemsize)
    return max(width, old.width, store.compute_row_width(1))


def _resize_site(directory: Path, old: store.Manifest, new: store.Manifest, steps: Ints) -> store.Manifest:
    """Commit the steps and variables of `new`, filled with NaN. `steps` are about to be written."""
    if new == old:
        return old
    capacity, added_steps = new.get_max_steps(new.width), np.unique(steps[steps >= old.grid.steps])
    if new.width == old.width and new.grid.steps <= max(capacity, old.grid.steps):
        if new.grid.steps > old.grid.steps:
            _append_nan_rows(directory, new, old.grid.steps, added_steps)
        store.commit_manifest(directory, new, update_backup=new.variables != old.variables)
        return new
    retained_count = max(1, int(capacity * RETAINED_FRACTION))
    drop_count = new.grid.steps - retained_count if new.grid.steps > capacity else 0
    evicted_count = min(drop_count, old.grid.steps)
    empty_count = new.grid.steps - old.grid.steps - len(added_steps)
    if evicted_count and (empty_count > capacity * (1 - RETAINED_FRACTION) or len(added_steps) > capacity):
        raise RoadwordError(
            f"{directory}: a reading at {new.grid.format(new.grid.end_s)} would evict {evicted_count:,} "
            f"steps at the {new.limit_mb:g} MB limit; check the clock, or raise the limit with "
            "`roadword history import --limit-mb`"
        )
    verification.verify_values(directory, old)  # a rewrite would give damaged rows valid checksums
    if evicted_count:
        new = store.record_eviction(new, evicted_count, "ageing")
    grid = replace(new.grid, start_s=new.grid.get_time_s(drop_count), steps=new.grid.steps - drop_count)
    new = store.rewrite_values(
        directory, replace(new, grid=grid), store.map_values(directory, old)[drop_count:]
    )
    if evicted_count:
        log.warning("%s: %s", directory, new.evictions[-1].format_message(grid))
    return new


def _append_nan_rows(directory: Path, manifest: store.Manifest, first_step: int, unsealed: Ints) -> None:
    """Write NaN rows and their checksums from `first_step` to the end of the grid.

    The file is not left sparse, so that a full disk raises here instead of causing SIGBUS in the memory map.
    """
    grid, block_rows = manifest.grid, store.get_block_rows(manifest.width)
    with (
        (directory / manifest.values_file).open("r+b") as values_file,
        (directory / manifest.checksums_file).open("r+b") as checksums_file,
    ):
        values_file.seek(first_step * manifest.width * store.CELL.itemsize)
        checksums_file.seek(first_step * CHECKSUM.itemsize)
        for start in range(first_step, grid.steps, block_rows):
            steps = np.arange(start, min(start + block_rows, grid.steps))
            rows = np.full((len(steps), manifest.width), np.nan, store.CELL)
            checksums = compute_checksums(rows, grid.start_s + steps * grid.step_s)
            checksums[np.isin(steps, unsealed)] = UNSEALED
            values_file.write(rows.data)
            checksums_file.write(checksums.data)
        for file in values_file, checksums_file:
            file.flush()
        for file in values_file, checksums_file:
            os.fdatasync(file.fileno())
