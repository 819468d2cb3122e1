"""Lists the files that a scenario's demand depends on."""

import re
from pathlib import Path

from roadword.harness.scenario import Matrix, Traces
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema, load_schema

# Hidden files, documentation, and what file managers leave in a directory.
IGNORED_NAME = re.compile(r"\.|~\$|__macosx$|(readme|licen[cs]e)\b|thumbs\.db$|desktop\.ini$", re.IGNORECASE)


def list_trace_files(settings: Traces) -> list[Path]:
    """Return `settings.file`, or the files at any depth in it if it is a directory."""
    if not (root := Path(settings.file)).is_dir():
        return [root]
    return [
        path
        for path in sorted(root.rglob("*"))
        if path.is_file()
        and not any(map(IGNORED_NAME.match, path.relative_to(root).parts))
        and str(path) != settings.schema
    ]


def list_demand_files(settings: Matrix | Traces) -> list[Path]:
    """Return every file that `settings` names. Raise RoadwordError if one is missing."""
    if isinstance(settings, Traces):
        paths = list_trace_files(settings) + [Path(name) for name in [settings.schema] if name]
    else:
        paths = [Path(name) for name in (settings.file, settings.zones, settings.schema) if name]
    for path in paths:
        if not path.is_file():
            cause = "a directory, not a file" if path.is_dir() else "not a regular file"
            raise RoadwordError(f"{path}: {cause if path.exists() else 'no such file'}")
    return paths


def get_file_versions(settings: Matrix | Traces) -> tuple[tuple[Path, int, int], ...]:
    """Return a cache key that changes with any file of `settings`."""
    return tuple((path, (s := path.stat()).st_mtime_ns, s.st_size) for path in list_demand_files(settings))


def load_optional_schema(file: str | None) -> Schema:
    """Return the schema in `file`, or the one that infers everything."""
    return load_schema(Path(file)) if file else Schema()
