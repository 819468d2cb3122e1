"""Makes a device run the map, model and settings that its manifest names."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.atomic_write import open_atomic, sync_directory
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.fleet.identity import Identity
from roadword.node.daemon.fleet.update_files import get_file_paths, hash_file
from roadword.node.daemon.monitoring.health import Health
from roadword.node.security.manifest import Update, UpdateFile

log = logging.getLogger(__name__)

FORMAT = 1
STATE_FILENAME = "state.json"
MAX_ATTEMPTS = 3  # an update that ends the process this often is not tried again under the same manifest
CONFIRMATION_DELAY_S = 10.0  # until then, a restart returns to the previous files
MIN_BACKOFF_S, MAX_BACKOFF_S = 1.0, 600.0

type Download = Callable[[UpdateFile, Path], Awaitable[None]]  # appends the rest of a file to the path


class _State(msgspec.Struct, frozen=True):
    format: int = FORMAT
    confirmed: Update = Update()  # loaded at the next start
    attempted_version: int = 0  # of the manifest
    attempt_count: int = 0


class Updater:
    """`active` is the update that the node runs. The constructor writes nothing."""

    def __init__(self, directory: Path, identity: Identity, health: Health) -> None:
        self.directory = directory
        self.observers: list[Callable[[], object]] = []  # called when an update has succeeded or failed
        self._identity, self._health = identity, health
        self._state = _State()
        if identity.membership:
            # The manifest names the files too, so a lost state costs only a reload.
            with suppress(OSError, msgspec.DecodeError, UnicodeError):
                self._state = msgspec.json.decode((directory / STATE_FILENAME).read_bytes(), type=_State)
        self.active = self._state.confirmed
        self._has_failed = self._needs_confirmation = False
        self._changed = asyncio.Event()
        identity.observers.append(self._changed.set)

    def get_status(self) -> dict[str, Any]:
        """Return the update's state, the hashes of the running files, and the bytes still to fetch."""
        target = self._get_target()
        state = "current" if target == self.active else "failed" if self._has_failed else "pending"
        missing_bytes = 0
        for path, file in get_file_paths(self.directory, target).items() if state == "pending" else ():
            missing_bytes += file.size - max(map(_get_size, (path, _get_partial_path(path))))
        return {"state": state, "files": self.active.hashes, "missing_bytes": missing_bytes}

    async def run(
        self, download: Download | None, load_update: Callable[[Update], Awaitable[None]], local_map: Path
    ) -> None:
        """Follow the manifest until cancelled. `load_update` must change nothing if it raises."""
        self._download, self._load_update, self._local_map = download, load_update, local_map
        while True:
            self._changed.clear()
            self._has_failed = False
            async with asyncio.TaskGroup() as group:
                task = group.create_task(self._reach_target())
                await self._changed.wait()
                task.cancel()

    def _get_target(self) -> Update:
        return (self._identity.membership and self._identity.membership.update) or self.active

    async def _reach_target(self) -> None:
        if not (membership := self._identity.membership) or not membership.has_key:
            return
        target, backoff_s = self._get_target(), MIN_BACKOFF_S
        self._health.set_warning("update", None)
        while True:
            missing_bytes = self.get_status()["missing_bytes"]
            try:
                if self._needs_confirmation:  # first, because `target` may fail, or never be fetched
                    await self._confirm_update(target)
                if target != self.active:
                    await self._fetch_files(target)
                    await self._attempt_update(target, membership.manifest.version)
                if not self._has_failed:
                    await self._confirm_update(target)
                return
            except (RoadwordError, OSError) as error:
                self._health.set_warning("update", f"{error}; retrying")
            if self.get_status()["missing_bytes"] < missing_bytes:  # the link broke, but had made progress
                backoff_s = MIN_BACKOFF_S
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)

    async def _fetch_files(self, target: Update) -> None:
        self.directory.mkdir(exist_ok=True)
        self._remove_unused_files(target)
        for path, file in get_file_paths(self.directory, target).items():
            if await asyncio.to_thread(hash_file, path) == file.sha256:
                continue
            partial_path = _get_partial_path(path)
            if file is target.map and await asyncio.to_thread(hash_file, self._local_map) == file.sha256:
                await asyncio.to_thread(shutil.copyfile, self._local_map, partial_path)
            elif self._download:
                await self._download(file, partial_path)
            else:
                raise RoadwordError(
                    "the manifest names new files, but there is no [mqtt] table to fetch them"
                )
            if await asyncio.to_thread(hash_file, partial_path) != file.sha256:
                partial_path.unlink()
                raise RoadwordError(f"the fetched file does not have the SHA-256 {file.sha256:.12}")
            await asyncio.to_thread(sync_directory, partial_path)  # fsync also works on a file
            partial_path.replace(path)

    async def _attempt_update(self, target: Update, version: int) -> None:
        attempt_count = self._state.attempt_count if self._state.attempted_version == version else 0
        error = f"it did not complete in {MAX_ATTEMPTS} starts" if attempt_count >= MAX_ATTEMPTS else None
        if not error:
            self._save_state(_State(FORMAT, self._state.confirmed, version, attempt_count + 1))
            try:
                await self._load_update(target)
                self.active, self._needs_confirmation = target, True
            except RoadwordError as load_error:
                error = str(load_error)
                self._save_state(_State(FORMAT, self._state.confirmed))  # the process survived this attempt
        self._has_failed = error is not None
        warning = error and f"the update of manifest {version} failed, so the previous files stay: {error}"
        self._health.set_warning("update", warning)
        for observer in self.observers:
            observer()

    async def _confirm_update(self, target: Update) -> None:
        """Make `active` the update of the next start, and delete the files that `target` does not need."""
        if self._state.confirmed != self.active or self._state.attempt_count:
            await asyncio.sleep(CONFIRMATION_DELAY_S)
            self._save_state(_State(FORMAT, self.active))
            self._remove_unused_files(target)
            self._health.set_warning("update", None)
        self._needs_confirmation = False

    def _save_state(self, state: _State) -> None:
        with open_atomic(self.directory / STATE_FILENAME) as file:
            file.write(msgspec.json.encode(state))
        self._state = state

    def _remove_unused_files(self, target: Update) -> None:
        updates = target, self.active, self._state.confirmed
        used_hashes = {sha256 for update in updates for sha256 in update.hashes.values()}
        for path in self.directory.iterdir():
            if path.name != STATE_FILENAME and path.stem not in used_hashes:
                path.unlink()


def _get_partial_path(path: Path) -> Path:
    return path.with_suffix(".partial")


def _get_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
