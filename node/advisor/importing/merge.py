"""Merges a file's readings into a site's values."""

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history.time_grid import TimeGrid
from roadword.node.advisor.history.variables import (
    Values,
    Variable,
    casefold_name,
    encode_labels,
    group_by_vehicle_count,
)
from roadword.node.advisor.importing.interval_inference import infer_hold_steps
from roadword.node.advisor.importing.row_resolution import TimedRows
from roadword.node.advisor.importing.series_keys import is_plain_correction
from roadword.node.advisor.importing.value_extraction import Measurement, Readings
from roadword.node.common.tabular.table import Indices, Mask, factorize, iter_row_slices

SAMPLE_ROWS, SAMPLE_VALUES = 5, 4


def add_variables(variables: list[Variable], readings: Readings) -> list[list[int]]:
    """Append the new variables of `readings` to `variables`, and return the columns of each measurement.

    Existing variables take the quantities that the user stated.
    """
    exact = {variable.name: column for column, variable in enumerate(variables)}
    casefolded = {casefold_name(name): column for name, column in exact.items()}
    file_names = {variable.name for item in readings.measurements for variable in item.variables}
    result = []
    for measurement in readings.measurements:
        columns = []
        for variable in measurement.variables:
            column = exact.get(variable.name, casefolded.get(casefold_name(variable.name)))
            if column is None or (variable.name not in exact and variables[column].name in file_names):
                column = len(variables)
                variables.append(replace(variable, hold_steps=0))  # set by write_readings
            elif variables[column].categorical != variable.categorical:
                kind = "text" if variables[column].categorical else "numeric"
                raise readings.table.create_error(f"{variable.name!r} is {kind} in the site, but not here")
            elif measurement.has_stated_quantity:
                variables[column] = replace(variables[column], quantity=variable.quantity)
            columns.append(column)
        result.append(columns)
    return result


def write_readings(
    values: Values,
    written: Mask | None,
    grid: TimeGrid,
    variables: list[Variable],
    rows: TimedRows,
    columns: list[list[int]],
) -> None:
    """Write `rows` to `columns` of `values`, and update `variables`. Empty cells overwrite nothing.

    `written` marks the cells of `values` that this import has set, if it has several files.
    """
    readings, table, steps = rows.readings, rows.readings.table, grid.ceil_to_steps(rows.times_s)
    if not (valid := (rows.times_s >= 0) & (steps >= 0)).all():
        rows.skip_rows(~valid[rows.codes], "older than the size limit allows")
    filled_rows = np.flatnonzero(rows.find_filled_rows())
    readings.source.rows_stored = len(filled_rows)
    readings.source.sample = [_format_row(rows, row, grid) for row in filled_rows[:SAMPLE_ROWS]]
    if not len(filled_rows):
        raise table.create_error("all of its rows are older than the size limit allows; raise --limit-mb")
    first_step, key_count = int(steps[valid].min()), len(readings.keys)
    span = int(steps[valid].max()) - first_step + 1
    # Invalid rows have no values left, so any step will do for them.
    cells, offsets = np.empty(len(rows.codes), np.intp), np.where(valid, steps - first_step, 0)
    for part in iter_row_slices(len(cells)):
        cells[part] = readings.key_codes[part].astype(np.intp) * span + offsets.take(rows.codes[part])
    if aggregates := len(np.unique(steps[valid])) < valid.sum():
        _mask_stale_rows(readings)
        if shared_count := len(filled_rows) - len(np.unique(cells[filled_rows])):
            table.notes.append(f"{shared_count:,} rows share a step with another, and are averaged with it")
    block, conflict_count, value_count = np.empty((key_count, span), np.float32), 0, 0
    for measurement, targets in zip(readings.measurements, columns, strict=True):
        block.fill(np.nan)
        _aggregate_rows(block.reshape(-1), cells, measurement, rows.codes if aggregates else None)
        for series, column in zip(block, targets, strict=True):
            variable, filled = variables[column], ~np.isnan(series)
            if not variable.hold_steps:
                hold_steps = (
                    1 if variable.congested_when else infer_hold_steps(np.flatnonzero(filled), grid.step_s)
                )
                variable = replace(variable, hold_steps=hold_steps)
            if measurement.labels is not None:
                used, index = np.unique(series[filled].astype(int), return_inverse=True)
                variable, recoded = encode_labels(variable, [measurement.labels[code] for code in used])
                series[filled] = np.array(recoded, np.float32)[index]
            stored, variables[column] = values[first_step : first_step + span, column], variable
            if written is not None:
                is_written = written[first_step : first_step + span, column]
                conflict_count += int(np.count_nonzero(is_written & filled & (stored != series)))
                value_count += int(np.count_nonzero(filled))
                is_written |= filled
            np.copyto(stored, series, where=filled)
    if conflict_count:
        message = f"{conflict_count:,} values disagree with an earlier file of this import"
        if not table.schema.duplicates and not is_plain_correction(conflict_count, value_count):
            raise table.create_error(
                f"{message}; import each with its own --sensor, or for corrections pass --duplicates last"
            )
        table.notes.append(f"{message}, and replace its values")


def _format_row(rows: TimedRows, row: int, grid: TimeGrid) -> str:
    key, texts = rows.readings.key_codes[row], list[str]()
    for item in rows.readings.measurements:
        if not np.isnan(value := item.values[row]) and len(texts) < SAMPLE_VALUES:
            text = f"{value:g}" if item.labels is None else item.labels[int(value)]
            texts.append(f"{item.variables[key].name} = {text}")
    return f"{grid.format(rows.times_s[rows.codes[row]])}  {', '.join(texts)}"


def _mask_stale_rows(readings: Readings) -> None:
    """Mask stale speeds before rows are averaged, since they cannot be identified afterwards."""
    measurements, stale_count = readings.measurements, 0
    groups = group_by_vehicle_count([measurement.variables[0] for measurement in measurements])
    for count_indices, dependent_indices in groups:
        is_zero_count = np.fmax.reduce([measurements[index].values for index in count_indices]) == 0
        for values in (measurements[index].values for index in dependent_indices):
            stale_count += int(np.count_nonzero(~np.isnan(values[is_zero_count])))
            values[is_zero_count] = np.nan
    if stale_count:
        readings.table.notes.append(format_stale_note(stale_count))


def format_stale_note(value_count: int) -> str:
    """Return the note that `value_count` values were masked by a zero count."""
    return f"{value_count:,} speeds and journey times are not stored, as no vehicle was counted at their time"


def _aggregate_rows(block: Values, cells: Indices, measurement: Measurement, order: Indices | None) -> None:
    """Write `measurement` to `cells` of `block`. If rows may share a cell, `order` is their time order, and
    they give their mean or the latest label.
    """
    values = measurement.values
    if order is None:
        np.fmax.at(block, cells, values)  # at most one row of a cell is not NaN
        return
    rows = np.flatnonzero(~np.isnan(values))
    if measurement.labels is None:
        distinct, codes = factorize(cells[rows])
        block[distinct] = np.bincount(codes, values[rows]) / np.bincount(codes)
    else:
        rows = rows[np.argsort(-order[rows], kind="stable")]
        distinct, latest = np.unique(cells[rows], return_index=True)
        block[distinct] = values[rows[latest]]
