"""Times the segments of one continuous matched path."""

import math
from bisect import bisect_left

from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.matching.viterbi import Leg, Step
from roadword.node.traffic.measurement.stop_detection import Odometer, Stop, compute_idle_ms, find_stops
from roadword.node.traffic.parameters import TrafficParameters
from roadword.node.traffic.traversal import Progress, Traversal

TRIM_FIX_COUNT = 100  # above this, fixes behind the vehicle are dropped
MAX_FIX_COUNT = 20_000  # above this, every second fix is dropped


class TraversalTimer:
    """All distances are along the path, from the start of the segment of `first_step`."""

    def __init__(self, geometry: Geometry, first_step: Step, parameters: TrafficParameters) -> None:
        leg, piece = first_step.leg, geometry.pieces[first_step.piece]
        self._geometry, self._parameters, self._stop_parameters = (
            geometry,
            parameters.measurement,
            parameters.stop_detection,
        )
        self._distance_m, self._point = piece.offset_m + first_step.along_m, leg.points[-1] - first_step.error
        self._odometer = Odometer([leg.times_ms[-1]], [self._distance_m])
        self._segments = [piece.segment]  # not yet timed
        self._intersections_m = [geometry.get_length_m(piece.segment)]  # their ends, after some earlier ones
        self._highway_entries_m: list[float] = []
        self._entered_ms: float | None = None  # of the first of `_segments`
        self._gaps_m: list[tuple[float, float]] = []  # intervals without usable fixes
        self._stops: list[Stop] = []
        self._searched_m = self._distance_m

    def add_step(self, step: Step) -> None:
        """Extend the path by `step`, whose fixes are projected onto the chord between two matched points."""
        leg, driven_m, parameters = step.leg, step.driven_m, self._parameters
        assert driven_m is not None
        is_highway = self._geometry.roads.is_highway.item
        for segment in step.entered:
            if is_highway(segment) and not is_highway(self._segments[-1]):
                self._highway_entries_m = [*self._highway_entries_m[-3:], self._intersections_m[-1]]
            self._segments.append(segment)
            self._intersections_m.append(self._intersections_m[-1] + self._geometry.get_length_m(segment))
        from_m, point = self._distance_m, leg.points[-1] - step.error
        if abs(step.error) > parameters.off_road_distance_m or (
            driven_m > parameters.max_gap_m and self._get_max_interval_ms(leg) > parameters.max_gap_ms
        ):
            self._gaps_m.append((from_m, from_m + driven_m))
        chord = point - self._point
        self._record_fixes(leg, driven_m / chord if abs(chord) > abs(driven_m) / 4 else 0j)
        self._distance_m, self._point = from_m + driven_m, point

    def pop_traversals(self, is_final: bool = False) -> list[Traversal]:
        """Return the traversals whose times can no longer change, or with `is_final` all complete ones."""
        traversals, odometer = [], self._odometer
        overshoot_m, stop_length_m = self._stop_parameters.overshoot_m, self._stop_parameters.stop_length_m
        while len(self._segments) > 1:
            end_m = self._intersections_m[-len(self._segments)]
            past_m = self._distance_m - end_m
            if past_m < (overshoot_m if is_final else self._parameters.settle_m):
                break
            segment, left_ms = self._segments[0], self._get_exit_ms(end_m)
            if self._entered_ms is not None and not self._has_gap(end_m):
                stops = self._find_stops_to(end_m + overshoot_m)
                idle_ms = self._compute_idle_ms(stops, segment, end_m, (self._entered_ms, left_ms))
                if idle_ms and not is_final and past_m < self._get_queue_m(segment) - stop_length_m:
                    break  # the stop may still prove to be the start of a queue
                travel_ms, free_flow_s = (
                    left_ms - self._entered_ms - idle_ms,
                    self._geometry.roads.free_flow_s.item(segment),
                )
                if travel_ms * self._parameters.max_speed_ratio > 1000 * free_flow_s:
                    traversals.append(
                        Traversal(segment, round(left_ms) - max(round(travel_ms), 1), round(left_ms))
                    )
            self._entered_ms = left_ms
            del self._segments[0]
            if len(odometer.distances_m) > TRIM_FIX_COUNT:
                self._trim_history(end_m - self._get_queue_m(segment) - stop_length_m)
        if len(odometer.distances_m) > MAX_FIX_COUNT:
            del odometer.distances_m[1:-1:2], odometer.times_ms[1:-1:2]
        return traversals

    def predict_progress(self, steps: list[Step], leg: Leg, rotation: complex) -> Progress | None:
        """Return the progress if `steps` were final and `leg` continued in the direction `rotation`."""
        timer = object.__new__(TraversalTimer)  # faster than `copy.copy`
        timer.__dict__ = self.__dict__.copy()
        timer._odometer = Odometer(self._odometer.times_ms.copy(), self._odometer.distances_m.copy())
        timer._segments, timer._intersections_m = self._segments.copy(), self._intersections_m.copy()
        timer._gaps_m, timer._stops = self._gaps_m.copy(), self._stops.copy()
        for step in steps:
            timer.add_step(step)
        timer._record_fixes(leg, rotation)
        return timer._compute_progress()

    def _compute_progress(self) -> Progress | None:
        if len(self._segments) == 1 and self._entered_ms is None:
            return None
        (start_m, end_m), odometer, parameters = (
            self._intersections_m[-2:],
            self._odometer,
            self._stop_parameters,
        )
        now_ms, distance_m, segment = odometer.times_ms[-1], odometer.distances_m[-1], self._segments[-1]
        if self._distance_m < start_m + parameters.overshoot_m or any(
            to_m > start_m for _, to_m in self._gaps_m
        ):
            return None
        entered_ms = self._get_exit_ms(start_m)
        stops = self._stops + find_stops(odometer, self._searched_m, distance_m, parameters)[0]
        idle_ms = self._compute_idle_ms(stops, segment, end_m, (entered_ms, now_ms))
        if not (stops and stops[-1].end_ms >= now_ms):
            # The last metres may be the start of a stop that is still too short to detect.
            recent_ms = now_ms - odometer.get_time_ms(distance_m - parameters.stop_length_m / 2)
            idle_ms += max(recent_ms - parameters.latency_ms, 0)
        fraction = min((odometer.get_distance_m(now_ms - 1000) - start_m) / (end_m - start_m), 1.0)
        offset_m = max(fraction, 0.0) * self._geometry.roads.length_m.item(segment)
        return Progress(segment, round(max(now_ms - entered_ms - idle_ms, 0)), offset_m)

    def _record_fixes(self, leg: Leg, scale: complex) -> None:
        odometer, from_m, origin = self._odometer, self._distance_m, self._point
        odometer.times_ms += leg.times_ms
        odometer.distances_m += [from_m + ((point - origin) * scale).real for point in leg.points]
        odometer.distances_m.sort()

    def _get_max_interval_ms(self, leg: Leg) -> int:
        times_ms = [self._odometer.times_ms[-1], *leg.times_ms]
        return max(map(int.__sub__, times_ms[1:], times_ms, strict=False))

    def _get_exit_ms(self, intersection_m: float) -> float:
        """Extrapolate back from beyond the intersection, so that a wait just past it counts as before it."""
        get_time_ms, settle_m = self._odometer.get_time_ms, self._parameters.settle_m
        overshoot_m = self._stop_parameters.overshoot_m
        beyond_ms = get_time_ms(intersection_m + overshoot_m)
        ms_per_m = (get_time_ms(intersection_m + settle_m) - beyond_ms) / (settle_m - overshoot_m)
        return max(get_time_ms(intersection_m), beyond_ms - ms_per_m * overshoot_m, self._entered_ms or -1e18)

    def _has_gap(self, end_m: float) -> bool:
        start_m = self._intersections_m[-len(self._segments) - 1]
        return any(from_m < end_m and to_m > start_m for from_m, to_m in self._gaps_m)

    def _get_queue_m(self, segment: int) -> float:
        parameters = self._stop_parameters
        return (
            parameters.highway_queue_m
            if self._geometry.roads.is_highway.item(segment)
            else parameters.queue_m
        )

    def _compute_idle_ms(
        self, stops: list[Stop], segment: int, end_m: float, interval_ms: tuple[float, float]
    ) -> float:
        """A highway has no control delay, and stops on the streets before it are not part of its queue."""
        if not stops:
            return 0.0
        intersections_m, parameters = self._intersections_m, self._stop_parameters
        if self._geometry.roads.is_highway.item(segment):
            entry_m = max(
                (entry_m for entry_m in self._highway_entries_m if entry_m < end_m), default=-math.inf
            )
            stops, intersections_m = (
                [stop for stop in stops if stop.distance_m > entry_m - parameters.overshoot_m],
                [],
            )
        return compute_idle_ms(stops, intersections_m, self._get_queue_m(segment), interval_ms, parameters)

    def _find_stops_to(self, to_m: float) -> list[Stop]:
        """The newest stops may still grow, so they are returned but not stored."""
        odometer, parameters, length_m = (
            self._odometer,
            self._stop_parameters,
            self._stop_parameters.stop_length_m,
        )
        final_m = min(to_m, self._distance_m - 2 * length_m)
        stops, self._searched_m = find_stops(odometer, self._searched_m, final_m, parameters)
        self._stops += stops
        return (
            self._stops
            + find_stops(odometer, self._searched_m, self._distance_m - length_m / 2, parameters)[0]
        )

    def _trim_history(self, before_m: float) -> None:
        odometer = self._odometer
        fix_count = max(bisect_left(odometer.distances_m, before_m) - 1, 0)
        del odometer.distances_m[:fix_count], odometer.times_ms[:fix_count]
        del self._intersections_m[: bisect_left(self._intersections_m, before_m)]
        self._stops = [stop for stop in self._stops if stop.distance_m > before_m]
        self._gaps_m = [gap_m for gap_m in self._gaps_m if gap_m[1] > before_m]
        self._searched_m = max(self._searched_m, before_m)
