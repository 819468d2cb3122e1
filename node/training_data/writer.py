"""Appends examples to a file, and resumes one that a power cut truncated."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.training_data.format import (
    FORMAT,
    GROUP,
    LABEL,
    MAX_FILE_BYTES,
    PROBE_BYTES,
    SUMMARY,
    find_invalid_cells,
    is_truncated,
    parse_header,
)
from roadword.node.training_data.migration import add_summary_column

log = logging.getLogger(__name__)


class ExampleWriter:
    """Appends examples. Once the file would exceed `max_bytes`, `full` is set and nothing more is written."""

    def __init__(self, path: Path, features: Sequence[str], goal: str, max_bytes: int | None = None) -> None:
        self.path, self.features, self.full = path, tuple(features), False
        self._max_bytes = MAX_FILE_BYTES if max_bytes is None else min(max_bytes, MAX_FILE_BYTES)
        self._file = path.open("a+b")
        try:
            self._resume_file([LABEL, *features, GROUP], goal)
        except RoadwordError:
            self._file.close()
            raise

    def write(self, matrix: NDArray[np.float32], labels: ArrayLike, group: int) -> None:
        """Append one row of `matrix` for each of `labels`, under the vehicle number `group`."""
        if self.full or not len(matrix):
            return
        cells = np.column_stack([np.asarray(labels), matrix]).astype(np.float32)
        if cells.shape[1] != 1 + len(self.features) or find_invalid_cells(cells, 0).any():
            raise ValueError(f"labels must be from 0 to 1, with {len(self.features)} finite features each")
        rows = "".join([f"{','.join(row)},{group}\n" for row in cells.astype(str).tolist()])
        content = rows.replace(".0,", ",").encode()
        if self._file.tell() + len(content) > self._max_bytes:
            self.full = True
            log.warning("%s has reached its size limit, so no more examples are recorded", self.path)
        else:
            self._write_bytes(content)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_bytes(self, content: bytes) -> None:
        self._file.write(content)
        self._file.flush()

    def _resume_file(self, columns: list[str], goal: str) -> None:
        header = f"# roadword-examples format={FORMAT} goal={goal}\n{','.join(columns)}\n".encode()
        self._file.seek(0)
        start = self._file.read(PROBE_BYTES)
        if header.startswith(start):
            self._write_bytes(header[len(start) :])
            return
        existing = parse_header(self.path, start.decode("utf-8-sig", "replace").splitlines())
        lacks_summary = SUMMARY in columns and SUMMARY not in existing.columns
        expected_columns = [name for name in columns if not (lacks_summary and name == SUMMARY)]
        for part, actual, expected in (
            ("columns", ",".join(existing.columns), ",".join(expected_columns)),
            ("goal", existing.goal, goal),
        ):
            if actual != expected:
                raise RoadwordError(
                    f"{self.path}: it has the {part} {actual}, not {expected}; use a new file"
                )
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(0, size - PROBE_BYTES))
        last_line = self._file.read().rpartition(b"\n")[2]
        if is_truncated(last_line.decode(errors="replace"), existing):
            self._file.seek(self._file.truncate(size - len(last_line)))
        else:
            self._write_bytes(b"\n")
        if lacks_summary:
            self._file.close()
            add_summary_column(self.path, existing, columns.index(SUMMARY))
            self._file = self.path.open("a+b")
