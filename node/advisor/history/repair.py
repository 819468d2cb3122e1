"""Rebuilds a damaged site from its intact rows, and preserves the original files."""

import itertools
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history import integrity, store, verification
from roadword.node.common.atomic_write import sync_directory
from roadword.node.common.errors import RoadwordError


@dataclass
class RepairResult:
    originals_directory: str | None = None  # None if the site was intact
    manifest_restored: bool = False
    cleared_steps: int = 0


def repair_site(directory: Path) -> RepairResult:
    """Repair the site in `directory`: restore its manifest and set damaged rows to NaN."""
    if not directory.is_dir():
        raise RoadwordError(f"{directory}: not a site")
    with store.lock_for_writing(directory):
        manifest, manifest_restored = _load_manifest(directory)
        if not manifest_restored:
            with suppress(store.DamagedSiteError):
                verification.verify_values(directory, manifest)
                store.upgrade_format(directory, manifest)
                return RepairResult()
        if manifest.width:
            step_count = verification.count_written_rows(directory, manifest)
            manifest = replace(manifest, grid=replace(manifest.grid, steps=step_count))
        result = RepairResult(str(_preserve_originals(directory, manifest)), manifest_restored)
        if not manifest.width:
            store.commit_manifest(directory, manifest)
            return result
        values = np.empty((manifest.grid.steps, len(manifest.variables)), store.CELL)
        blocks = verification.read_blocks(directory, manifest, skip_lost_checksums=True)
        for first_row, rows, damaged in blocks:
            rows[damaged] = np.nan
            values[first_row : first_row + len(rows)] = rows[:, : values.shape[1]]
            result.cleared_steps += int(damaged.sum())
        store.rewrite_values(directory, manifest, values)
        return result


def _load_manifest(directory: Path) -> tuple[store.Manifest, bool]:
    """Return the newest manifest whose values file exists, and whether it is the backup."""
    if not (directory / store.MANIFEST).exists() and not store.has_site_files(directory):
        raise RoadwordError(f"{directory}: not a site")
    cause = f"neither {store.MANIFEST} nor {store.MANIFEST_BACKUP} is readable"
    candidates = []
    for name in store.MANIFEST, store.MANIFEST_BACKUP:
        with suppress(FileNotFoundError, store.DamagedSiteError):
            manifest = store.decode_manifest(directory, (directory / name).read_bytes())
            if not manifest.width or (directory / manifest.values_file).exists():
                candidates.append((manifest, name == store.MANIFEST_BACKUP))
            cause = f"{manifest.values_file} is missing"
    if not candidates:
        raise RoadwordError(f"{directory}: {cause}; restore that from a backup, or import into a new site")
    # An outdated site.json, as from a partial restore, lacks later variables and events.
    manifest, is_backup = max(
        candidates, key=lambda pair: (pair[0].generation, len(pair[0].variables), len(pair[0].events))
    )
    checksums_path = directory / manifest.checksums_file
    if is_backup and checksums_path.exists():  # the backup is not rewritten for each new step
        step_count = max(manifest.grid.steps, checksums_path.stat().st_size // integrity.CHECKSUM.itemsize)
        manifest = replace(manifest, grid=replace(manifest.grid, steps=step_count))
    return manifest, is_backup


def _preserve_originals(directory: Path, manifest: store.Manifest) -> Path:
    candidates = (directory / f"damaged-{number}" for number in itertools.count(1))
    target = next(path for path in candidates if not path.exists())
    target.mkdir()
    for name in store.MANIFEST, store.MANIFEST_BACKUP, manifest.values_file, manifest.checksums_file:
        if (directory / name).exists():
            try:
                os.link(directory / name, target / name)
            except OSError:  # the file system has no hard links
                with (directory / name).open("rb") as source, (target / name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
    sync_directory(target)
    return target
