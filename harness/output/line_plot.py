"""Computes the coordinates of a plot's lines, ticks and intervals, in percent of the plot area."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from roadword.harness.output.metric_formats import MetricFormat

X_MARGIN_PERCENT = 5.0
MIN_LABEL_SPACING_PERCENT = 11.0


class Marker(NamedTuple):
    x: float
    y: float
    y_low: float
    y_high: float
    text: str


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    unit: str
    lines: dict[str, list[Marker]]  # by policy
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def lay_out_plot(
    title: str,
    caption: str,
    metric: MetricFormat,
    series: dict[str, list[tuple[float, float]]],
    x_labels: list[tuple[float, str]],
) -> Plot:
    """Plot `series`, each policy's values and margins, at the positions of `x_labels`."""
    bounds = [value + sign * margin for line in series.values() for value, margin in line for sign in (-1, 1)]
    ticks = compute_ticks([bound / metric.divisor for bound in bounds])

    def to_y(value: float) -> float:
        return round(100 * (value / metric.divisor - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    lines = {
        policy: [
            Marker(x, to_y(value), to_y(value - margin), to_y(value + margin), metric.format_amount(value))
            for (x, _), (value, margin) in zip(x_labels, line, strict=True)
        ]
        for policy, line in series.items()
    }
    x_ticks: list[tuple[float, str]] = []
    for x, label in x_labels:
        if not x_ticks or x - x_ticks[-1][0] >= MIN_LABEL_SPACING_PERCENT:
            x_ticks.append((x, label))
    y_ticks = [(to_y(tick * metric.divisor), f"{tick:z,g}") for tick in ticks]
    return Plot(title, caption, metric.unit, lines, x_ticks, y_ticks)


def scale_x_values(values: list[float]) -> list[float]:
    """Return the position of each of the ascending `values` on a linear axis."""
    if len(values) == 1:
        return [50.0]
    scale = (100 - 2 * X_MARGIN_PERCENT) / (values[-1] - values[0])
    return [round(X_MARGIN_PERCENT + (value - values[0]) * scale, 2) for value in values]


def compute_ticks(values: list[float]) -> list[float]:
    """Return ticks that span `values` and zero, at a step of 1, 2 or 5 times a power of ten."""
    finite = [0.0, *filter(math.isfinite, values)]
    low, high = min(finite), max(finite)
    high = high if high - low > 1e-6 else low + 1
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 5)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
