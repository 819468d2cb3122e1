"""SHA-256 digests of the inputs that determine a run's result."""

import hashlib
from functools import cache
from pathlib import Path

import roadword

_SOURCE_PACKAGES = ("node", "harness")
# These subpackages cannot affect a simulation's result.
_EXCLUDED_SUBPACKAGES = {"aura", "bench", "cli", "output", "reproduce", "scoring"}


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def compute_source_sha256() -> str:
    """Return the digest of the simulation's source files. Unlike the version, it reflects local edits."""
    digest = hashlib.sha256()
    for directory in (Path(roadword.__file__).parent / name for name in _SOURCE_PACKAGES):
        for path in sorted(directory.rglob("*.py")):
            if path.relative_to(directory).parts[0] not in _EXCLUDED_SUBPACKAGES:
                digest.update(path.read_bytes())
    return digest.hexdigest()
