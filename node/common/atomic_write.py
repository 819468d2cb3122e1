"""Atomic, durable file replacement."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from roadword.node.common.errors import RoadwordError


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that is synced and renamed to `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        raise RoadwordError(f"{path}: cannot write it: not a regular file")
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise RoadwordError(f"{path}: cannot write it: {error.strerror}") from error
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Call fsync on `directory`, so that a rename inside it survives a power failure."""
    with suppress(OSError):  # some file systems do not support it; the rename has still taken effect
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
