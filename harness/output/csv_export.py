"""Exports results as CSV. Every row repeats the settings, so that files can be concatenated."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

import msgspec

from roadword.harness.output.key_paths import flatten_dict
from roadword.node.settings import NodeSettings

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")

_TABLES = {
    name: table for name, table in msgspec.to_builtins(NodeSettings()).items() if isinstance(table, dict)
}
_DEFAULT_PARAMETERS = flatten_dict({"scenario": {"node": _TABLES}})


def build_run_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one flat row per run of the results.json document `summary`, without default parameters."""
    common_columns = flatten_dict({key: summary[key] for key in ("version", "name", "map", "scenario")})
    common_columns = {
        column: value
        for column, value in common_columns.items()
        if _DEFAULT_PARAMETERS.get(column) != value or value is None
    }
    return [_build_run_columns(**run) | common_columns for run in summary["runs"]]


def render_csv(rows: list[dict[str, Any]]) -> str:
    """Return `rows` as CSV text, with the union of their keys as the header."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return render_table(columns, (map(row.get, columns) for row in rows))


def render_table(columns: list[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return the header `columns` and `rows` as CSV text. None becomes an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows(map(_format_cell, row) for row in rows)
    return buffer.getvalue()


def _build_run_columns(policy: str, seed: int, metrics: dict[str, float], **fields: Any) -> dict[str, Any]:
    fields.pop("days", None)
    return {"policy": policy, "seed": seed} | metrics | flatten_dict(fields)


def _format_cell(value: Any) -> Any:
    if isinstance(value, list | bool):
        return json.dumps(value)
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"  # prevents formula injection in spreadsheets
    return value
