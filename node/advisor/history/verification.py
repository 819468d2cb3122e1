"""Finds damage in a site's values file, without a lock and while a writer may be active."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from roadword.node.advisor.history import integrity, store
from roadword.node.advisor.history.integrity import CHECKSUM, UNSEALED, Checksums, RowMask
from roadword.node.advisor.history.store import DamagedSiteError, Manifest
from roadword.node.advisor.history.variables import Values


class Block(NamedTuple):
    first_row: int
    rows: Values  # with the spare columns
    damaged: RowMask


def verify_values(directory: Path, manifest: Manifest) -> None:
    """Raise DamagedSiteError if a row of `manifest` fails verification.

    A caller without the lock must retry if the manifest has changed in the meantime.
    """
    if not (manifest.grid.steps and manifest.width):
        return
    check_file_sizes(directory, manifest)
    blocks = read_blocks(directory, manifest)
    steps = np.concatenate([block.first_row + np.flatnonzero(block.damaged) for block in blocks])
    if len(steps):
        raise create_damage_error(directory, manifest, steps.tolist())


def create_damage_error(directory: Path, manifest: Manifest, steps: list[int]) -> DamagedSiteError:
    """Return the error that reports the damaged `steps`."""
    first, last = (manifest.grid.format(manifest.grid.get_time_s(step)) for step in (steps[0], steps[-1]))
    cause = f"{len(steps):,} steps from {first} to {last} fail verification"
    return DamagedSiteError(directory / manifest.values_file, cause)


def check_file_sizes(directory: Path, manifest: Manifest) -> None:
    """Raise DamagedSiteError unless the files contain every row of `manifest`, and no later readings.

    An interrupted append may leave empty rows at the end.
    """
    path, steps = directory / manifest.values_file, manifest.grid.steps
    expected_sizes = {path: steps * manifest.width * store.CELL.itemsize}
    if manifest.has_checksums:
        expected_sizes[directory / manifest.checksums_file] = steps * CHECKSUM.itemsize
    for file_path, expected_size in expected_sizes.items():
        if not file_path.exists():
            raise DamagedSiteError(file_path, "the file is missing")
        if file_path.stat().st_size < expected_size:
            raise DamagedSiteError(file_path, f"it has fewer than {expected_size:,} bytes")
    if count_written_rows(directory, manifest) > steps:
        raise DamagedSiteError(path, f"it has readings after the last step in {store.MANIFEST}")


def count_written_rows(directory: Path, manifest: Manifest) -> int:
    """Return the step count of `manifest`, or a higher count if later rows contain readings."""
    cell_count = offset = manifest.grid.steps * manifest.width
    with (directory / manifest.values_file).open("rb") as file:
        file.seek(offset * store.CELL.itemsize)
        while len(cells := np.fromfile(file, store.CELL, store.BLOCK_CELLS)):
            # After a power loss, an uncommitted extension may read as zeros.
            if len(written := np.flatnonzero(~np.isnan(cells) & (cells != 0))):
                cell_count = offset + int(written[-1]) + 1
            offset += len(cells)
    return -(-cell_count // manifest.width)


def read_blocks(directory: Path, manifest: Manifest, skip_lost_checksums: bool = False) -> Iterator[Block]:
    """Yield every row of `manifest`, in blocks. Rows beyond the end of a truncated file are damaged.

    With `skip_lost_checksums`, a row whose checksum is missing or zeroed is only checked for plausibility.
    """
    block_rows, checksums_path = store.get_block_rows(manifest.width), directory / manifest.checksums_file
    if not manifest.has_checksums or (skip_lost_checksums and not checksums_path.exists()):
        checksums_path = Path(os.devnull)
    with (directory / manifest.values_file).open("rb") as values, checksums_path.open("rb") as checksums:
        for first_row in range(0, manifest.grid.steps, block_rows):
            steps = range(first_row, min(first_row + block_rows, manifest.grid.steps))
            block = _read_block(values, checksums, manifest, steps, skip_lost_checksums)
            # A concurrent write can fall between the reads of a row and its checksum. Damage persists.
            for _ in range(3):
                if block.damaged.any():
                    retry = _read_block(values, checksums, manifest, steps, skip_lost_checksums)
                    block = retry._replace(damaged=block.damaged & retry.damaged)
            yield block


def _read_block(
    values: BinaryIO, checksums: BinaryIO, manifest: Manifest, steps: range, skip_lost_checksums: bool
) -> Block:
    first_row, row_count = steps.start, len(steps)
    rows = np.empty((row_count, manifest.width), store.CELL)
    row_bytes = manifest.width * store.CELL.itemsize
    complete_rows = os.preadv(values.fileno(), [rows.data], first_row * row_bytes) // row_bytes
    rows[complete_rows:] = np.nan
    stored: Checksums = np.full(row_count, UNSEALED, CHECKSUM)
    byte_count = os.preadv(checksums.fileno(), [stored.data], first_row * CHECKSUM.itemsize)
    stored[byte_count // CHECKSUM.itemsize :] = UNSEALED
    if skip_lost_checksums:
        stored[stored == 0] = UNSEALED
    times_s = manifest.grid.get_time_s(first_row) + np.arange(row_count) * manifest.grid.step_s
    damaged = stored != integrity.compute_checksums(rows, times_s)
    if (unsealed := stored == UNSEALED).any():
        implausible = integrity.find_implausible_rows(rows, manifest.variables)
        damaged[unsealed] = integrity.include_partly_zeroed_rows(rows, implausible)[unsealed]
    damaged[complete_rows:] = True
    return Block(first_row, rows, damaged)
