"""Computes the SVG geometry of a time series plot, in percent of the plot area."""

import math
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints

MAX_POINTS = 720  # longer series are averaged into this many buckets
MAX_TICKS = 7
TICK_INTERVALS_S = (300, 900, 1800, *(hours * HOUR_S for hours in (1, 2, 4, 6, 12)))


class TimePlot(NamedTuple):
    title: str
    reading_path: str
    usual_path: str
    alarm_spans: list[tuple[float, float]]  # x and width
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def lay_out_plot(
    title: str,
    local_s: Ints,
    readings: NDArray[Any],
    usual: NDArray[Any] | None = None,
    alarms: NDArray[np.bool_] | None = None,
) -> TimePlot:
    """Plot `readings` and `usual` at the local times `local_s`, and shade the steps in `alarms`."""
    starts = np.arange(0, len(local_s), math.ceil(len(local_s) / MAX_POINTS))
    series = [_average_buckets(values, starts) for values in (readings, usual) if values is not None]
    extent = np.nan_to_num(np.concatenate([*series, [0]]))
    ticks = _compute_value_ticks(float(extent.min()), float(extent.max()))
    width = 100 / len(starts)
    paths = [_build_path(100 * (ticks[-1] - values) / (ticks[-1] - ticks[0]), width) for values in series]
    shaded = [] if alarms is None else np.logical_or.reduceat(alarms, starts).tolist()
    edges = np.flatnonzero(np.diff([0, *shaded, 0])).reshape(-1, 2).tolist()
    return TimePlot(
        title,
        paths[0],
        "".join(paths[1:]),
        [(round(start * width, 2), round((stop - start) * width, 2)) for start, stop in edges],
        _compute_time_ticks(local_s),
        [(round(100 * (ticks[-1] - tick) / (ticks[-1] - ticks[0]), 2), f"{tick:z,g}") for tick in ticks],
    )


def _average_buckets(values: NDArray[Any], starts: Ints) -> NDArray[np.float64]:
    is_valid = np.isfinite(values)
    sums = np.add.reduceat(np.where(is_valid, values, 0), starts, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / np.add.reduceat(is_valid, starts, dtype=np.int64))


def _build_path(heights: NDArray[np.float64], width: float) -> str:
    """Return path data with a gap at each NaN. The closing `h0` renders an isolated point."""
    runs = groupby(enumerate(heights.tolist()), key=lambda point: math.isnan(point[1]))
    return "".join(
        "M" + " ".join(f"{(index + 0.5) * width:.2f},{y:.1f}" for index, y in points) + "h0"
        for is_gap, points in runs
        if not is_gap
    )


def _compute_value_ticks(low: float, high: float) -> list[float]:
    high = high if high > low else low + 1
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 4))
    interval = next(magnitude * factor for factor in (1, 2, 5, 10) if 4 * magnitude * factor >= high - low)
    return [index * interval for index in range(math.floor(low / interval), math.ceil(high / interval) + 1)]


def _compute_time_ticks(local_s: Ints) -> list[tuple[float, str]]:
    min_interval_s = int(local_s[-1] - local_s[0]) / MAX_TICKS
    whole_days_s = DAY_S * math.ceil(min_interval_s / DAY_S)
    interval_s = next((size for size in TICK_INTERVALS_S if size >= min_interval_s), whole_days_s)
    ticks = []
    for index in np.flatnonzero(np.diff(local_s // interval_s, prepend=(local_s[0] - 1) // interval_s) > 0):
        moment = np.datetime64(int(local_s[index]), "s").item()
        pattern = "%H:%M" if interval_s < DAY_S and local_s[index] % DAY_S else "%d %b"
        label = moment.strftime("%b %Y" if interval_s > 31 * DAY_S else pattern)
        ticks.append((round(100 * (int(index) + 0.5) / len(local_s), 2), label))
    return ticks
