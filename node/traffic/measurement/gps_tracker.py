"""Turns a vehicle's GPS fixes into traversals, except near the start of a drive."""

import math

from roadword.node.gossip.timestamp import NEVER
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.matching.matcher import STEP_M, MapMatcher
from roadword.node.roads.matching.minor_roads import MinorRoadLocator
from roadword.node.roads.matching.viterbi import OFF_MAP, Step
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.traffic.measurement.slow_traffic_detector import SlowTrafficDetector
from roadword.node.traffic.measurement.traversal_timer import TraversalTimer
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS, TrafficParameters
from roadword.node.traffic.traversal import Progress, Traversal


class GpsTracker:
    def __init__(self, roads: RoadMap, parameters: TrafficParameters = DEFAULT_PARAMETERS) -> None:
        self.drive_count = 0
        self._roads, self._parameters, self._geometry = roads, parameters, get_geometry(roads)
        self._matcher = MapMatcher(self._geometry)
        self._minor_roads = MinorRoadLocator(self._geometry) if roads.main_count < len(roads) else None
        self._timer: TraversalTimer | None = None
        self._slow_traffic = SlowTrafficDetector(parameters.slow_traffic)
        self._start_points: list[complex] = []
        self._is_at_start = True
        self._time_ms = -NEVER
        self._anchor_ms, self._anchor = 0, 0j  # the vehicle has been near this point since this time
        self._speed_mps: float | None = None
        self._has_doppler_speed = False

    @property
    def driven_point(self) -> complex | None:
        """The position in map metres; None until the vehicle has moved since a start or a position jump."""
        point, origin = self._matcher.point, self._matcher.origin
        if point is None or origin is None or abs(point - origin) <= self._parameters.measurement.parked_m:
            return None
        return point

    def update_fix(self, mono_ms: int, fix: GpsFix) -> list[Traversal]:
        """Return the traversals that `fix` makes final. Idle time is removed from their start."""
        parameters = self._parameters.measurement
        if mono_ms - self._time_ms < parameters.min_fix_interval_ms:
            return []
        matcher, point = self._matcher, self._geometry.project_position(fix.lat, fix.lon)
        if mono_ms - self._time_ms > parameters.parked_ms:
            self._start_drive(mono_ms, point)
        elif matcher.point is not None and abs(matcher.point - self._anchor) > parameters.parked_m:
            self._anchor_ms, self._anchor = mono_ms, matcher.point
        elif mono_ms - self._anchor_ms > parameters.parked_ms:
            self._start_drive(mono_ms, point)
        self._time_ms, self._speed_mps = mono_ms, fix.speed_mps
        if fix.speed_mps is not None:
            # A stationary receiver's position drifts, but its Doppler speed does not.
            if fix.speed_mps >= parameters.stationary_mps:
                self._has_doppler_speed = True
            elif (
                self._has_doppler_speed
                and matcher.point is not None
                and abs(point - matcher.point) < parameters.parked_m
            ):
                point = matcher.point
        self._slow_traffic.add_point(mono_ms, point)
        origin, steps, starts = matcher.origin, matcher.add_fix(mono_ms, point), self._start_points
        if matcher.origin is not origin and self._is_at_start and matcher.origin is not None:
            starts[1:] = [matcher.origin]  # a receiver's first fixes can be far from the true start
        point = point if matcher.point is None else matcher.point
        if self._minor_roads:
            best = matcher.model.best
            self._minor_roads.add_fix(
                point, self._geometry.pieces[best.piece] if best and best.piece != OFF_MAP else None
            )
        self._is_at_start = min(abs(point - starts[0]), abs(point - starts[-1])) <= parameters.private_m
        return self._time_steps(steps) if steps else []

    def flush(self) -> list[Traversal]:
        """Return the remaining traversals at the end of a trace."""
        return self._time_steps(self._matcher.finish()) + self._finish_path()

    def get_position(self) -> RoadPosition | None:
        """Return the most probable position, which later fixes may revise, or None off the map."""
        if self._minor_roads and (position := self._minor_roads.position):
            segment, offset_m = position
            speed_mps = self._matcher.speed_mps if self._speed_mps is None else self._speed_mps
            return RoadPosition(segment, min(offset_m, self._roads.length_m.item(segment)), speed_mps)
        return self._get_main_position()

    def _get_main_position(self) -> RoadPosition | None:
        matcher, overshoot_m = self._matcher, self._parameters.stop_detection.overshoot_m
        step = matcher.model.best
        if step is None or step.piece == OFF_MAP or matcher.point is None:
            return None
        start, rotation, _, segment, offset_m, _, _ = self._geometry.pieces[step.piece]
        if (
            step.entered
            and offset_m + step.along_m < overshoot_m
            and abs(matcher.point - start) < overshoot_m
        ):
            # The vehicle may be waiting at the intersection, so its exit is not known yet.
            if len(step.entered) > 1:
                segment = step.entered[-2]
            elif previous := matcher.model.before_best:
                segment = self._geometry.pieces[previous.piece].segment
            offset_m = math.inf
        else:
            offset_m += ((matcher.point - start) * rotation).real
        length_m, speed_mps = self._roads.length_m.item(segment), self._speed_mps
        if speed_mps is None:
            speed_mps, elapsed_ms = matcher.speed_mps, self._time_ms - step.leg.times_ms[-1]
            if speed_mps * elapsed_ms > STEP_M * 1000:
                speed_mps = STEP_M * 1000 / elapsed_ms
        return RoadPosition(
            segment, 0.0 if offset_m < 0 else offset_m if offset_m < length_m else length_m, speed_mps
        )

    def get_progress(self) -> Progress | None:
        """Return the time in traffic on the current segment, or None if it is unknown or private."""
        best, steps = self._matcher.model.best, self._matcher.model.get_open_steps()
        if self._is_at_start or not self._timer or not best or any(step.driven_m is None for step in steps):
            return None
        piece, parameters = self._geometry.pieces[best.piece], self._parameters.slow_traffic
        if self.is_near_start(piece.segment):
            return None
        if (window := self._slow_traffic.measure_window()) and (position := self._get_main_position()):
            (elapsed_ms, driven_m), offset_m = window, position.offset_m
            # Waits at closely spaced intersections resemble slow traffic, so it must be clear of them.
            max_offset_m = self._roads.length_m.item(position.segment) - parameters.end_clearance_m
            if (
                position.segment == piece.segment
                and parameters.min_segment_fraction * driven_m <= offset_m < max_offset_m
            ):
                return Progress(position.segment, elapsed_ms, min(driven_m, offset_m), is_steady=True)
        return self._timer.predict_progress(steps, self._matcher.leg, piece.rotation)

    def is_near_start(self, segment: int) -> bool:
        """Return whether `segment` comes within `private_m` of where the drive started."""
        private_m = self._parameters.measurement.private_m
        return any(self._geometry.is_within(segment, start, private_m) for start in self._start_points)

    def _start_drive(self, mono_ms: int, point: complex) -> None:
        """Drop the steps that are not final: they lead to where the vehicle parked."""
        self._matcher.finish()
        self.drive_count += 1
        self._timer, self._start_points, self._is_at_start = None, [point], True
        self._anchor_ms, self._anchor = mono_ms, point

    def _time_steps(self, steps: list[Step]) -> list[Traversal]:
        traversals = []
        for step in steps:
            if self._timer and step.driven_m is not None:
                self._timer.add_step(step)
            else:
                traversals += self._finish_path()
                self._timer = (
                    None if step.piece == OFF_MAP else TraversalTimer(self._geometry, step, self._parameters)
                )
        if self._timer and (completed := self._timer.pop_traversals()):
            traversals += self._filter_public(completed)
        return traversals

    def _finish_path(self) -> list[Traversal]:
        timer, self._timer = self._timer, None
        return self._filter_public(timer.pop_traversals(is_final=True)) if timer else []

    def _filter_public(self, traversals: list[Traversal]) -> list[Traversal]:
        return [traversal for traversal in traversals if not self.is_near_start(traversal.segment)]
