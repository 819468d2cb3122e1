"""Holds each reading of a coarse series for its variable's `hold_steps`, without storing the result."""

from collections.abc import Sequence

import numpy as np

from roadword.node.advisor.history.time_grid import Ints
from roadword.node.advisor.history.variables import Values, Variable


def select_held_values(
    values: Values, variables: Sequence[Variable], steps: Ints, columns: Sequence[int]
) -> Values:
    """Return a copy of `values` at `steps` x `columns`, with readings held."""
    result = values[np.ix_(steps, np.array(columns, np.intp))]
    for index, column in enumerate(columns):
        if (hold_steps := variables[column].hold_steps) > 1 and len(steps):
            start = max(0, int(steps.min()) - hold_steps)
            series, rows = values[start : int(steps.max()) + 1, column], steps - start
            latest = np.maximum.accumulate(np.where(np.isnan(series), 0, np.arange(len(series))))[rows]
            result[:, index] = np.where(rows - latest < hold_steps, series[latest], np.nan)
    return result


def select_held_rows(values: Values, variables: Sequence[Variable], start: int, stop: int) -> Values:
    """Return the rows of `values` from `start` to `stop`, with readings held; a view if none is."""
    rows = values[start:stop]
    if columns := [column for column, variable in enumerate(variables) if variable.hold_steps > 1]:
        rows = np.array(rows)
        rows[:, columns] = select_held_values(values, variables, start + np.arange(len(rows)), columns)
    return rows
