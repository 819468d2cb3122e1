"""Reads examples files as people save them, one block of rows at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema
from roadword.node.training_data.format import (
    GROUP,
    LABEL,
    SUMMARY,
    UNKNOWN_GOAL,
    check_columns,
    find_invalid_cells,
    is_known_column,
    parse_goal,
)

if TYPE_CHECKING:
    from roadword.node.common.tabular.table import Column, Table


@dataclass(frozen=True)
class ExampleSet:
    features: tuple[str, ...]
    goal: str
    matrix: NDArray[np.float32]  # [examples, features]
    labels: NDArray[np.float64]  # from 0 to 1
    groups: NDArray[np.int64]  # the vehicles, renumbered from 0

    def __len__(self) -> int:
        return len(self.labels)


class _ParsedFile(NamedTuple):
    path: Path
    goal: str
    columns: list[str]
    cells: list[NDArray[np.float32]]  # in blocks
    labels_and_groups: list[NDArray[np.float64]]  # float32 would round these


def read_examples(paths: Iterable[Path]) -> ExampleSet:
    """Return the examples in `paths`. Equal vehicle numbers in two files are the same vehicle."""
    files = [_read_file(Path(path)) for path in paths]
    if any(SUMMARY in file.columns for file in files):
        for file in files:
            if SUMMARY not in file.columns:
                file.columns.append(SUMMARY)
                for index, block in enumerate(file.cells):
                    file.cells[index] = np.pad(block, ((0, 0), (0, 1)))
    first = files[0]
    features = [name for name in first.columns if name not in (LABEL, GROUP)]
    goals = {file.goal: file.path for file in files if file.goal != UNKNOWN_GOAL}
    if len(goals) > 1:
        raise RoadwordError("the goals differ: " + ", ".join(f"{goal} in {goals[goal]}" for goal in goals))
    for file in files:
        if mismatched := set(file.columns) ^ set(first.columns):
            raise RoadwordError(
                f"{file.path} and {first.path} differ in the columns {', '.join(sorted(mismatched))}"
            )
        order = list(map(file.columns.index, features))
        for index, block in enumerate(file.cells):
            file.cells[index] = block.take(order, axis=1)
    labels, vehicles = np.concatenate([block for file in files for block in file.labels_and_groups]).T
    return ExampleSet(
        tuple(features),
        next(iter(goals), UNKNOWN_GOAL),
        np.concatenate([block for file in files for block in file.cells]),
        labels.copy(),
        np.unique(vehicles, return_inverse=True)[1].astype(np.int64),
    )


def _read_file(path: Path) -> _ParsedFile:
    # Imported here, so that a node that only writes examples does not load Arrow.
    from roadword.node.common.tabular.reader import iter_tables

    file, indexes = None, []
    for table in iter_tables(path, Schema(), pad_rows=True):
        if not file:
            names = [column.name.lower().replace(" ", "_") for column in table.columns]
            check_columns(path, names)
            # An unknown column is ignored as notes, unless its first cell is a number.
            indexes = [
                index
                for index, (name, column) in enumerate(zip(names, table.columns, strict=True))
                if is_known_column(name)
                or (name and column.sample and _parse_number(column.sample[0]) is not None)
            ]
            first_line = table.lines[0] if table.lines is not None and table.row_count else math.inf
            goal = parse_goal(path, [text for line, text in table.text_rows if line < first_line])
            file = _ParsedFile(path, goal, [names[index] for index in indexes], [], [])
        for line, text in table.text_rows:
            if parse_goal(path, [text]) not in (UNKNOWN_GOAL, file.goal):
                raise RoadwordError(f"{path}, line {line}: the rows below have another goal")
        cells = _parse_block(table, [table.columns[index] for index in indexes], file.columns)
        file.cells.append(cells.astype(np.float32))
        file.labels_and_groups.append(cells[:, [file.columns.index(LABEL), file.columns.index(GROUP)]])
    assert file
    return file


def _parse_block(table: Table, columns: list[Column], names: list[str]) -> NDArray[np.float64]:
    """Return the cells of `columns`, without a last row that was truncated in mid-write."""
    if not table.is_terminated and table.row_count and not (columns[-1].cells[-1].as_py() or "").strip("\0"):
        table.take_rows(np.arange(table.row_count - 1))
    cells, label = np.empty((table.row_count, len(columns)), order="F"), names.index(LABEL)
    for index, column in enumerate(columns):
        if column.numbers is not None and not column.cells.null_count:
            cells[:, index] = column.numbers
            continue
        numbers = list(map(_parse_number, column.labels))
        for text in (text for text, number in zip(column.labels, numbers, strict=True) if number is None):
            row = column.match_rows(text.__eq__).argmax()
            raise table.create_error(f"{names[index]} is {text[:40]!r}, not a number", row)
        cells[:, index] = np.array(numbers)[column.codes]
    for row, index in np.argwhere(find_invalid_cells(cells, label))[:1]:
        expected = "from 0 to 1" if index == label else "a finite number"
        raise table.create_error(f"{names[index]} is {cells[row, index]:g}, not {expected}", row)
    return cells


def _parse_number(text: str) -> float | None:
    """Parse `text`, where a comma is a decimal mark: the writer uses no thousands separator."""
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text.replace(",", ".")))
    except ValueError:
        return None
