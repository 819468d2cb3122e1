"""Online map matching: rejects outliers, and advances the HMM whenever the vehicle has moved enough."""

from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.matching.viterbi import Leg, Step, Viterbi

STEP_M = 25.0  # shorter displacements are dominated by noise
JUMP_TOLERANCE_M = 45.0  # displacement tolerated beyond what the speed explains
OUTLIER_TIMEOUT_MS = 10_000  # outliers that persist this long are accepted as the true position
MAX_SPEED_MPS = 70.0
MAX_LEG_FIXES = 2_000


class MapMatcher:
    """Groups a stream of fixes into legs of about `STEP_M` metres, and decodes them with Viterbi."""

    def __init__(self, geometry: Geometry) -> None:
        self.model = Viterbi(geometry)
        self.leg = Leg([], [])  # the fixes since the last step
        self.point: complex | None = None  # the last accepted fix
        self.speed_mps = 0.0
        self.origin: complex | None = None  # the first fix of the current sequence
        self._time_ms = 0
        self._step_ms, self._step_point = 0, 0j
        self._velocity: complex | None = None  # in m/s, over the last step
        self._outlier: tuple[int, int, complex] | None = None  # first time, last time, last point
        self._first_outlier = 0j

    def add_fix(self, time_ms: int, point: complex) -> list[Step]:
        """Add the fix `point` at `time_ms`, which must increase, and return the newly finalized steps."""
        if self.point is None:
            self.origin = point
            self._time_ms = self._step_ms = time_ms
            self.point = self._step_point = point
            return self.model.add_leg(Leg([time_ms], [point]))
        is_suspect = self._outlier or abs(point - self.point) > JUMP_TOLERANCE_M
        if is_suspect and (outlier_ms := self._track_outliers(time_ms, point)):
            if outlier_ms == 1:
                self._first_outlier = point
            if outlier_ms <= OUTLIER_TIMEOUT_MS:
                return []
            steps = self.finish() + self.add_fix(time_ms, point)
            self.origin = self._first_outlier
            return steps
        self._time_ms, self.point = time_ms, point
        times_ms, points = self.leg
        times_ms.append(time_ms)
        points.append(point)
        # For a slow or stationary vehicle with many fixes, a single distant fix is noise.
        if abs(point - self._step_point) >= STEP_M and (
            len(points) < 6
            or abs(points[-2] - self._step_point) > STEP_M * 0.7
            or abs(point - points[-2]) > STEP_M * 1.5
        ):
            return self._end_leg(point)
        if len(points) > MAX_LEG_FIXES:
            del times_ms[-2::-2], points[-2::-2]
        return []

    def finish(self) -> list[Step]:
        """Finalize and return all pending steps. The next fix starts a new sequence."""
        has_moved = self.point is not None and self.leg.points and abs(self.point - self._step_point) > 1
        steps = self._end_leg(self.leg.points[-1]) if has_moved else []
        self.leg, self.speed_mps = Leg([], []), 0.0
        self.point = self._velocity = self._outlier = None
        return steps + self.model.finish()

    def _end_leg(self, point: complex) -> list[Step]:
        self._velocity = (point - self._step_point) * 1000 / max(self._time_ms - self._step_ms, 1)
        self.speed_mps = abs(self._velocity)
        self._step_ms, self._step_point = self._time_ms, point
        leg, self.leg = self.leg, Leg([], [])
        return self.model.add_leg(leg)

    def _track_outliers(self, time_ms: int, point: complex) -> int:
        """Return the duration in ms of the current run of outliers, from 1, or 0 if `point` is valid."""
        assert self.point is not None
        elapsed_s, first_ms = (time_ms - self._time_ms) / 1000, time_ms
        is_outlier = abs(point - self.point) > self._get_max_displacement_m(elapsed_s)
        if self._outlier:
            first_ms, last_ms, last = self._outlier
            velocity, since_s = self._velocity or 0j, (time_ms - last_ms) / 1000
            from_outlier_m = abs(point - last - velocity * since_s)
            from_accepted_m = abs(point - self.point - velocity * elapsed_s)
            is_outlier |= from_outlier_m < min(JUMP_TOLERANCE_M, from_accepted_m)
        self._outlier = (first_ms, time_ms, point) if is_outlier else None
        return time_ms - first_ms + 1 if is_outlier else 0

    def _get_max_displacement_m(self, elapsed_s: float) -> float:
        """Return the maximum plausible displacement in metres after `elapsed_s` seconds."""
        speed_mps = MAX_SPEED_MPS if self._velocity is None else self.speed_mps + 5 + 2 * elapsed_s
        return JUMP_TOLERANCE_M + min(speed_mps, MAX_SPEED_MPS) * elapsed_s
