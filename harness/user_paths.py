"""Resolves file paths from user input."""

import os
from pathlib import Path

from roadword.node.common.errors import RoadwordError


def parse_user_path(path: str | Path, base_directory: Path = Path()) -> Path:
    """Return `path` as an absolute path, with `~` expanded and relative to `base_directory`."""
    if "\0" in str(path):
        raise RoadwordError(f"path {path!r} contains a NUL character")
    # Path.expanduser raises on a file name such as `~old.map`.
    return base_directory.absolute() / os.path.expanduser(path)  # noqa: PTH111
