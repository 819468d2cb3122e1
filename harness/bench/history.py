"""Benchmarks importing, opening, exporting and appending to a site's history."""

import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.export import export_csv
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.common.errors import require_extra

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

VALUE_COLUMNS = ("avgMeasuredTime", "medianMeasuredTime", "avgSpeed", "vehicleCount")
SIMULATED_READINGS_SQL = """
    SELECT i % 100 AS REPORT_ID, TIMESTAMP '2024-01-01' + to_minutes(i // 100 * 5) AS "TIMESTAMP",
        60 + i * 7 % 41 AS avgMeasuredTime, 60 + i * 5 % 43 AS medianMeasuredTime,
        20 + i * 3 % 47 AS avgSpeed, i % 13 AS vehicleCount
    FROM range({row_count}) AS rows(i)
"""


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield timings on simulated CSV files of two sizes, and on Aarhus if `data_directory` has it."""
    with tempfile.TemporaryDirectory() as root:
        sources = {}
        for name, row_count in ("100,000", 100_000), ("a million", 1_000_000):
            path = sources[f"{name} simulated CSV rows"] = Path(root, f"{row_count}.csv")
            with _connect_duckdb() as database:
                database.sql(SIMULATED_READINGS_SQL.format(row_count=row_count)).write_csv(str(path))
        for path in data_directory.glob("sensors/aarhus/traffic_*.parquet") if data_directory else []:
            sources["Aarhus"] = path
        directories = (Path(root, f"site{index}") for index in count())
        for name, source in sources.items():
            yield from _measure_source(name, source, directories)


def _measure_source(name: str, source: Path, directories: Iterator[Path]) -> Iterator[Timing]:
    options, directory = ImportOptions(timezone="UTC", site_timezone="Europe/Copenhagen"), next(directories)
    import_s = measure_best_s(lambda: import_files([source], next(directories), options), 1)
    peer_s = measure_best_s(lambda: _pivot_readings(source).close(), 2)
    import_s = min(import_s, measure_best_s(lambda: import_files([source], directory, options), 1))
    note = "ours also writes the site"
    yield Timing(f"import {name}", import_s, "s", "DuckDB, read and pivot", peer_s, note)
    yield Timing(f"open {name}", measure_best_s(lambda: Site(directory).values()) * 1e3, "ms")
    site, output = Site(directory), directory.with_suffix(".csv")
    with _pivot_readings(source) as database:
        peer_s = measure_best_s(lambda: database.table("wide").write_csv(str(output)), 2)
    yield Timing(f"export {name}", measure_best_s(lambda: export_csv(site, output), 2), "s", "DuckDB", peer_s)

    def append_step() -> None:
        time_s = site.grid.end_s + site.grid.step_s
        site.append([Reading(time_s, variable.name, 1.0) for variable in site.variables], time_s)

    note = f"{len(site.variables):,} variables"
    yield Timing(f"append a step to {name}", measure_best_s(append_step, 5) * 1e3, "ms", note=note)


def _connect_duckdb() -> DuckDBPyConnection:
    with require_extra("peers"):
        import duckdb

    return duckdb.connect().execute("SET enable_progress_bar = false")


def _pivot_readings(source: Path) -> DuckDBPyConnection:
    database = _connect_duckdb()
    read_file = database.read_parquet if source.suffix == ".parquet" else database.read_csv
    read_file(str(source)).create_view("readings")
    aggregates = ", ".join(f"first({column}) AS {column}" for column in VALUE_COLUMNS)
    pivot = f'PIVOT readings ON REPORT_ID USING {aggregates} GROUP BY "TIMESTAMP"'
    database.execute(f"CREATE TABLE wide AS {pivot}")
    return database
