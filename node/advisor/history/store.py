"""The site directory: the manifest `site.json`, and the values and checksum files that it refers to.

Replacing the manifest commits a change atomically, so readers need no lock. Writers lock the directory.
"""

import fcntl
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history.events import MAX_EVENTS, DeletedEvent, Event, Revision
from roadword.node.advisor.history.integrity import CHECKSUM, compute_checksums
from roadword.node.advisor.history.sensor_locations import SensorLocation
from roadword.node.advisor.history.time_grid import TimeGrid
from roadword.node.advisor.history.variables import MAX_VARIABLES, Values, Variable
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema

VERSION = 2
MANIFEST = "site.json"
MANIFEST_BACKUP = "site.backup.json"
MAX_EVICTION_RECORDS = 100
DEFAULT_LIMIT_MB = 2048
CELL = np.dtype("<f4")
BLOCK_CELLS = 1 << 20


class DamagedSiteError(RoadwordError):
    """The site's file `path` fails verification because of `cause`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path}: damaged: {cause}; `roadword history repair {path.parent}` recovers what is intact"


class Eviction(msgspec.Struct, frozen=True):
    """A removal of the oldest steps at the size limit."""

    time_s: int
    cause: Literal["ageing", "import"]
    step_count: int
    first_step_s: int
    last_step_s: int

    def format_message(self, grid: TimeGrid) -> str:
        """Return a description of this eviction, with times formatted by `grid`."""
        return (
            f"evicted {self.step_count:,} steps, {grid.format(self.first_step_s)} to "
            f"{grid.format(self.last_step_s)}, at the size limit ({self.cause}, {grid.format(self.time_s)})"
        )


class VersionHeader(msgspec.Struct, frozen=True):
    version: int


class Manifest(VersionHeader, frozen=True):
    """The content of `site.json`."""

    grid: TimeGrid
    limit_mb: float = DEFAULT_LIMIT_MB
    generation: int = 0
    width: int = 0  # cells in a stored row: the variables, then spare columns
    variables: tuple[Variable, ...] = ()
    places: dict[str, SensorLocation] = {}
    adjacency: tuple[tuple[str, str], ...] = ()
    events: tuple[Event, ...] = ()
    revisions: dict[str, tuple[Revision, ...]] = {}  # by event id; only `Site.record` adds them
    schemas: dict[str, Schema] = {}  # of imported files, by a hash of their headings
    evicted_steps: int = 0  # since the site was created
    evictions: tuple[Eviction, ...] = ()  # the most recent, oldest first
    street_names: dict[str, str] = {}  # by sensor, from imports
    map_street_names: dict[str, str] = {}  # by sensor, from a roadside unit's map
    deleted_events: tuple[DeletedEvent, ...] = ()  # the most recent, oldest first

    @property
    def values_file(self) -> str:
        """The name of this generation's values file."""
        return f"values-{self.generation}.f32"

    @property
    def checksums_file(self) -> str:
        """The name of this generation's checksums file."""
        return f"checksums-{self.generation}.u64"

    @property
    def has_checksums(self) -> bool:
        """Whether this format version has a checksums file."""
        return self.version >= 2

    def get_width(self, variable_count: int) -> int:
        """Return the row width for `variable_count` variables. Spare columns are used before widening."""
        return self.width if 0 < variable_count <= self.width else compute_row_width(variable_count)

    def get_max_steps(self, width: int) -> int:
        """Return the number of rows of `width` cells that fit in `limit_mb`."""
        return max(1, int(self.limit_mb * 2**20) // (width * CELL.itemsize))


def compute_row_width(variable_count: int) -> int:
    """Return the row width for `variable_count` variables, including spare columns."""
    if variable_count > MAX_VARIABLES:
        raise RoadwordError(f"a site holds at most {MAX_VARIABLES:,} variables, not {variable_count:,}")
    return variable_count + max(4, variable_count // 8)


def get_block_rows(width: int) -> int:
    """Return the number of rows of `width` cells to process at a time."""
    return max(1, BLOCK_CELLS // max(1, width))


def record_eviction(manifest: Manifest, step_count: int, cause: Literal["ageing", "import"]) -> Manifest:
    """Return `manifest` with a record that `cause` evicted the first `step_count` steps of its grid."""
    grid = manifest.grid
    eviction = Eviction(int(time.time()), cause, step_count, grid.start_s, grid.get_time_s(step_count - 1))
    evictions = (*manifest.evictions, eviction)[-MAX_EVICTION_RECORDS:]
    return replace(manifest, evicted_steps=manifest.evicted_steps + step_count, evictions=evictions)


def has_site_files(directory: Path) -> bool:
    """Return whether `directory` contains a site's files other than its manifest."""
    return any(any(directory.glob(name)) for name in ("values-*.f32", "checksums-*.u64", MANIFEST_BACKUP))


def read_manifest(directory: Path) -> bytes:
    """Return the bytes of the manifest in `directory`."""
    try:
        return (directory / MANIFEST).read_bytes()
    except FileNotFoundError, NotADirectoryError:
        if has_site_files(directory):
            raise DamagedSiteError(directory / MANIFEST, "the file is missing") from None
        raise RoadwordError(f"{directory}: not a site; `roadword history import` creates one") from None


def encode_manifest(manifest: Manifest) -> bytes:
    """Encode `manifest` as JSON whose last member is the CRC-32 of the preceding bytes."""
    body = msgspec.json.encode(manifest)[:-1]
    return b'%s,"crc32":%d}' % (body, zlib.crc32(body))


def decode_manifest(directory: Path, content: bytes) -> Manifest:
    """Verify and decode the manifest `content`. Errors name `directory`."""
    path = directory / MANIFEST
    body, _, trailer = content.rpartition(b',"crc32":')
    checksum = re.fullmatch(rb"(\d{1,10})}\s*", trailer)
    if checksum and int(checksum[1]) != zlib.crc32(body):
        raise DamagedSiteError(path, "its checksum does not match")
    try:
        version = msgspec.json.decode(content, type=VersionHeader).version
        if version > VERSION:
            raise RoadwordError(f"{directory}: a newer Roadword wrote this site (format {version}); upgrade")
        manifest = msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedSiteError(path, str(error)) from None
    if manifest.has_checksums and not checksum:
        raise DamagedSiteError(path, "its checksum is missing")
    if manifest.grid.step_s < 1 or manifest.grid.steps < 0 or manifest.width < len(manifest.variables):
        raise DamagedSiteError(path, f"invalid {manifest.grid} or width={manifest.width}")
    return manifest


def map_values(directory: Path, manifest: Manifest) -> Values:
    """Memory-map the values file of `manifest` read-only, without the spare columns."""
    shape = (manifest.grid.steps, manifest.width)
    if not all(shape):
        return np.empty((shape[0], len(manifest.variables)), CELL)
    path = directory / manifest.values_file
    try:
        return np.asarray(np.memmap(path, CELL, "r", shape=shape))[:, : len(manifest.variables)]
    except ValueError:
        raise DamagedSiteError(path, f"it has fewer than the {shape[0]:,} rows in {MANIFEST}") from None


def commit_manifest(directory: Path, manifest: Manifest, update_backup: bool = True) -> None:
    """Atomically write `manifest`. `update_backup` may be false if only steps were added.

    Both files are written before either is renamed, so a full disk commits nothing. The manifest is renamed
    first.
    """
    if len(manifest.events) > MAX_EVENTS:
        raise RoadwordError(f"a site holds at most {MAX_EVENTS:,} events")
    content = encode_manifest(manifest)
    with ExitStack() as stack:
        for name in (MANIFEST_BACKUP, MANIFEST) if update_backup else (MANIFEST,):
            file = stack.enter_context(open_atomic(directory / name))
            file.write(content)
            file.flush()


def upgrade_format(directory: Path, manifest: Manifest) -> Manifest:
    """Add checksums to a version-1 site. The caller must hold the lock and have verified the values."""
    if manifest.has_checksums:
        return manifest
    if manifest.width:
        block_rows, times_s = get_block_rows(manifest.width), manifest.grid.times_s()
        with (
            (directory / manifest.values_file).open("rb") as values,
            open_atomic(directory / manifest.checksums_file) as checksums,
        ):
            for start in range(0, len(times_s), block_rows):
                block_times_s = times_s[start : start + block_rows]
                rows = np.fromfile(values, CELL, len(block_times_s) * manifest.width)
                checksums.write(compute_checksums(rows.reshape(-1, manifest.width), block_times_s).data)
    manifest = replace(manifest, version=VERSION)
    commit_manifest(directory, manifest)
    return manifest


def rewrite_values(directory: Path, manifest: Manifest, values: Values) -> Manifest:
    """Commit `values` as a new generation, padded with NaN to the shape of `manifest`; return the new
    manifest.

    Only the generation of `manifest` is deleted, because the files of any other may be recoverable.
    """
    previous = manifest
    manifest = replace(manifest, version=VERSION, width=manifest.get_width(len(manifest.variables)))
    while manifest.generation == previous.generation or (directory / manifest.values_file).exists():
        manifest = replace(manifest, generation=manifest.generation + 1)
    block_rows, times_s = get_block_rows(manifest.width), manifest.grid.times_s()
    checksums = np.empty(len(times_s), CHECKSUM)
    try:
        with open_atomic(directory / manifest.values_file) as file:
            for start in range(0, manifest.grid.steps, block_rows):
                block = np.full((min(block_rows, manifest.grid.steps - start), manifest.width), np.nan, CELL)
                source = values[start : start + len(block)]
                block[: len(source), : source.shape[1]] = source
                file.write(block.data)
                rows = slice(start, start + block_rows)
                checksums[rows] = compute_checksums(block, times_s[rows])
        with open_atomic(directory / manifest.checksums_file) as file:
            file.write(checksums.data)
        _fsync_directory(directory)  # after a power loss, the manifest must not refer to missing files
        commit_manifest(directory, manifest)
    except BaseException:
        path = directory / MANIFEST
        if not path.exists() or path.read_bytes() != encode_manifest(manifest):
            _delete_generation(directory, manifest)
        raise
    _fsync_directory(directory)
    _delete_generation(directory, previous)
    for path in directory.glob(".*.partial"):
        path.unlink()
    return manifest


def _delete_generation(directory: Path, manifest: Manifest) -> None:
    for name in manifest.values_file, manifest.checksums_file:
        (directory / name).unlink(missing_ok=True)


def require_empty_directory(directory: Path) -> None:
    """Raise RoadwordError if `directory` contains visible files or the remains of a site."""
    if has_site_files(directory):
        raise DamagedSiteError(directory / MANIFEST, "the file is missing")
    if any(not path.name.startswith((".", "lost+found")) for path in directory.iterdir()):
        raise RoadwordError(f"{directory}: not a site, and not empty; choose a new directory")


@contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _fsync_directory(directory: Path) -> None:
    """Call fsync on `directory`. A failure raises, so that the previous generation is not deleted."""
    with _open_directory(directory) as descriptor:
        os.fsync(descriptor)


@contextmanager
def lock_for_writing(directory: Path) -> Iterator[None]:
    """Lock `directory` against other processes and threads. The kernel releases the lock on process exit."""
    with _open_directory(directory) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
