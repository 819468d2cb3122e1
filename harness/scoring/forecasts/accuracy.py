"""Untuned forecasts and filled gaps against their baselines, on the last fifth of each history."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click
import numpy as np

from roadword.harness.scoring.forecasts import baselines
from roadword.harness.scoring.forecasts.baselines import Floats
from roadword.harness.scoring.forecasts.datasets import (
    Task,
    directory_options,
    iterate_short_tasks,
    iterate_tasks,
    print_table,
)
from roadword.node.advisor.forecast.backtest import flag_congested_steps, forward_fill
from roadword.node.advisor.forecast.imputation import impute_readings
from roadword.node.advisor.forecast.neighbour_aggregation import HIGH, LOW, VALUE
from roadword.node.advisor.forecast.results import COVERAGE
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.history.time_grid import format_duration

GAPS = (1, 12, 48)  # steps since the last reading


def score_forecasts(truth: Floats, results: Floats, others: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return, per horizon, the MAE of `results` and `others`, interval coverage and the answered fraction.

    Only measured values of `truth` that have a forecast are scored.
    """
    measured = np.isfinite(truth)
    scored = measured & np.isfinite(results[..., VALUE])
    covered = (results[..., LOW] <= truth) & (truth <= results[..., HIGH])
    cells = {name: abs(values - truth) for name, values in {"ours": results[..., VALUE], **others}.items()}
    with np.errstate(invalid="ignore"):
        metrics = cells | {"covered": covered}
        means = {name: np.where(scored, cell, 0).sum(0) / scored.sum(0) for name, cell in metrics.items()}
        return means | {"answered": scored.sum(0) / measured.sum(0)}


def _average_scores(scores: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {name: np.nanmean([scored[name] for scored in scores], axis=0) for name in scores[0]}


def _score_tasks(
    tasks: Iterable[Task], peer_count: int, work: Path, refit: bool
) -> tuple[list[list[str]], list[float]]:
    """Return the table rows of `tasks` together, and the MAE relative to LightGBM's by horizon.

    LightGBM forecasts the first `peer_count` variables.
    """
    scores, peer_scores = [], list[dict[str, Floats]]()
    for task in tasks:
        for column in task.columns:
            truth = baselines.get_targets(task, column)
            results = task.models.backtest(column, DEFAULTS, task.test_steps, task.leads)
            scores.append(score_forecasts(truth, results, baselines.forecast_naive(task, column)))
            if len(peer_scores) < peer_count:
                peer = baselines.load_lightgbm_forecasts(task, column, work, refit).values
                peer_scores.append(
                    score_forecasts(np.where(np.isnan(peer), np.nan, truth), results, {"peer": peer})
                )
    if not scores:
        return [], []
    overall, sample = _average_scores(scores), _average_scores(peer_scores)
    ratios = sample["ours"] / sample["peer"]
    rows = [
        [
            f"{task.name} ({len(scores)})" if index == 0 else "",
            format_duration(lead * task.models.site.grid.step_s),
            *(f"{overall[name][index]:.4g}" for name in ("ours", "last", "average")),
            f"{ratios[index]:.3f}",
            *(f"{overall[name][index]:.1%}" for name in ("covered", "answered")),
        ]
        for index, lead in enumerate(task.leads)
    ]
    return rows, ratios.tolist()


def _score_congestion(task: Task) -> list[list[str]]:
    """Score the forecasts from congested origins, pooled over the variables, and return the table rows."""
    parts = []
    for column in task.columns:
        values = baselines.get_readings(task, column)
        steps = task.test_steps[
            flag_congested_steps(task.models.site.variables[column], values)[task.test_steps]
        ]
        results = task.models.backtest(column, DEFAULTS, steps, task.leads)
        parts.append((values.take(np.add.outer(steps, task.leads)), results, values[steps, None]))
    truth, results, last = map(np.concatenate, zip(*parts, strict=True))
    scores = score_forecasts(truth, results, {"last": last})
    return [
        [
            f"{task.name} ({len(truth):,})" if index == 0 else "",
            format_duration(lead * task.models.site.grid.step_s),
            *(f"{scores[name][index]:.4g}" for name in ("ours", "last")),
            f"{scores['covered'][index]:.1%}",
        ]
        for index, lead in enumerate(task.leads if len(truth) else ())
    ]


def _score_imputation(task: Task, sampled: int) -> list[list[str]]:
    """Impute each measured value as if it were GAPS steps into a gap, and return the table rows."""
    rows, steps = [], task.test_steps
    for gap in (gap for gap in GAPS if gap <= task.models.profiles.max_lead):
        scores = []
        for column in task.columns[:sampled]:
            values = baselines.get_readings(task, column)
            averages = baselines.compute_weekly_means(task, column)[steps]
            others = {"last": forward_fill(values)[steps - gap], "average": averages}
            results = impute_readings(task.models, column, DEFAULTS, steps, COVERAGE, gap).results
            scores.append(score_forecasts(values[steps], results, others))
        mean = _average_scores(scores)
        length = format_duration(gap * task.models.site.grid.step_s)
        errors = (f"{mean[name]:.4g}" for name in ("ours", "last", "average"))
        rows.append([task.name if gap == GAPS[0] else "", length, *errors, f"{mean['covered']:.1%}"])
    return rows


@click.command()
@directory_options
@click.option("--links", type=click.IntRange(1), default=100, help="Of Aarhus, against the simple baselines.")
@click.option("--sample", type=click.IntRange(1), default=16, help="Of those, for LightGBM and for gaps.")
@click.option("--windows", type=click.IntRange(0), default=60, help="Short histories of each data set.")
@click.option("--refit", is_flag=True, help="On short histories, refit LightGBM whenever Roadword refits.")
@click.option("--validation", is_flag=True, help="Score the middle tenth, on which defaults are selected.")
def main(
    data: Path, work: Path, links: int, sample: int, windows: int, refit: bool, validation: bool
) -> None:
    """Print the mean absolute errors of untuned forecasts and filled gaps, and of their baselines."""
    full, short, congested, imputations = [], [], [], []
    for task in iterate_tasks(data, work, links, validation=validation):
        click.echo(f"Scoring {task.name}", err=True)
        full.append(_score_tasks([task], sample, work, refit=False))
        short.append(_score_tasks(iterate_short_tasks(task, windows), windows, work, refit))
        congested += _score_congestion(task)
        imputations += _score_imputation(task, sample)
    simple = ["Roadword", "Persistence", "Weekly mean"]
    header = ["Data (series)", "Horizon", *simple, "Ratio to LightGBM", "Coverage", "Answered"]
    print_table(header, [row for rows, _ in full + short for row in rows])
    print_table(["Data (congested origins)", "Horizon", *simple[:2], "Coverage"], congested)
    print_table(["Data", "Time since a reading", *simple, "Coverage"], imputations)
    for name, parts in {"full histories": full, "short histories": short, "all": full + short}.items():
        if ratios := [ratio for _, part in parts for ratio in part]:
            click.echo(f"Ratio to LightGBM, {name}: mean {np.mean(ratios):.3f}, maximum {max(ratios):.3f}")


if __name__ == "__main__":
    main()
