"""Writes an experiment's result files."""

import json
from pathlib import Path
from typing import Any

import msgspec

from roadword.harness.output.csv_export import build_run_rows, render_csv, render_table
from roadword.harness.output.html import render_page
from roadword.harness.output.json_export import FORMAT, summarize_experiment
from roadword.harness.output.tidy_tables import Points, iter_rows, list_columns
from roadword.harness.results import TABLE_COLUMNS, Experiment
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError

JSON_FILENAME, CSV_FILENAME, HTML_FILENAME = "results.json", "results.csv", "report.html"
MAX_HEADER_LENGTH = 1 << 16
_FOREIGN_FILE_MESSAGE = "Roadword did not write it; move it, or choose another --out"


class _ResultsHeader(msgspec.Struct):
    format: int
    version: str


def prepare_output_directory(directory: Path) -> None:
    """Create `directory`. Raise if a result file in it is from another program or has a newer format.

    Call this before the runs, so that an unusable directory does not waste them.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for table, columns in TABLE_COLUMNS.items():
        if (path := directory / f"{table}.csv").exists():
            with path.open(encoding="utf-8", errors="replace") as file:
                if ",".join(("policy", "seed", *columns)) not in file.readline(MAX_HEADER_LENGTH):
                    raise RoadwordError(f"{path}: {_FOREIGN_FILE_MESSAGE}")
    if not (path := directory / JSON_FILENAME).exists():
        return
    try:
        header = msgspec.json.decode(path.read_bytes(), type=_ResultsHeader)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RoadwordError(f"{path}: {_FOREIGN_FILE_MESSAGE}") from error
    if header.format > FORMAT:
        raise RoadwordError(f"{path}: format {header.format} is from a newer Roadword; choose another --out")


def write_report(experiment: Experiment, directory: Path) -> Path:
    """Write the result files of `experiment` to `directory`, and return the path of the HTML page."""
    summary = summarize_experiment(experiment)
    html = render_page(experiment, summary)
    return write_files(directory, summary, html, build_run_rows(summary), [({}, experiment)])


def write_files(
    directory: Path, document: dict[str, Any], html: str, rows: list[dict[str, Any]], points: Points = ()
) -> Path:
    """Write `document`, `html`, any `rows` and the tables of `points`. Return the HTML file's path."""
    prepare_output_directory(directory)
    contents = {JSON_FILENAME: json.dumps(document, indent=2, allow_nan=False) + "\n", HTML_FILENAME: html}
    if rows:
        contents[CSV_FILENAME] = render_csv(rows)
    for table in TABLE_COLUMNS if points else ():
        contents[f"{table}.csv"] = render_table(list_columns(points, table), iter_rows(points, table))
    for filename, text in contents.items():
        with open_atomic(directory / filename) as file:
            file.write(text.encode(errors="replace"))  # a name from a path may contain surrogates
    return directory / HTML_FILENAME
