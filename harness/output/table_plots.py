"""Plots the result tables of an experiment: one line per policy, averaged over the seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from statistics import fmean
from typing import NamedTuple

import numpy as np

from roadword.harness.output.line_plot import Plot, compute_ticks, lay_out_plot, scale_x_values
from roadword.harness.output.metric_formats import MetricFormat
from roadword.harness.results import TABLE_COLUMNS, Experiment

MAX_POINTS = 30
PERCENT = MetricFormat("", "", "", "", "%", 0.01)

type Samples = dict[str, list[tuple[float, float]]]  # (x, y) by policy


class TablePlot(NamedTuple):
    plot: Plot
    axis_title: str


def lay_out_table_plots(experiment: Experiment) -> list[TablePlot]:
    """Return a plot for each table that has rows."""

    def select_samples(table: str, x_column: str, y_column: str) -> Samples:
        x_index, y_index = map(TABLE_COLUMNS[table].index, (x_column, y_column))
        samples: Samples = defaultdict(list)
        for run in experiment.runs:
            for row in run.tables.get(table, ()):
                samples[run.policy].append((row[x_index], row[y_index]))
        return samples

    latencies = select_samples("latency", "latency_s", "cumulative_fraction")
    min_latency_s = min((x for pairs in latencies.values() for x, y in pairs if y), default=0)
    plots = (
        _lay_out_means(
            "Delivery by distance",
            "The frames that a node receives, of those sent at that distance from it.",
            "Distance, m",
            select_samples("delivery", "distance_m", "delivery_ratio"),
        ),
        _lay_out_means(
            "Channel busy ratio",
            "The time for which a node sends or senses a frame, as a mean over the nodes.",
            "Time, minutes",
            {
                policy: [(time_s / 60, ratio) for time_s, ratio in pairs]
                for policy, pairs in select_samples("busy_ratio", "time_s", "busy_ratio").items()
            },
        ),
        _lay_out_means(
            "Dissemination latency",
            "The new measurements that nodes received at most this long after they were made.",
            "Latency, s",
            {
                policy: [pair for pair in pairs if pair[0] >= min_latency_s]
                for policy, pairs in latencies.items()
            },
            math.log,
        ),
        _lay_out_means(
            "Age of information",
            "The segments of its route for which a vehicle has sent or received a measurement this recent.",
            "Age, s",
            select_samples("information_age", "age_s", "cumulative_fraction"),
            math.log,
        ),
        _lay_out_means(
            "Trip times",
            "The trips that took at most this long.",
            "Trip time, s",
            _compute_distributions(select_samples("trips", "vehicle", "trip_s")),
        ),
        _lay_out_means(
            "Reroutes",
            "The vehicles that changed their route at most this often, during their measured trips.",
            "Reroutes per vehicle",
            _compute_distributions(select_samples("reroutes", "vehicle", "reroutes")),
        ),
    )
    return [plot for plot in plots if plot]


def _compute_distributions(samples: Samples) -> Samples:
    """Return the empirical distribution function of each policy's y values, at common integers."""
    maximum = max((y for pairs in samples.values() for _, y in pairs), default=0)
    step = math.ceil(compute_ticks([maximum])[1] / 5)
    limits = range(0, math.ceil(maximum) + step, step)
    return {
        policy: [(limit, float(np.mean(values <= limit))) for limit in limits]
        for policy, pairs in samples.items()
        if len(values := np.array(pairs)[:, 1])
    }


def _lay_out_means(
    title: str, caption: str, axis_title: str, samples: Samples, scale: Callable[[float], float] = float
) -> TablePlot | None:
    """Plot each policy's mean y, at the x values that all have. Beyond MAX_POINTS, adjacent ones merge."""
    grouped: dict[str, defaultdict[float, list[float]]] = {policy: defaultdict(list) for policy in samples}
    for policy, pairs in samples.items():
        for x, y in pairs:
            grouped[policy][x].append(y)
    if not (grouped and (common := sorted(set.intersection(*map(set, grouped.values()))))):
        return None
    bins: Sequence[Sequence[float]] = list(batched(common, math.ceil(len(common) / MAX_POINTS), strict=False))
    series = {
        policy: [(fmean(y for x in xs for y in by_x[x]), 0.0) for xs in bins]
        for policy, by_x in grouped.items()
    }
    positions = scale_x_values([scale(xs[0]) for xs in bins])
    x_labels = [(position, f"{xs[0]:,g}") for position, xs in zip(positions, bins, strict=True)]
    return TablePlot(lay_out_plot(title, caption, PERCENT, series, x_labels), axis_title)
