"""Computes the coordinates of a bar chart's bars and intervals, in percent of the axis length."""

import math
from dataclasses import dataclass

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.metric_formats import MetricFormat
from roadword.harness.output.statistics import Difference


@dataclass(frozen=True)
class Whisker:
    difference: Difference
    low: float
    middle: float
    high: float


@dataclass(frozen=True)
class ChartRow:
    policy: str
    mean: float
    bar: float
    whisker: Whisker | None  # None for the baseline


@dataclass(frozen=True)
class Chart:
    metric: MetricFormat
    zero: float  # the position of a zero difference from the baseline
    rows: list[ChartRow]


def lay_out_chart(comparison: Comparison, metric: MetricFormat) -> Chart:
    """Return a bar for each policy's mean of `metric`, and a whisker for its difference from the baseline."""
    means = {policy: comparison.compute_mean(policy, metric.key) for policy in comparison.policies}
    differences = {policy: comparison.compute_difference(policy, metric.key) for policy in comparison.others}
    bounds = {policy: delta.interval or (delta.mean, delta.mean) for policy, delta in differences.items()}
    scale_mean = _LinearScale(list(means.values()))
    scale_difference = _LinearScale([bound for interval in bounds.values() for bound in interval])
    whiskers = {
        policy: Whisker(differences[policy], *map(scale_difference, (low, differences[policy].mean, high)))
        for policy, (low, high) in bounds.items()
    }
    rows = [ChartRow(policy, mean, scale_mean(mean), whiskers.get(policy)) for policy, mean in means.items()]
    return Chart(metric, scale_difference(0), rows)


class _LinearScale:
    """Maps the range that spans `values` and zero to 0-100."""

    def __init__(self, values: list[float]) -> None:
        finite = [0.0, *filter(math.isfinite, values)]
        self._min = min(finite)
        self._span = max(finite) - self._min or 1.0

    def __call__(self, value: float) -> float:
        return round(100 * ((value if math.isfinite(value) else 0) - self._min) / self._span, 2)
