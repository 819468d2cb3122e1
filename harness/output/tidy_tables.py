"""Joins the result tables of several runs, for CSV files and DataFrames."""

from collections.abc import Iterator, Sequence
from typing import Any

from roadword.harness.results import TABLE_COLUMNS, Experiment

type Points = Sequence[tuple[dict[str, Any], Experiment]]  # a sweep's axis values, or {}, and their results


def list_columns(points: Points, table: str) -> list[str]:
    """Return the axes of `points`, `policy`, `seed`, and then the columns of `table`."""
    return [*points[0][0], "policy", "seed", *TABLE_COLUMNS[table]]


def iter_rows(points: Points, table: str) -> Iterator[list[Any]]:
    """Yield the rows of `table` for every run of `points`."""
    for values, experiment in points:
        for run in experiment.runs:
            for row in run.tables.get(table, ()):
                yield [*values.values(), run.policy, run.seed, *row]
