"""The examples file is CSV, under one line that gives the format and the goal.

The vehicle is the last column, so a row that was truncated either lacks a cell or has its label and
features intact.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.traffic.features import is_feature_name

FORMAT = 1
LABEL, GROUP = "label", "vehicle"
SUMMARY = "summary"  # a file without this feature predates summaries, so it is 0 in every row
UNKNOWN_GOAL = "unknown"
MAX_FILE_BYTES = 2 << 30
MAX_HEADER_LINES = 50
PROBE_BYTES = 1 << 16  # holds a file's header, or its last row
METADATA_PATTERN = re.compile(
    r"roadword-examples\s+format=(\d{1,9})(?:\s+goal=(.*?))?[\s,;|\"]*$", re.IGNORECASE
)


@dataclass(frozen=True)
class FileHeader:
    goal: str
    columns: list[str]
    line_count: int


def parse_header(path: Path, lines: Sequence[str]) -> FileHeader:
    """Return the header among the first `lines` of the file `path`, in the form that the writer uses."""
    rows = [line.lower().rstrip(",").split(",") for line in lines[:MAX_HEADER_LINES]]
    index = next((index for index, names in enumerate(rows) if LABEL in names), 0)
    check_columns(path, rows[index] if rows else [])
    return FileHeader(parse_goal(path, lines[:index]), rows[index], index + 1)


def parse_goal(path: Path, lines: Sequence[str]) -> str:
    """Return the goal in the first metadata line among `lines` of the file `path`."""
    for metadata in filter(None, (METADATA_PATTERN.search(line[:1000]) for line in lines)):
        if int(metadata[1]) > FORMAT:
            raise RoadwordError(f"{path}: examples format {metadata[1]} is newer than this release reads")
        return metadata[2] or UNKNOWN_GOAL
    return UNKNOWN_GOAL


def check_columns(path: Path, names: list[str]) -> None:
    """Raise RoadwordError unless `names` are distinct, and include the label and the vehicle."""
    if LABEL not in names or GROUP not in names:
        raise RoadwordError(f"{path}: not an examples file: no header row names '{LABEL}' and '{GROUP}'")
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise RoadwordError(f"{path}: the column {duplicates[0]} appears twice")


def is_truncated(last_line: str, header: FileHeader) -> bool:
    """Return whether `last_line` lacks a required cell."""
    last_required = max(column for column, name in enumerate(header.columns) if is_known_column(name))
    return last_line.rstrip(",\0").count(",") < last_required


def is_known_column(name: str) -> bool:
    """Return whether `name` is the label, the vehicle or a feature."""
    return name in (LABEL, GROUP) or is_feature_name(name)


def find_invalid_cells(cells: NDArray[np.floating], label_column: int) -> NDArray[np.bool_]:
    """Return a mask of the `cells` that are not finite as float32, or are labels outside 0 to 1."""
    # Tested after rounding: the largest float32 is written as a decimal just above it.
    with np.errstate(over="ignore"):
        is_invalid: NDArray[np.bool_] = ~np.isfinite(cells.astype(np.float32))
    is_invalid[:, label_column] |= (cells[:, label_column] < 0) | (cells[:, label_column] > 1)
    return is_invalid
