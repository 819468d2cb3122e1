"""A vehicle's recorded positions, and the true times at which it passed each junction."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.days import EPOCH_MS
from roadword.node.gps_protocols.nmea import DAY_MS
from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.matching.route import iter_steps
from roadword.node.roads.matching.viterbi import OFF_MAP, Step
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Route
from roadword.node.traffic.parameters import MeasurementParameters

MAX_GAP_MS = 120_000  # a vehicle whose next fix is later than this is off the road
UNDATED_ORIGIN_MS = EPOCH_MS // DAY_MS * DAY_MS  # elapsed times count from this midnight
MAX_ELAPSED_MS = 365 * DAY_MS  # a later time is Unix time
PARKED_MS = MeasurementParameters().parked_ms


class Track(NamedTuple):
    """One vehicle's fixes, in time order."""

    times_ms: NDArray[np.int64]
    fixes: Floats  # rows of latitude, longitude and m/s; the speed is NaN if it is unknown


class TimedPath(NamedTuple):
    """Connected segments. `segments[i]` was driven from `times_ms[i]` to `times_ms[i + 1]`."""

    segments: Route
    times_ms: list[float]


@dataclass(frozen=True, eq=False)
class Drive:
    """A track without gaps. Its times are those of the file."""

    times_ms: NDArray[np.int64]
    fixes: Floats
    geometry: Geometry

    @cached_property
    def points_m(self) -> NDArray[np.complex128]:
        """The fixes as metres east + i north."""
        return np.asarray(self.geometry.roads.project(self.fixes[:, 1::-1]) @ [1, 1j], np.complex128)

    @cached_property
    def paths(self) -> list[TimedPath]:
        """The segments that were driven from end to end, by map matching the whole drive.

        A path ends where the vehicle parks, leaves the map or makes an illegal turn.
        """
        paths, previous = [TimedPath([], [])], None
        fixes = zip(self.times_ms.tolist(), self.points_m.tolist(), strict=True)
        for step in iter_steps(self.geometry, fixes):
            is_connected = step.piece != OFF_MAP and step.driven_m is not None
            if previous and is_connected and step.leg.times_ms[-1] - previous.leg.times_ms[-1] < PARKED_MS:
                paths[-1].segments.extend(step.entered)
                paths[-1].times_ms.extend(self._compute_entry_times_ms(previous, step))
            elif paths[-1].segments:
                paths.append(TimedPath([], []))
            previous = step
        return [TimedPath(segments[:-1], times_ms) for segments, times_ms in paths if len(segments) > 1]

    def find_traversal(self, time_ms: int) -> tuple[int, float] | None:
        """Return the segment at `time_ms` and its travel time in seconds, if the vehicle is on a path."""
        for segments, times_ms in self.paths:
            if 0 < (after := bisect_right(times_ms, time_ms)) < len(times_ms):
                return segments[after - 1], (times_ms[after] - times_ms[after - 1]) / 1000
        return None

    def find_path_ahead(self, time_ms: int, horizon_s: float) -> TimedPath | None:
        """Return the path from the first junction after `time_ms`, if the vehicle is on a path then.

        It is the shortest that takes `horizon_s` at free flow, or else all that remains.
        """
        for segments, times_ms in self.paths:
            if 0 < (first := bisect_right(times_ms, time_ms)) < len(segments):
                free_flow_s = np.cumsum(self.geometry.roads.free_flow_s[segments[first:]])
                end = first + bisect_left(free_flow_s, horizon_s) + 1
                return TimedPath(segments[first:end], times_ms[first : end + 1])
        return None

    def _compute_entry_times_ms(self, previous: Step, step: Step) -> list[float]:
        """Return when the vehicle entered each segment of `step`, from the fixes since `previous`."""
        if not step.entered:
            return []
        geometry, edge, start = self.geometry, self.geometry.pieces[previous.piece], previous.leg.points[-1]
        first_m = geometry.get_length_m(edge.segment) - edge.offset_m - previous.along_m
        entries_m = list(accumulate(map(geometry.get_length_m, step.entered[:-1]), initial=first_m))
        chord = step.leg.points[-1] - start or 1
        fractions = accumulate(
            (min(((p - start) / chord).real, 1) for p in step.leg.points), max, initial=0.0
        )
        driven_m = [fraction * (step.driven_m or 0) for fraction in fractions]
        times_ms = np.interp(entries_m, driven_m, [previous.leg.times_ms[-1], *step.leg.times_ms])
        return list(times_ms.tolist())


@dataclass(frozen=True)
class RecordedFleet:
    vehicles: list[list[Drive]]  # each vehicle's drives; both levels are in time order
    notes: list[str]


def split_drives(track: Track, geometry: Geometry) -> Iterator[Drive]:
    """Split `track` at gaps over MAX_GAP_MS, keeping the last fix of each second."""
    seconds = -(-track.times_ms // 1000)
    rows = np.flatnonzero(np.append(np.diff(seconds) > 0, True))
    for part in np.split(rows, np.flatnonzero(np.diff(track.times_ms[rows]) > MAX_GAP_MS) + 1):
        if len(part) > 1:
            yield Drive(track.times_ms[part], track.fixes[part], geometry)
