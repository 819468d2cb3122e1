"""Distinguishes a queue from a vehicle that only stopped.

A stop is a short distance that took a long time. One or two are a bus stop, a delivery or a red light, and
say nothing about the traffic. Several close together are a queue; steady slow traffic is a sequence of them.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roadword.node.traffic.parameters import StopDetectionParameters


@dataclass(slots=True)
class Odometer:
    """Distance along the route against time. Distances are sorted, so noise cannot reverse the vehicle."""

    times_ms: list[int]
    distances_m: list[float]

    def get_time_ms(self, distance_m: float) -> float:
        """Return when the vehicle passed `distance_m`."""
        return _interpolate(distance_m, self.distances_m, self.times_ms)

    def get_distance_m(self, time_ms: float) -> float:
        """Return where the vehicle was at `time_ms`."""
        return _interpolate(time_ms, self.times_ms, self.distances_m)


def _interpolate(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    """`numpy.interp` for one value, without copying the lists."""
    index = bisect_right(xs, x)
    if index == 0 or index == len(xs):
        return ys[index - 1 if index else 0]
    x0, y0 = xs[index - 1], ys[index - 1]
    return y0 + (ys[index] - y0) * (x - x0) / (xs[index] - x0)


class Stop(NamedTuple):
    distance_m: float
    start_ms: float
    end_ms: float
    moving_ms: float  # the time for the same length at the speed just before or after it


def find_stops(
    odometer: Odometer, from_m: float, to_m: float, parameters: StopDetectionParameters
) -> tuple[list[Stop], float]:
    """Return the stops that begin from `from_m` to `to_m`, and the distance at which to resume the search."""
    stops, get_time_ms = [], odometer.get_time_ms
    length_m, half_m, margin_m = parameters.stop_length_m, parameters.stop_length_m / 2, parameters.margin_m
    while from_m < to_m:
        deadline_ms = get_time_ms(from_m) + parameters.stop_ms
        driven_m = odometer.get_distance_m(deadline_ms) - from_m
        if driven_m > length_m or deadline_ms > odometer.times_ms[-1]:
            from_m += max(5.0, min(driven_m, to_m - from_m + length_m) - length_m)
            continue
        centre_m = from_m + half_m
        for _ in range(3):  # mean shift towards where the time was spent
            middle_ms = (get_time_ms(max(centre_m - half_m, from_m)) + get_time_ms(centre_m + half_m)) / 2
            centre_m = odometer.get_distance_m(middle_ms)
        start_m, end_m = max(centre_m - half_m, from_m), centre_m + half_m
        # The margin excludes the scattered fixes of a long stop.
        adjacent_ms = get_time_ms(start_m - margin_m) - get_time_ms(start_m - margin_m - half_m)
        if odometer.distances_m[-1] > end_m + margin_m + half_m:
            adjacent_ms = min(
                adjacent_ms, get_time_ms(end_m + margin_m + half_m) - get_time_ms(end_m + margin_m)
            )
        stops.append(
            Stop(centre_m, get_time_ms(start_m), get_time_ms(end_m), adjacent_ms * (end_m - start_m) / half_m)
        )
        from_m = end_m
    return stops, from_m


def compute_idle_ms(
    stops: list[Stop],
    intersections_m: list[float],
    queue_m: float,
    interval_ms: tuple[float, float],
    parameters: StopDetectionParameters,
) -> float:
    """Return the time within `interval_ms` that was spent in `stops` which traffic did not cause."""

    def is_at_intersection(stop: Stop) -> bool:
        index = bisect_left(intersections_m, stop.distance_m - parameters.overshoot_m)
        return (
            index < len(intersections_m) and intersections_m[index] < stop.distance_m + parameters.stop_line_m
        )

    def is_queue(window: list[Stop]) -> bool:
        if len(window) < 3 or (length_m := window[2].distance_m - window[0].distance_m) > queue_m:
            return False
        return length_m <= parameters.dense_queue_m or sum(map(is_at_intersection, window)) <= 1

    idle_ms = 0.0
    for index, stop in enumerate(stops):
        overlap_ms = min(stop.end_ms, interval_ms[1]) - max(stop.start_ms, interval_ms[0])
        if overlap_ms <= 0:
            continue
        stationary_ms, traffic_ms = stop.end_ms - stop.start_ms - stop.moving_ms, 0
        if any(is_queue(stops[first : first + 3]) for first in range(max(index - 2, 0), index + 1)):
            traffic_ms = parameters.max_queue_stop_ms
        elif is_at_intersection(stop):
            is_control_delay = stationary_ms <= parameters.max_control_delay_ms
            traffic_ms = (
                parameters.max_control_delay_ms if is_control_delay else parameters.default_control_delay_ms
            )
        idle_ms += max(stationary_ms - traffic_ms, 0) * overlap_ms / (stop.end_ms - stop.start_ms)
    return idle_ms
