"""A disk cache of converted networks and their baseline delays."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from roadword.node.common.atomic_write import open_atomic

FORMAT_VERSION = 1  # part of each file name, so that a release never opens another format


def get_cached_file(inputs: Iterable[bytes], suffix: str, compute_content: Callable[[], bytes]) -> Path:
    """Return the cached file for `inputs`. On a miss, one process calls `compute_content` under a lock."""
    key = hashlib.sha256(f"{version('libsumo')} {version('eclipse-sumo')}".encode())
    for part in inputs:
        key.update(hashlib.sha256(part).digest())
    path = _get_cache_directory() / f"{FORMAT_VERSION}-{key.hexdigest()[:32]}{suffix}"
    if not path.exists():
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                content = compute_content()
                with open_atomic(path) as file:
                    file.write(content)
    return path


def _get_cache_directory() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = root.absolute() / "roadword" / "sumo"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(_get_temporary_directory().name)
    return directory if os.access(directory, os.W_OK) else Path(_get_temporary_directory().name)


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="roadword-sumo-")
