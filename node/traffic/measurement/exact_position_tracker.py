"""Turns a vehicle's exact positions into traversals."""

from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import RoadPosition
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS, TrafficParameters
from roadword.node.traffic.traversal import Progress, Traversal


class ExactPositionTracker:
    """Times only the segments that were driven from end to end."""

    def __init__(self, roads: RoadMap, parameters: TrafficParameters = DEFAULT_PARAMETERS) -> None:
        # Memoryviews are faster than arrays for single elements.
        self._length_m, self._turn_starts, self._turns = (
            roads.length_m.data,
            roads.turn_starts.data,
            roads.turns.data,
        )
        self._parameters = parameters.slow_traffic
        self._entered_ms: int | None = None
        self._position_ms, self._position = 0, RoadPosition(-1, 0.0, 0.0)

    def get_progress(self) -> Progress | None:
        """Return the progress on the current segment, or None if its entry was not observed."""
        if self._entered_ms is None:
            return None
        parameters, position, elapsed_ms = (
            self._parameters,
            self._position,
            self._position_ms - self._entered_ms,
        )
        offset_m, speed_mps = position.offset_m, position.speed_mps
        is_steady = (
            abs(speed_mps * elapsed_ms / 1000 - offset_m) < parameters.midpoint_tolerance_ratio * offset_m
            and elapsed_ms >= parameters.exact_window_ms
            and parameters.min_speed_mps < speed_mps
        )
        return Progress(position.segment, elapsed_ms, offset_m, is_steady)

    def update_position(self, mono_ms: int, position: RoadPosition) -> Traversal | None:
        """Return the traversal that `position` completes, if any."""
        segment, entered_ms = self._position.segment, self._entered_ms
        self._position_ms, self._position = mono_ms, position
        if position.segment == segment:
            if position.offset_m < self._length_m[segment]:
                return None
            self._entered_ms = None
        else:
            is_at_start, starts = position.offset_m == 0, self._turn_starts
            self._entered_ms = mono_ms if is_at_start else None
            if not (is_at_start and position.segment in self._turns[starts[segment] : starts[segment + 1]]):
                return None
        return None if entered_ms is None else Traversal(segment, entered_ms, mono_ms)
