"""CSV export of backtests and imputed readings."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.backtest import Backtest, ErrorSummary, select_steps
from roadword.node.advisor.forecast.imputation import impute_readings
from roadword.node.advisor.forecast.knn_model import Steps
from roadword.node.advisor.forecast.model_cache import ModelCache, map_on_threads
from roadword.node.advisor.forecast.neighbour_aggregation import HIGH, VALUE
from roadword.node.advisor.forecast.results import COVERAGE
from roadword.node.advisor.forecast.settings import UNTUNED, load_settings
from roadword.node.advisor.history import Site, TimeGrid
from roadword.node.advisor.history.export import escape_text_cell
from roadword.node.common.atomic_write import open_atomic


class ExportJob(NamedTuple):
    """The `output` file and its period. Both bounds are inclusive, and default to those of the history."""

    output: Path
    from_s: int | None = None
    until_s: int | None = None
    variables: Sequence[str] | None = None
    threads: int | None = None


class ExportSummary(NamedTuple):
    rows: int
    left_out: int  # rows skipped for stale or insufficient data


def write_backtest(
    site: Site,
    job: ExportJob,
    horizons_s: Iterable[int] | None,
    intervals: bool,
    progress: Callable[[float], object],
) -> tuple[ExportSummary, list[ErrorSummary]]:
    """Write the forecasts for `horizons_s` from each step of `job`, with bounds if `intervals` is set."""
    grid, steps = site.grid, select_steps(site.grid, job.from_s, job.until_s)
    backtest = Backtest(site, steps, horizons_s, job.variables, load_settings(site), job.threads)
    leads = backtest.leads
    times = _format_times(grid, np.arange(steps[0], steps[-1] + leads[-1] + 1))
    target_times = times[np.add.outer(steps - steps[0], leads)].ravel()
    column_count = HIGH + 1 if intervals else VALUE + 1

    def format_column(column: int) -> tuple[str, ExportSummary]:
        name = escape_text_cell(site.variables[column].name)
        labels = [f",{name},{lead * grid.step_s / 60:g}," for lead in leads]
        prefixes = np.add.outer(times[: len(steps)], np.array(labels, object)).ravel()
        results = backtest.run_column(column).reshape(len(prefixes), -1)
        actual, persistence = (_format_numbers(numbers) for numbers in results[:, HIGH + 1 :].T)
        return _format_rows(prefixes, results[:, :column_count], "," + target_times + actual + persistence)

    header = f"time,variable,horizon_min,forecast{',low,high' * intervals},target_time,actual,persistence"
    return _write_csv(
        site, job, header, format_column, backtest.columns, progress
    ), backtest.summarize_errors()


def write_filled(site: Site, job: ExportJob, progress: Callable[[float], object]) -> ExportSummary:
    """Write an estimate and its interval for each missing reading in the period of `job`."""
    steps = select_steps(site.grid, job.from_s, job.until_s)
    models, tuned = ModelCache(site, job.threads), load_settings(site)
    columns = models.select_targets(job.variables)
    models.load_columns(columns, (0,))
    times = _format_times(site.grid, steps)

    def format_column(column: int) -> tuple[str, ExportSummary]:
        name = site.variables[column].name
        gaps = steps[np.isnan(models.profiles.residual[column, steps])]
        splits = tuned.get(name, UNTUNED).split_steps(site.grid, gaps)
        results = [impute_readings(models, column, *split, COVERAGE).results for split in splits]
        if not results:
            return "", ExportSummary(0, 0)
        prefixes = times[gaps - steps[0]] + f",{escape_text_cell(name)},"
        return _format_rows(prefixes, np.concatenate(results)[:, : HIGH + 1])

    return _write_csv(site, job, "time,variable,estimate,low,high", format_column, columns, progress)


def _format_times(grid: TimeGrid, steps: Steps) -> NDArray[np.object_]:
    return np.array([grid.format(grid.get_time_s(step)) for step in steps.tolist()], object)


def _format_numbers(numbers: NDArray[np.float64]) -> NDArray[np.object_]:
    """Return a comma and each of `numbers`, or the comma alone for NaN."""
    distinct, indices = np.unique(numbers, return_inverse=True)
    return np.array([f",{x:.7g}" if x == x else "," for x in distinct.tolist()], object)[indices]


def _format_rows(
    prefixes: NDArray[np.object_], numbers: NDArray[np.float64], suffixes: NDArray[np.object_] | None = None
) -> tuple[str, ExportSummary]:
    is_valid = np.isfinite(numbers[:, VALUE])
    parts = [prefixes, numbers] if suffixes is None else [prefixes, numbers, suffixes]
    cells = np.column_stack([part[is_valid] for part in parts])
    line = "%s" + ",".join(["%.7g"] * numbers.shape[1]) + ("\n" if suffixes is None else "%s\n")
    text = line * len(cells) % tuple(cells.ravel().tolist())
    return text, ExportSummary(len(cells), len(prefixes) - len(cells))


def _write_csv(
    site: Site,
    job: ExportJob,
    header: str,
    format_column: Callable[[int], tuple[str, ExportSummary]],
    columns: list[int],
    progress: Callable[[float], object],
) -> ExportSummary:
    site.check_output_path(job.output)
    rows = skipped = 0
    with open_atomic(job.output) as file:
        file.write(f"{header}\n".encode())
        for done_count, (text, summary) in enumerate(map_on_threads(format_column, columns, job.threads), 1):
            file.write(text.encode())
            rows, skipped = rows + summary.rows, skipped + summary.left_out
            progress(done_count / len(columns))
    return ExportSummary(rows, skipped)
