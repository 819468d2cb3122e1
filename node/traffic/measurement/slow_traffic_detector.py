"""Detects a steady low speed, which shows congestion sooner than a sequence of stops does.

A vehicle at a signal or a bus stop is stationary or accelerating. It holds a walking pace only in a queue.
"""

from collections import deque

from roadword.node.traffic.parameters import SlowTrafficParameters


class SlowTrafficDetector:
    def __init__(self, parameters: SlowTrafficParameters) -> None:
        self._parameters = parameters
        self._fixes: deque[tuple[int, complex]] = deque()

    def add_point(self, mono_ms: int, point: complex) -> None:
        """Add a position in map metres to the sliding window."""
        self._fixes.append((mono_ms, point))
        while self._fixes[0][0] <= mono_ms - self._parameters.window_ms:
            self._fixes.popleft()

    def measure_window(self) -> tuple[int, float] | None:
        """Return the window's milliseconds and metres if it fits a constant low speed, or else None."""
        fixes, parameters = list(self._fixes), self._parameters
        if len(fixes) < parameters.min_fix_count:
            return None
        size = len(fixes) // 3
        (first_ms, first), (middle_ms, middle), (last_ms, last) = (
            _compute_mean(fixes[start : start + size])
            for start in (0, (len(fixes) - size) // 2, len(fixes) - size)
        )
        velocity = (last - first) / (last_ms - first_ms)
        if not parameters.min_speed_mps < abs(velocity) * 1000 < parameters.max_speed_mps:
            return None
        tolerance_m = parameters.midpoint_tolerance_m + parameters.midpoint_tolerance_ratio * abs(
            last - middle
        )
        if abs(first + velocity * (middle_ms - first_ms) - middle) > tolerance_m:
            return None
        rotation = velocity.conjugate() / abs(velocity)
        residuals_m = [
            ((point - middle - velocity * (time_ms - middle_ms)) * rotation).real for time_ms, point in fixes
        ]
        # A start or a stop shows as consecutive residuals at one end.
        end_residual_m = max(abs(sum(residuals_m[:3])), abs(sum(residuals_m[-3:])))
        if (
            end_residual_m > parameters.end_tolerance_m * 3
            or max(map(abs, residuals_m)) > parameters.fix_tolerance_m
        ):
            return None
        duration_ms = fixes[-1][0] - fixes[0][0]
        return duration_ms, abs(velocity) * duration_ms


def _compute_mean(fixes: list[tuple[int, complex]]) -> tuple[float, complex]:
    times_ms, points = zip(*fixes, strict=True)
    return sum(times_ms) / len(fixes), sum(points) / len(fixes)
