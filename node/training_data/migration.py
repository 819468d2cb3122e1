"""Adds the `summary` column to an examples file that was written without it."""

import stat
from pathlib import Path

from roadword.node.common.atomic_write import open_atomic
from roadword.node.training_data.format import SUMMARY, FileHeader


def add_summary_column(path: Path, header: FileHeader, column_index: int) -> None:
    """Rewrite the comma-separated file `path` atomically, with a column of zeros at `column_index`."""
    mode = stat.S_IMODE(path.stat().st_mode)
    with path.open("rb") as source, open_atomic(path) as target:
        Path(target.name).chmod(mode)
        header_line = None
        for number, line in enumerate(source, 1):
            if number == header.line_count:
                header_line = line
            cells = line.split(b",", column_index)
            is_comment = line.startswith(b"# ") or not line.strip(b', "\r\n')
            if header_line and len(cells) > column_index and not is_comment:
                cells.insert(column_index, SUMMARY.encode() if line == header_line else b"0")
            target.write(b",".join(cells))
