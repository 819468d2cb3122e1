"""Evaluations that a warm start needs to reach a cold run's final loss, with leave-one-source-out priors."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from roadword.harness.scoring.forecasts.cached_objective import cache_losses, slice_task
from roadword.harness.scoring.forecasts.datasets import Task, directory_options, iterate_tasks, print_table
from roadword.harness.scoring.forecasts.starter import generate_past_runs
from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.tuning.checkpoint import EVALUATIONS
from roadword.node.advisor.tuning.genetic import run_genetic_search
from roadword.node.advisor.tuning.meta_learner import PastRun, compute_meta_features, suggest_warm_start
from roadword.node.advisor.tuning.surrogate import Surrogate
from roadword.node.advisor.tuning.tuner import SEARCH_ORIGINS, SEARCH_VARIABLES

WARM, DEFAULT, NO_PRIOR = "Warm start", "From the defaults", "Surrogate, no memory"


def count_evaluations(target: float, evaluated: Iterable[tuple[ForecastSettings, float]]) -> float:
    """Return the number of entries of `evaluated` up to the first loss <= `target`, or infinity."""
    return next((count for count, (_, loss) in enumerate(evaluated, 1) if loss <= target), np.inf)


def compare_starts(task: Task, prior_runs: list[PastRun], seeds: int, work: Path) -> dict[str, list[float]]:
    """Return the evaluations that each initialization needs on `task`, per seed."""
    data_slice = slice_task(task, task.columns, origins=SEARCH_ORIGINS)
    meta_features = compute_meta_features(data_slice)
    suggested, surrogate = suggest_warm_start(prior_runs, meta_features, data_slice.inactive_genes)
    starts = {
        WARM: ([DEFAULTS, suggested], surrogate),
        DEFAULT: ([DEFAULTS], None),
        NO_PRIOR: ([DEFAULTS], Surrogate(inactive_genes=data_slice.inactive_genes)),
    }
    needed = defaultdict(list)
    with cache_losses(data_slice, work) as compute_losses:
        for seed in range(seeds):
            cold = min(loss for _, loss in run_genetic_search(compute_losses, EVALUATIONS, seed))
            for name, start in starts.items():
                evaluated = run_genetic_search(compute_losses, EVALUATIONS, seed, *start)
                needed[name].append(count_evaluations(cold, evaluated))
    return needed


@click.command()
@directory_options
@click.option("--seeds", type=click.IntRange(1), default=7)
def main(data: Path, work: Path, seeds: int) -> None:
    """Print the median evaluations that each start needs."""
    runs, results = list(generate_past_runs(data, work)), {}
    for task in iterate_tasks(data, work, SEARCH_VARIABLES):
        prior_runs = [run for source, run in runs if source != task.source]
        results[task.name] = compare_starts(task, prior_runs, seeds, work)
        click.echo(f"{task.name}: {dict(results[task.name])}", err=True)
    names = [WARM, DEFAULT, NO_PRIOR]
    results["All"] = {name: [count for row in results.values() for count in row[name]] for name in names}
    medians = {task: [f"{np.median(row[name]):g}" for name in names] for task, row in results.items()}
    rows = [[task, *(text.replace("inf", "never") for text in texts)] for task, texts in medians.items()]
    print_table(["Data", *names], rows)
    warm, defaults = np.array(results["All"][WARM]), np.array(results["All"][DEFAULT])
    click.echo(
        f"Of {len(warm)} warm starts, {sum(warm <= EVALUATIONS / 4)} needed at most a quarter. "
        f"{sum(warm < defaults)} were sooner than from the defaults, and {sum(warm > defaults)} later."
    )


if __name__ == "__main__":
    main()
