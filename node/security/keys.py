"""The fleet's key file: one key per line. The first key seals, and every key opens."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError

FORMAT = 1
MAX_SECRET_CHARACTERS = 65_535  # the maximum length of an MQTT password
MAX_KEYS = 4  # a foreign frame costs one decryption per key
_KEY_PATTERN = re.compile(r"roadword-key-(\d{1,6}):(.*)", re.IGNORECASE)
_FILE_HEADER = "# Roadword fleet keys. Keep them secret. The first seals, and all of them open.\n"


class KeyLocation(Protocol):
    @property
    def fleet_key_file(self) -> Path: ...


def compute_fingerprint(key: bytes) -> str:
    """Return 8 hex digits that identify `key` without revealing it."""
    return hashlib.blake2b(key, digest_size=4, person=b"roadword key").hexdigest()


def parse_keys(text: str, source: object) -> list[bytes]:
    """Return the keys in `text`. Errors name `source` and never quote a line, which may contain a key."""
    if len(text) > MAX_SECRET_CHARACTERS:
        raise RoadwordError(f"{source}: over the limit of 64 kB for a key file")
    keys: list[bytes] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        match = _KEY_PATTERN.fullmatch(line)
        if match and int(match[1]) > FORMAT:
            raise RoadwordError(f"{source}: key format {match[1]} needs a newer Roadword")
        if not (match and re.fullmatch("[0-9a-fA-F]{72}", match[2])):
            raise RoadwordError(f"{source}: line {line_number} is not a fleet key")
        key = bytes.fromhex(match[2][:64])
        if compute_fingerprint(key) != match[2][64:].lower():
            raise RoadwordError(f"{source}: the key on line {line_number} is mistyped or damaged")
        keys.append(key)
    if not 1 <= len(keys := list(dict.fromkeys(keys))) <= MAX_KEYS:
        raise RoadwordError(f"{source}: contains {len(keys)} keys; expected 1 to {MAX_KEYS}")
    return keys


def format_keys(keys: Sequence[bytes]) -> str:
    """Return the text of a key file that contains `keys`."""
    return _FILE_HEADER + "".join(
        f"roadword-key-{FORMAT}:{key.hex()}{compute_fingerprint(key)}\n" for key in keys
    )


def read_keys(path: Path) -> list[bytes]:
    """Return the keys in the file `path`. Raise `RoadwordError` if it is unreadable or invalid."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return parse_keys(file.read(MAX_SECRET_CHARACTERS + 1), path)
    except FileNotFoundError as error:
        raise RoadwordError(f"{path}: no fleet key; `roadword init` creates one or joins a fleet") from error
    except OSError as error:
        raise RoadwordError(f"{path}: {error.strerror}") from error


def read_fleet_keys(paths: KeyLocation) -> list[bytes]:
    """Return the keys in `paths.fleet_key_file`."""
    return read_keys(paths.fleet_key_file)


@contextmanager
def open_secret(path: Path) -> Iterator[BinaryIO]:
    """As `open_atomic`, but the file has mode 0600 from its creation, so no other user can open it."""
    previous_umask = os.umask(0o077)
    try:
        with open_atomic(path) as file:
            yield file
    finally:
        os.umask(previous_umask)


def write_secret(path: Path, text: str) -> None:
    """Write `text` to `path` with `open_secret`, and create its directory with mode 0700."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open_secret(path) as file:
        file.write(text.encode())
