"""Roadword, LightGBM and the pretrained Chronos-Bolt tiny on a seeded sample of origins, with CPU times.

It needs the package `chronos-forecasting`, which no extra installs.
"""

import hashlib
import importlib
import time
from functools import cache
from pathlib import Path
from typing import Any

import click
import numpy as np

from roadword.harness.scoring.forecasts import baselines
from roadword.harness.scoring.forecasts.baselines import Floats, TimedForecasts
from roadword.harness.scoring.forecasts.datasets import (
    Task,
    directory_options,
    iterate_short_tasks,
    iterate_tasks,
    print_table,
)
from roadword.node.advisor.forecast.knn_model import Steps
from roadword.node.advisor.forecast.neighbour_aggregation import VALUE
from roadword.node.advisor.forecast.settings import DEFAULTS

MODEL = "amazon/chronos-bolt-tiny"
CONTEXT_STEPS = 2048  # the model's maximum
BATCH_SIZE = 32


def select_contexts(values: Floats, origins: Steps) -> Floats:
    """Return the last CONTEXT_STEPS `values` up to each of `origins`, left-padded with NaN."""
    length = min(CONTEXT_STEPS, int(origins.max()) + 1)
    return np.append(np.full(length - 1, np.nan), values)[np.add.outer(origins, np.arange(length))]


@cache
def _load_pipeline(model: str) -> tuple[Any, Any]:
    """Return the module `torch`, limited to one thread, and the pipeline of `model`."""
    try:
        torch, chronos = map(importlib.import_module, ("torch", "chronos"))
    except ImportError as error:
        raise click.ClickException(f"{error}; run 'pip install chronos-forecasting'") from None
    torch.set_num_threads(1)
    return torch, chronos.BaseChronosPipeline.from_pretrained(model)


def load_chronos_forecasts(
    contexts: Floats, leads: tuple[int, ...], model: str, work: Path
) -> TimedForecasts:
    """Return the median forecast of `model` for each of `contexts`, cached in the directory `work`."""
    digest = hashlib.sha256(repr((model, leads)).encode() + contexts.tobytes())
    path = work / "chronos" / f"{digest.hexdigest()[:32]}.npz"
    if not path.exists():
        torch, pipeline = _load_pipeline(model)
        started_s = time.process_time()
        batches = torch.tensor(contexts, dtype=torch.float32).split(BATCH_SIZE)
        medians = torch.cat([pipeline.predict_quantiles(batch, leads[-1], [0.5])[0] for batch in batches])
        path.parent.mkdir(exist_ok=True)
        np.savez(path, medians.numpy()[:, np.subtract(leads, 1), 0], time.process_time() - started_s)
    with np.load(path) as arrays:
        return TimedForecasts(arrays["arr_0"], float(arrays["arr_1"]))


def _score_tasks(tasks: list[Task], origin_count: int, model: str, work: Path) -> list[str]:
    """Return a table row: each forecaster's MAE by horizon, and its CPU time per origin."""
    series, rng = [(task, column) for task in tasks for column in task.columns], np.random.default_rng(0)
    errors, cpu_s, timed_counts = [], np.zeros(3), np.zeros(3)
    for task, column in series:
        truth, steps = baselines.get_targets(task, column), task.test_steps
        task.models.backtest(column, DEFAULTS, steps[:1], task.leads)  # loads the kernels
        started_s = time.process_time()
        knn = task.models.backtest(column, DEFAULTS, steps, task.leads)[..., VALUE]
        knn_s = time.process_time() - started_s
        lightgbm = baselines.load_lightgbm_forecasts(task, column, work)
        usable = np.flatnonzero(np.isfinite(truth + knn + lightgbm.values).all(axis=1))
        if len(rows := rng.permutation(usable)[: -(-origin_count // len(series))]):
            contexts = select_contexts(baselines.get_readings(task, column), steps[rows])
            chronos = load_chronos_forecasts(contexts, task.leads, model, work)
            errors.append(abs(np.array([knn[rows], lightgbm.values[rows], chronos.values]) - truth[rows]))
            cpu_s += knn_s, lightgbm.cpu_s, chronos.cpu_s
            timed_counts += len(steps), len(steps), len(rows)
    means = np.concatenate(errors, axis=1).mean(axis=1)
    return [
        f"{tasks[0].name} ({timed_counts[-1]:,.0f})",
        *(" / ".join(f"{error:.3g}" for error in row) for row in means),
        " / ".join(f"{cpu_ms:.2g}" for cpu_ms in 1000 * cpu_s / timed_counts),
    ]


@click.command()
@directory_options
@click.option("--sample", type=click.IntRange(1), default=16, help="Links of Aarhus.")
@click.option("--windows", type=click.IntRange(1), default=60, help="Short histories of A40 speed.")
@click.option("--origins", type=click.IntRange(1), default=500, help="Of each data set.")
@click.option("--model", default=MODEL, help="A name on the Hugging Face Hub, or a directory.")
def main(data: Path, work: Path, sample: int, windows: int, origins: int, model: str) -> None:
    """Print the mean absolute errors at the default horizons, and the CPU milliseconds per origin."""
    rows = []
    for task in iterate_tasks(data, work, sample):
        click.echo(f"Scoring {task.name}", err=True)
        rows.append(_score_tasks([task], origins, model, work))
        if task.name == "A40 speed":
            rows.append(_score_tasks(list(iterate_short_tasks(task, windows)), origins, model, work))
    print_table(["Data (origins)", "Roadword", "LightGBM", "Chronos-Bolt tiny", "CPU ms per origin"], rows)


if __name__ == "__main__":
    main()
