"""The office's only authoritative state: its keys, its devices and the current manifest, in one file."""

import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

import msgspec
from msgspec import Struct, field

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import HTTP_TOKEN, NAME_PATTERN, Paths
from roadword.node.office.config import CONFIG_FILENAME, REGISTRY
from roadword.node.security.authority import Authority
from roadword.node.security.encryption import generate_key
from roadword.node.security.enrollment import Enrollment
from roadword.node.security.key_tree import MAX_DEVICES
from roadword.node.security.keys import write_secret
from roadword.node.security.manifest import Key, Rollout, encode_manifest

FORMAT = 1
MAX_RETIRED_KEYS = 8


class EnrolledDevice(Struct, omit_defaults=True):
    name: str
    enrolled_s: int  # Unix time
    revoked_s: int | None = None


class RetiredKey(Struct):
    key: Key
    retired_s: int


class Registry(Struct):
    format: int
    seed: Key
    fleet_key: Key
    allows_shared_key: bool = True  # until the first rotation
    retired_keys: list[RetiredKey] = field(default_factory=list)  # newest first; for retained statuses
    devices: list[EnrolledDevice] = field(default_factory=list)  # by device index, which is never reused
    rollout: Rollout = Rollout()
    version: int = 0
    manifest: bytes = b""

    @property
    def authority(self) -> Authority:
        return Authority(self.seed)

    def find_device(self, name: str) -> int:
        """Return the index of the latest enrollment of `name`, in any letter case."""
        indexes = self._index_names()
        if name.lower() not in indexes:
            matches = get_close_matches(name.lower(), indexes, 1)
            hint = f"; did you mean {self.devices[indexes[matches[0]]].name}?" if matches else ""
            raise RoadwordError(f"no device named {name!r} is enrolled{hint}")
        return indexes[name.lower()]

    def enroll_device(self, name: str) -> Enrollment:
        """Add the device `name`, and return its enrollment. The manifest does not change."""
        if not re.match(NAME_PATTERN, name):
            raise RoadwordError(f"NAME must be 1 to 64 of A-Z, a-z, 0-9, '_', '.' and '-', not {name!r}")
        index = self._index_names().get(name.lower())
        if index is not None and self.devices[index].revoked_s is None:
            hint = "choose another name, or revoke it to reuse this one"
            if self.allows_shared_key:
                hint += ", which also excludes every node that is not enrolled yet"
            raise RoadwordError(f"{self.devices[index].name} is enrolled already; {hint}")
        if len(self.devices) >= MAX_DEVICES:
            raise RoadwordError(f"the office has reached its limit of {MAX_DEVICES:,} enrollments")
        self.devices.append(EnrolledDevice(name, int(time.time())))
        return self.authority.create_enrollment(name, len(self.devices) - 1, self.manifest)

    def revoke_devices(self, names: Sequence[str]) -> bool:
        """Revoke `names` and rotate the key. Return False if all of them were revoked already."""
        devices = [self.devices[self.find_device(name)] for name in names]
        if not (devices := [device for device in devices if device.revoked_s is None]):
            return False
        for device in devices:
            device.revoked_s = int(time.time())
        self.rotate_key()
        return True

    def rotate_key(self) -> None:
        """Issue a manifest with a new fleet key."""
        self.retired_keys = [RetiredKey(self.fleet_key, int(time.time())), *self.retired_keys]
        del self.retired_keys[MAX_RETIRED_KEYS:]
        self.fleet_key, self.allows_shared_key = generate_key(), False
        self.issue_manifest()

    def issue_manifest(self) -> None:
        """Sign the next version of the manifest, from the current key, devices and rollout."""
        revoked_indexes = [index for index, device in enumerate(self.devices) if device.revoked_s is not None]
        manifest = self.authority.issue_manifest(
            self.version + 1, self.fleet_key, revoked_indexes, self.rollout, self.allows_shared_key
        )
        self.version, self.manifest = manifest.version, encode_manifest(manifest)

    def _index_names(self) -> dict[str, int]:
        return {device.name.lower(): index for index, device in enumerate(self.devices)}


class _Header(Struct):
    format: int


def create_office(directory: Path, fleet_key: bytes | None) -> Registry:
    """Create an office in `directory`, which starts with `fleet_key` or a new key."""
    paths = Paths(directory / CONFIG_FILENAME, directory, directory)
    template = Path(__file__).with_name(CONFIG_FILENAME).read_text()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_registry(paths):
        if paths.get_secret_path(REGISTRY).exists():
            raise RoadwordError(f"{directory} is an office already")
        if paths.file.exists() and paths.file.read_bytes() != template.encode():
            raise RoadwordError(f"{paths.file} exists already; an office needs a directory of its own")
        registry = Registry(FORMAT, generate_key(), fleet_key or generate_key())
        registry.issue_manifest()
        write_secret(paths.file, template)
        write_secret(paths.get_secret_path(HTTP_TOKEN), secrets.token_urlsafe(32) + "\n")
        save_registry(paths, registry)
    return registry


def read_registry(paths: Paths) -> Registry:
    """Return the registry of the office at `paths`. Raises RoadwordError if it is invalid."""
    data = (path := paths.get_secret_path(REGISTRY)).read_bytes()
    try:
        if (version := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise RoadwordError(f"{path}: registry format {version} needs a newer Roadword")
        return msgspec.json.decode(data, type=Registry)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RoadwordError(f"{path}: damaged ({error}); restore it from the latest backup") from error


def save_registry(paths: Paths, registry: Registry) -> None:
    """Replace the stored registry atomically. Hold `lock_registry` from the read until this returns."""
    write_secret(paths.get_secret_path(REGISTRY), msgspec.json.encode(registry).decode() + "\n")


@contextmanager
def lock_registry(paths: Paths) -> Iterator[None]:
    """Exclude other writers of the registry and of the update files at `paths`."""
    descriptor = os.open(paths.file.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
