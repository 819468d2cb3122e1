"""Reads the pairs of adjacent sensors from a list or a matrix."""

import numpy as np

from roadword.node.advisor.importing.event_log import split_list
from roadword.node.common.tabular.numbers import NumberParser
from roadword.node.common.tabular.table import Table

PAIR_NAMES = (
    *(("from", "to"), ("source", "target"), ("upstream", "downstream")),
    *(("sensor", name) for name in ("neighbour", "neighbor", "neighbours", "neighbors")),
)
MAX_PAIRS = 1_000_000


def is_adjacency(table: Table) -> bool:
    """Return whether `table` lists pairs or is a square matrix. This assigns the roles from and to."""
    for names in PAIR_NAMES if not table.get_column("from") else ():
        source, target = (table.find_column([name, name + "sensor", name + "id"]) for name in names)
        if source and target:
            source.role, target.role = "from", "to"
            break
    if table.get_column("from") and table.get_column("to"):
        return True
    headings = [column.name for column in table.columns[1:]]
    return len(headings) == table.row_count > 1 and table.columns[0].to_strings() == headings


def read_adjacency(table: Table) -> list[list[tuple[str, str]]]:
    """Return the pairs in each row of `table`."""
    if not is_adjacency(table):
        raise table.create_error("adjacency needs the columns from and to")
    source, target = table.get_column("from") or table.columns[0], table.get_column("to")
    if target:
        is_list = "neighbo" in target.key
        targets = [split_list(text) if is_list else (text,) for text in target.to_strings()]
        table.ignore_columns(table.get_columns(""), "not a sensor")
    else:
        names, parser = source.to_strings(), NumberParser(table)
        weights = np.column_stack([parser.parse_column(column) for column in table.columns[1:]])
        if (weights > 1).any():
            raise table.create_error("an adjacency matrix holds weights from 0 to 1, not distances")
        if np.count_nonzero(weights > 0) > MAX_PAIRS:
            raise table.create_error(f"over {MAX_PAIRS:,} adjacent pairs")
        targets = [tuple(names[index] for index in np.flatnonzero(row > 0)) for row in weights]
    table.check_encoding([*source.labels, *(target.labels if target else ())])
    rows = zip(source.to_strings(), targets, strict=True)
    return [[(name, other) for other in others if name and other not in ("", name)] for name, others in rows]
