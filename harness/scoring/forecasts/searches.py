"""The genetic algorithm against random search and Optuna's TPE."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from roadword.harness.scoring.forecasts.cached_objective import (
    LINK_COUNT,
    ORIGIN_COUNT,
    cache_losses,
    slice_task,
)
from roadword.harness.scoring.forecasts.datasets import Task, directory_options, iterate_tasks, print_table
from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.tuning.checkpoint import EVALUATIONS
from roadword.node.advisor.tuning.chromosome import BITS, GENES, decode, from_choices
from roadword.node.advisor.tuning.genetic import LossFunction, run_genetic_search
from roadword.node.common.errors import require_extra

Evaluations = Iterator[tuple[ForecastSettings, float]]


def run_random_search(compute_losses: LossFunction, evaluations: int, seed: int) -> Evaluations:
    """Return (settings, losses) pairs for `evaluations` random chromosomes drawn with `seed`."""
    evaluated = [decode(bits) for bits in np.random.default_rng(seed).random((evaluations, BITS)) < 0.5]
    return zip(evaluated, compute_losses(evaluated), strict=True)


def run_tpe_search(compute_losses: LossFunction, evaluations: int, seed: int) -> Evaluations:
    """Search with Optuna's default TPE sampler, encoding each gene as an ordered integer."""
    with require_extra("peers"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for _ in range(evaluations):
        trial = study.ask()
        choices = [trial.suggest_int(name, 0, len(values) - 1) for name, values in GENES.items()]
        settings = from_choices(choices)
        (loss,) = compute_losses([settings])
        study.tell(trial, loss)
        yield settings, loss


SEARCHES: dict[str, Any] = {"GA": run_genetic_search, "Random": run_random_search, "TPE": run_tpe_search}


def _compare_searches(task: Task, seeds: int, work: Path) -> dict[str, list[float]]:
    """Return each search's best loss per seed, relative to that of the default settings."""
    data_slice, ratios = slice_task(task, task.columns), defaultdict[str, list[float]](list)
    with (
        cache_losses(data_slice, work) as compute_losses,
        cache_losses(
            slice_task(task, task.columns, holdout=True, origins=4 * ORIGIN_COUNT), work
        ) as compute_holdout,
    ):
        for seed in range(seeds):
            for name, search in SEARCHES.items():
                best, loss = min(search(compute_losses, EVALUATIONS, seed), key=lambda pair: pair[1])
                ratios[name].append(loss / compute_losses([DEFAULTS])[0])
                ratios[f"{name}, unseen"].append(compute_holdout([best])[0] / compute_holdout([DEFAULTS])[0])
    return ratios


@click.command()
@directory_options
@click.option("--seeds", type=click.IntRange(1), default=3)
def main(data: Path, work: Path, seeds: int) -> None:
    """Print each search's best loss, and the loss of those settings on holdout data."""
    results = {}
    for task in iterate_tasks(data, work, LINK_COUNT):
        click.echo(f"Searching on {task.name}", err=True)
        results[task.name] = _compare_searches(task, seeds, work)
    pooled = {key: [value for row in results.values() for value in row[key]] for key in results[task.name]}
    results["All"] = pooled
    keys = [*SEARCHES, *(f"{name}, unseen" for name in SEARCHES)]
    rows = [[name, *(f"{np.mean(ratios[key]):.4f}" for key in keys)] for name, ratios in results.items()]
    print_table(["Data", *keys], rows)


if __name__ == "__main__":
    main()
