"""Selects the segment on which to try for a space."""

import numpy as np
from numpy.typing import NDArray

from roadword.node.parking.availability import CountTable, FreeCount
from roadword.node.parking.kerbs import compute_centres
from roadword.node.parking.parameters import ParkingParameters
from roadword.node.roads.routing import MAX_DISTANCE_S, Router

EPSILON = 1e-6  # the minimum of each divisor


class Search:
    """Compares the `segments` around the segment `destination`, starting from the known `counts`."""

    def __init__(
        self,
        router: Router,
        parameters: ParkingParameters,
        destination: int,
        segments: NDArray[np.intp],
        counts: CountTable,
    ) -> None:
        roads = router.roads
        self._router, self._parameters, self._segments = router, parameters, segments
        self._row_by_segment = {segment: row for row, segment in enumerate(segments.tolist())}
        walk_m = abs(compute_centres(roads, segments) - compute_centres(roads, destination))
        self._walk_s = walk_m / parameters.walking_speed_mps
        self._length_m, self._free_flow_s = roads.length_m[segments], roads.free_flow_s[segments]
        self._speed_mps = self._length_m.sum() / max(self._free_flow_s.sum(), EPSILON)
        order = self._walk_s.argsort(kind="stable")
        self._sorted_walk_s, self._cumulative_kerb_m = self._walk_s[order], self._length_m[order].cumsum()
        self._times_s, self._free_counts = np.full(len(segments), -np.inf), np.zeros(len(segments))
        for segment in self._row_by_segment.keys() & counts.keys():
            self.update_count(segment, counts[segment])

    def update_count(self, segment: int, count: FreeCount) -> bool:
        """Record the newest `count` of `segment`. Return False if that is not a candidate."""
        if (row := self._row_by_segment.get(segment)) is None:
            return False
        self._times_s[row], self._free_counts[row] = count
        return True

    def select_segment(self, current_segment: int, utc_s: float, free_per_m: float) -> int | None:
        """Return the reachable candidate with the minimum expected driving and walking time, if any.

        An attempt succeeds on the way or on arrival; `free_per_m` is the density on unobserved streets. After
        a failure, the driver searches without information.
        """
        if not len(self._segments):
            return None
        parameters, walk_s, current_row = (
            self._parameters,
            self._walk_s,
            self._row_by_segment.get(current_segment),
        )
        drive_s = self._router.distances_s(current_segment).take(self._segments)
        # CountTable.estimate_availability, for all candidates at their times of arrival.
        taken = -np.expm1(-(np.maximum(utc_s - self._times_s, 0) + drive_s) / parameters.vacancy_s)
        on_arrival = 1 - taken**self._free_counts * np.exp(-free_per_m * self._length_m * taken)
        rate_hz = max(parameters.en_route_fraction * free_per_m * self._speed_mps, EPSILON)
        en_route = -np.expm1(-rate_hz * drive_s)
        en_route_walk_s = (walk_s + (walk_s.max() if current_row is None else walk_s[current_row])) / 2
        attempt_s = en_route * (1 / rate_hz + en_route_walk_s)
        attempt_s += (1 - en_route) * (self._free_flow_s + on_arrival * walk_s)
        cost_s = attempt_s + (1 - en_route) * (1 - on_arrival) * self._estimate_blind_search_s(free_per_m)
        cost_s[drive_s >= MAX_DISTANCE_S] = np.inf
        if current_row is not None and not self._free_counts[current_row]:
            cost_s[current_row] = np.inf  # the route must continue beyond the current segment
        row = cost_s.argmin()
        return int(self._segments[row]) if cost_s[row] < np.inf else None

    def _estimate_blind_search_s(self, free_per_m: float) -> float:
        """Return the driving and walking time of a search that sweeps outwards from the destination."""
        kerb_m = 1 / max(free_per_m, EPSILON)
        walk_s = np.interp(
            self._parameters.sweep_ratio * kerb_m, self._cumulative_kerb_m, self._sorted_walk_s
        )
        return float(kerb_m / self._speed_mps + walk_s)
