"""Forecasts after `tune`, against untuned ones and LightGBM, on the last fifth of each history."""

import shutil
from collections import defaultdict
from pathlib import Path

import click
import numpy as np

from roadword.harness.scoring.forecasts import baselines
from roadword.harness.scoring.forecasts.accuracy import score_forecasts
from roadword.harness.scoring.forecasts.datasets import directory_options, iterate_tasks, print_table
from roadword.node.advisor.forecast.settings import DEFAULTS, UNTUNED, load_settings
from roadword.node.advisor.tuning import Plan, tune


@click.command()
@directory_options
@click.option("--sample", type=click.IntRange(1), default=16, help="Links of Aarhus.")
@click.option("--level", default="district", help="The regions that get their own settings.")
def main(data: Path, work: Path, sample: int, level: str) -> None:
    """Print mean absolute errors over those of LightGBM."""
    rows, by_source = [], defaultdict(list)
    for task in iterate_tasks(data, work, sample):
        if task.source == "Dodgers":
            continue
        click.echo(f"Tuning {task.name}", err=True)
        site, models = task.models.site, task.models
        shutil.rmtree(site.directory / "documents", ignore_errors=True)  # of earlier runs
        names = tuple(site.variables[column].name for column in task.columns)
        plan = Plan(site.grid.get_time_s(task.test_start - 1), level=level, variables=names)
        outcomes = tune(site, plan, threads=1)
        stored, errors = load_settings(site), []
        for column, name in zip(task.columns, names, strict=True):
            truth = baselines.get_targets(task, column)
            others = {"lightgbm": baselines.load_lightgbm_forecasts(task, column, work).values}
            scores = [
                score_forecasts(truth, models.backtest(column, settings, task.test_steps, task.leads), others)
                for settings in (DEFAULTS, stored.get(name, UNTUNED).settings)
            ]
            errors.append([[metrics["ours"], metrics["lightgbm"]] for metrics in scores])
        means = np.nanmean(errors, axis=0)
        ratios = (means[:, 0] / means[:, 1]).mean(axis=1)
        by_source[task.source].append(ratios)
        adopted = f"{sum(outcome.adopted for outcome in outcomes)} of {len(outcomes)}"
        rows.append([task.name, adopted, *(f"{ratio:.3f}" for ratio in ratios)])
        click.echo(f"  {' '.join(rows[-1])}", err=True)
    overall = np.mean([np.mean(ratios, axis=0) for ratios in by_source.values()], axis=0)
    rows.append(["Mean of the three sources", "", *(f"{ratio:.3f}" for ratio in overall)])
    print_table(["Data", "Regions with new settings", "Untuned", "Tuned"], rows)


if __name__ == "__main__":
    main()
