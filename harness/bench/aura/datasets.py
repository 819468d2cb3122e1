"""Datasets for the AURA benchmark."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

QUERY_COUNT = 256  # timed queries; an equal number follows them, for tuning
WINDOW_COUNT = 1_000_000
HOLDOUT_FRACTION = 0.05  # the end of each series, which supplies the queries and overlaps no record

type Table = NDArray[np.float32]


class Dataset(NamedTuple):
    name: str
    records: Table
    queries: Table


def load_datasets(data_directory: Path) -> Iterator[Dataset]:
    """Yield the Aarhus, A40 and Dodgers datasets from `data_directory`."""
    sensors = data_directory / "sensors"
    counts, speeds = _load_aarhus(sensors / "aarhus/traffic_2014-08_09.parquet")
    yield _scale_dataset("Aarhus counts", *_split_holdout(counts))
    yield _scale_dataset("Aarhus counts, speeds", *_split_holdout(np.hstack([counts, speeds])))
    history, holdout = _split_holdout(counts)
    links = np.random.default_rng(0).permutation(counts.shape[1])[: -(-WINDOW_COUNT // (len(history) - 31))]
    records = np.vstack([_make_windows(history[:, [link]], 32) for link in links])
    queries = np.vstack([_make_windows(holdout[:, [link]], 32) for link in links])
    yield _scale_dataset("Aarhus windows", records[:WINDOW_COUNT], queries)
    a40 = _load_a40(sensors / "uk_a40")
    yield _scale_dataset("A40 windows", *(_make_windows(split, 32) for split in _split_holdout(a40)))
    dodgers = np.loadtxt(sensors / "dodgers/Dodgers.data", np.float32, delimiter=",", usecols=[1], ndmin=2)
    dodgers[dodgers < 0] = np.nan
    splits = _split_holdout(_forward_fill(dodgers))
    yield _scale_dataset("Dodgers windows", *(_make_windows(split, 288) for split in splits))


def generate_dataset(record_count: int, variable_count: int = 32) -> Dataset:
    """Return `record_count` windows of `variable_count` steps of a daily cycle with Poisson noise."""
    steps = np.arange(int(record_count / (1 - HOLDOUT_FRACTION)) + 40 * variable_count, dtype=np.float32)
    series = np.random.default_rng(0).poisson(20 + 15 * np.sin(steps * (2 * np.pi / 288))).astype(np.float32)
    history, holdout = (_make_windows(split, variable_count) for split in _split_holdout(series[:, None]))
    return _scale_dataset("simulated windows", history[:record_count], holdout)


def _load_aarhus(path: Path) -> tuple[Table, Table]:
    query = "SELECT TIMESTAMP, REPORT_ID, vehicleCount, avgSpeed FROM read_parquet(?)"
    times, links, *values = _query_columns(query, path)
    rows, columns = (np.unique(keys, return_inverse=True)[1] for keys in (times, links))
    tables = np.full((2, rows.max() + 1, columns.max() + 1), np.nan, np.float32)
    tables[:, rows, columns] = values
    return _forward_fill(tables[0]), _forward_fill(tables[1])


def _load_a40(directory: Path) -> Table:
    query = """
        SELECT try_cast(column8 AS FLOAT), try_cast(column3 AS FLOAT)
        FROM read_csv(?, skip = 4, header = false, all_varchar = true, null_padding = true, delim = ',')
        WHERE try_strptime(column0, '%d/%m/%Y') IS NOT NULL
        ORDER BY try_strptime(column0, '%d/%m/%Y'), column1
    """
    columns = _query_columns(query, directory / "*.csv.gz")
    return _forward_fill(np.column_stack([np.ma.filled(column, np.nan) for column in columns]))


def _query_columns(query: str, path: Path) -> list[Any]:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        return list(database.execute(query, [str(path)]).fetchnumpy().values())


def _forward_fill(series: Table) -> Table:
    """Forward-fill the NaNs in `series`, since FAISS does not support missing values."""
    is_present = ~np.isnan(series)
    rows = np.where(is_present, np.arange(len(series))[:, None], is_present.argmax(axis=0))
    return np.take_along_axis(series, np.maximum.accumulate(rows), axis=0)


def _split_holdout(series: Table) -> tuple[Table, Table]:
    split_index = int(len(series) * (1 - HOLDOUT_FRACTION))
    return series[:split_index], series[split_index:]


def _make_windows(series: Table, step_count: int) -> Table:
    return sliding_window_view(series, step_count, axis=0).reshape(-1, series.shape[1] * step_count)


def _scale_dataset(name: str, records: Table, holdout: Table) -> Dataset:
    """Min-max scale each variable, so that Euclidean distance weights variables equally, as bins do."""
    low, span = records.min(axis=0), np.ptp(records, axis=0)
    span[span == 0] = 1
    queries = holdout[np.random.default_rng(0).choice(len(holdout), 2 * QUERY_COUNT, replace=False)]
    scaled = np.subtract(records, low, order="C")
    scaled /= span
    return Dataset(name, scaled, np.ascontiguousarray((queries - low) / span))
