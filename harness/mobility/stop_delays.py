"""Delays without congestion: control delay at street junctions, and dwell time at bus stops."""

import numpy as np

from roadword.harness.scenario import Driving
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.roads.network import Floats, RoadMap, RoadType


def compute_mean_delays_s(roads: RoadMap, driving: Driving) -> Floats:
    """Return the mean control delay at each segment's end. It is 0 on highways and where no street joins."""
    if not driving.wait_share:
        return np.zeros(len(roads))
    streets = roads.road_type > RoadType.RAMP
    junctions = np.concatenate([roads.start_junction[streets], roads.end_junction[streets]])
    has_delay = ~roads.is_highway & np.isin(roads.end_junction, junctions)
    return np.where(has_delay, driving.wait_share * driving.max_wait_s / 2, 0.0)


def compute_junction_delay_ms(driving: Driving, quantile: float) -> int:
    """Return the control delay of one passage at `quantile`, from 0 to 1, of its distribution."""
    if quantile >= driving.wait_share:
        return 0
    return round(1000 * driving.max_wait_s * quantile / driving.wait_share)


class StopSchedule:
    """One vehicle's stops, evenly spaced along its route."""

    def __init__(self, driving: Driving, stream: RandomStream) -> None:
        self._driving = driving
        self._stream = stream
        self._next_stop_m = stream.draw_uniform(0, driving.stop_every_m)
        self._stops_ms: list[tuple[int, int]] = []  # on this segment: (driving time before, dwell time)

    def plan_stops(self, length_m: float, drive_ms: int) -> int:
        """Plan the stops on a segment of `length_m` that takes `drive_ms`. Return their total time in ms."""
        driving, self._stops_ms = self._driving, []
        while self._next_stop_m < length_m:
            dwell_s = self._stream.draw_uniform(driving.min_stop_s, driving.max_stop_s)
            self._stops_ms.append((int(drive_ms * self._next_stop_m / length_m), round(1000 * dwell_s)))
            self._next_stop_m += driving.stop_every_m
        self._next_stop_m -= length_m
        return sum(dwell_ms for _, dwell_ms in self._stops_ms)

    def get_driving_time_ms(self, elapsed_ms: int) -> tuple[int, bool]:
        """Return the part of `elapsed_ms` that was spent driving, and whether the vehicle is at a stop."""
        for start_ms, dwell_ms in self._stops_ms:
            if elapsed_ms < start_ms + dwell_ms:
                return min(elapsed_ms, start_ms), elapsed_ms >= start_ms
            elapsed_ms -= dwell_ms
        return elapsed_ms, False
