"""Ground-truth travel times under SUMO: driving time at the current speed limit, plus mean delay."""

import io
import math
from contextlib import closing
from pathlib import Path

import numpy as np

from roadword.harness.mobility.sumo.background import BackgroundTraffic
from roadword.harness.mobility.sumo.cache import get_cached_file
from roadword.harness.mobility.sumo.libsumo_session import LibsumoSession, libsumo
from roadword.harness.mobility.sumo.network import SumoNetwork
from roadword.harness.mobility.sumo.route_file_parser import expand_includes
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Router

# SUMO's default driver slows by up to sigma x acceleration each second, so by half of that on average.
SIGMA, ACCELERATION_MPS2 = 0.5, 2.6
DECAY_TIME_S = 300.0
BASELINE_WEIGHT = 10.0  # the prior weight of the baseline delay, in vehicles
UPDATE_INTERVAL_MS = 5000
ROAD_PER_PROBE_M, MIN_PROBES, MAX_PROBES = 1000.0, 5, 1000
PROBE_DURATION_MS, WARM_UP_MS = 3_600_000, 60_000
MEAN_WEIGHT = 1.0  # the prior weight of the network's mean delay, in vehicles


class DelayMeter:
    """Accumulates each segment's vehicle entries, and its time lost relative to a steady speed."""

    def __init__(self, network: SumoNetwork) -> None:
        self._network = network
        self._segments: dict[str, int] = {}  # by vehicle
        self.entry_counts, self.lost_s = np.zeros(len(network.edges) + 1), np.zeros(len(network.edges) + 1)
        self.set_slowdowns(np.ones(len(network.edges)))

    def set_slowdowns(self, slowdowns: Floats) -> None:
        """Recompute steady speeds and `drive_s`, with the speed limits divided by `slowdowns`."""
        limit_mps = self._network.speed_mps / slowdowns
        steady_mps = limit_mps - SIGMA / 2 * np.minimum(limit_mps, ACCELERATION_MPS2)
        self.drive_s: Floats = self._network.length_m / steady_mps
        self._steady_mps = np.append(steady_mps, 1.0)  # the last index is for roads outside the map

    def sample_vehicles(self) -> None:
        """Accumulate one second of all vehicles' movement."""
        names, segment_indexes, previous = (
            libsumo.vehicle.getIDList(),
            self._network.segment_indexes,
            self._segments,
        )
        current = {name: segment_indexes.get(libsumo.vehicle.getRoadID(name), -1) for name in names}
        new_segments = [segment for name, segment in current.items() if previous.get(name) != segment]
        np.add.at(self.entry_counts, new_segments, 1)
        segments = np.fromiter(current.values(), np.intp, len(names))
        speeds_mps = np.fromiter(map(libsumo.vehicle.getSpeed, names), np.float64, len(names))
        losses_s = 1 - speeds_mps / self._steady_mps[segments]
        # A scheduled stop is not a traffic delay.
        for index in np.flatnonzero(speeds_mps == 0).tolist():
            if libsumo.vehicle.getStopState(names[index]):
                losses_s[index] = 0
        np.add.at(self.lost_s, segments, losses_s)
        self._segments = current

    def estimate_delays_s(self, prior_s: Floats | float, weight: float) -> Floats:
        """Return each segment's mean delay, shrunk towards `prior_s` with `weight` pseudo-observations."""
        delays_s: Floats = (self.lost_s[:-1] + weight * prior_s) / (self.entry_counts[:-1] + weight)
        return np.maximum(delays_s, 0)

    def decay(self, factor: float) -> None:
        """Multiply the accumulated entry counts and lost times by `factor`."""
        self.entry_counts *= factor
        self.lost_s *= factor


class GroundTruth:
    def __init__(self, network: SumoNetwork, baseline_s: Floats) -> None:
        self._network, self._baseline_s = network, baseline_s
        self._meter = DelayMeter(network)
        self._slowdowns = np.ones(len(baseline_s))
        self._original_mps: dict[str, float] = {}  # speed limits of lanes before their first slowdown
        self.times_s: Floats = self._meter.drive_s + baseline_s  # replaced, never modified in place

    def set_slowdowns(self, slowdowns: Floats) -> None:
        """Divide each segment's speed limit by its factor in `slowdowns`."""
        network = self._network
        for segment in np.flatnonzero(slowdowns != self._slowdowns).tolist():
            slowdown = slowdowns.item(segment)
            for lane in network.lanes[segment]:
                libsumo.lane.setMaxSpeed(lane, self._get_original_mps(lane) / slowdown)
            limit_mps = network.speed_mps.item(segment) / slowdown if slowdown > 1 else math.inf
            for lane in network.junction_lanes[segment]:
                libsumo.lane.setMaxSpeed(lane, min(self._get_original_mps(lane), limit_mps))
        self._slowdowns = slowdowns
        self._meter.set_slowdowns(slowdowns)
        self._update_times()

    def advance(self, now_ms: int) -> None:
        """Sample the vehicles at `now_ms`, and update `times_s` every `UPDATE_INTERVAL_MS`."""
        self._meter.sample_vehicles()
        if now_ms % UPDATE_INTERVAL_MS == 0:
            self._meter.decay(math.exp(-UPDATE_INTERVAL_MS / 1000 / DECAY_TIME_S))
            self._update_times()

    def _update_times(self) -> None:
        self.times_s = self._meter.drive_s + self._meter.estimate_delays_s(self._baseline_s, BASELINE_WEIGHT)

    def _get_original_mps(self, lane: str) -> float:
        return self._original_mps.setdefault(lane, libsumo.lane.getMaxSpeed(lane))


def measure_baseline_delays_s(
    router: Router, network: SumoNetwork, source: Path, additional: list[Path]
) -> Floats:
    """Return the mean delay of probe cars on each segment of the empty network, for any seed or policy."""

    def run_probes() -> bytes:
        options = {"net-file": str(network.path), "ignore-route-errors": "true"}
        car_count = int(np.clip(network.length_m.sum() / ROAD_PER_PROBE_M, MIN_PROBES, MAX_PROBES))
        with closing(LibsumoSession(source, options, 0, additional)) as session:
            probes, meter = BackgroundTraffic(router, network, car_count, 0), DelayMeter(network)
            for now_ms in range(0, PROBE_DURATION_MS, 1000):
                session.advance(now_ms)
                probes.replace_arrived(libsumo.simulation.getArrivedIDList())
                meter.sample_vehicles()
                if now_ms == WARM_UP_MS:
                    meter.decay(0)
        content = io.BytesIO()
        mean_s = meter.lost_s.sum() / max(meter.entry_counts.sum(), 1)
        np.save(content, meter.estimate_delays_s(mean_s, MEAN_WEIGHT))
        return content.getvalue()

    files = [network.path, *expand_includes(additional)]  # additional files may define signal plans
    inputs = [router.roads.digest.encode(), *(path.read_bytes() for path in files)]
    delays_s: Floats = np.load(get_cached_file(inputs, ".npy", run_probes))
    return delays_s
