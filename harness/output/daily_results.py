"""Summarizes and plots the days of an experiment with [measured]."""

from statistics import fmean
from typing import Any, NamedTuple

from roadword.harness.output.line_plot import Plot, lay_out_plot, scale_x_values
from roadword.harness.output.metric_formats import REGRET
from roadword.harness.results import Experiment


class DaysPlot(NamedTuple):
    plot: Plot
    axis_title: str
    warmup_width: float  # in percent of the plot area


def summarize_days(experiment: Experiment) -> list[dict[str, Any]]:
    """Return the date of each day, whether it is a warm-up day, and each policy's means over the seeds."""

    def compute_means(policy: str, index: int) -> dict[str, float]:
        runs = [run.days[index].metrics for run in experiment.runs if run.policy == policy]
        return {key: fmean(run[key] for run in runs) for key in runs[0] if all(key in run for run in runs)}

    return [
        {
            "date": day.date,
            "is_warmup": day.is_warmup,
            "policies": {policy: compute_means(policy, index) for policy in experiment.descriptions},
        }
        for index, day in enumerate(experiment.runs[0].days)
    ]


def lay_out_days_plot(days: list[dict[str, Any]]) -> DaysPlot:
    """Plot each policy's regret on `days`, as from `summarize_days`."""
    series = {
        policy: [(day["policies"][policy][REGRET.key], 0.0) for day in days] for policy in days[0]["policies"]
    }
    x_positions = scale_x_values(list(range(len(days))))
    caption, warmup_width = "The mean over the seeds. Lower is better.", 0.0
    if warmup_count := sum(day["is_warmup"] for day in days):
        caption += " The other figures exclude the warm-up."
        warmup_width = round(fmean(x_positions[warmup_count - 1 : warmup_count + 1]), 2)
    x_labels = [(x, str(number)) for number, x in enumerate(x_positions, 1)]
    plot = lay_out_plot("Regret by day", caption, REGRET, series, x_labels)
    dates = " to ".join(dict.fromkeys((days[0]["date"], days[-1]["date"])))
    return DaysPlot(plot, f"Day ({dates})", warmup_width)
