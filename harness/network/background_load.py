"""Beacons from vehicles outside the fleet.

Simulating them throughout a run would cost far more than the fleet. So their medium access is simulated
once, for a short interval, and each of the fleet's frames contends from a random time in that schedule.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from roadword.harness.network.links import IndexArray, compute_distances_m, expand_ranges
from roadword.harness.network.medium_access import (
    AIFS_US,
    CCA_US,
    CONTENTION_WINDOW_SLOTS,
    ENERGY_DETECTION_DB,
    SLOT_US,
    Medium,
    SensedLinks,
)
from roadword.harness.scenario import Scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.congestion_control import compute_airtime_us
from roadword.node.gossip.frames import LINK_BYTES
from roadword.node.roads.network import Floats, RoadMap

MIN_SCHEDULE_US = 100_000
MAX_BEACONS = 100_000  # in the schedule
MAX_ATTEMPTS = 16  # the last one transmits even on a busy channel

type PowerFunction = Callable[[Floats, Floats], Floats]  # from source and target positions to dBm


class Overlaps(NamedTuple):
    """Pairs of a frame and a beacon that is on the air during it."""

    frames: IndexArray
    positions_m: Floats  # of the beacon's sender
    is_earlier: NDArray[np.bool_]  # whether the beacon started first


def draw_road_positions_m(roads: RoadMap, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` points, uniformly distributed along the segments of `roads`."""
    points_m = roads.project(roads.points)
    lengths_m = compute_distances_m(points_m[:-1], points_m[1:])
    lengths_m[roads.point_starts[1:-1] - 1] = 0  # from the end of one segment to the start of the next
    indexes = rng.choice(len(lengths_m), count, p=lengths_m / lengths_m.sum())
    return points_m[indexes] + rng.random((count, 1)) * (points_m[indexes + 1] - points_m[indexes])


class BackgroundLoad:
    def __init__(
        self,
        scenario: Scenario,
        roads: RoadMap,
        rng: np.random.Generator,
        draw_power_dbm: PowerFunction,
        range_m: float,
    ) -> None:
        """Place the vehicles and simulate their beacons. No signal is considered beyond `range_m`."""
        settings = scenario.channel.background
        self._rng, self._draw_power_dbm, self._range_m = rng, draw_power_dbm, range_m
        self._sensing_dbm = scenario.channel.sensing_dbm
        self._airtime_us = compute_airtime_us(settings.frame_bytes - LINK_BYTES, scenario.node.bit_rate_mbps)
        period_us = round(1e6 / settings.rate_hz)
        period_count = math.ceil(MIN_SCHEDULE_US / period_us)
        self._schedule_us = period_count * period_us
        vehicle_count = math.ceil(settings.vehicles_per_km * roads.length_m.sum() / 1000)
        if vehicle_count > (max_count := MAX_BEACONS // period_count):
            raise RoadwordError(
                f"channel.background.vehicles_per_km ({settings.vehicles_per_km:g}) gives {vehicle_count:,} "
                f"vehicles on this map; the limit at {settings.rate_hz:g} Hz is {max_count:,}"
            )
        positions_m = draw_road_positions_m(roads, vehicle_count, rng)
        self._tree = cKDTree(positions_m)
        periods, senders = np.divmod(np.arange(period_count * vehicle_count), vehicle_count)
        ready_us = periods * period_us + rng.integers(period_us, size=len(senders))

        def get_links(frame: int) -> SensedLinks:
            source_m = positions_m[sender := senders.item(frame)]
            nodes = np.array(self._tree.query_ball_point(source_m, range_m))
            powers_dbm = draw_power_dbm(np.tile(source_m, (len(nodes), 1)), positions_m[nodes])
            margins_db = np.where(nodes == sender, math.inf, powers_dbm - self._sensing_dbm)
            sensing = nodes[margins_db >= 0].tolist()
            is_strong = (margins_db[margins_db >= 0] >= ENERGY_DETECTION_DB).tolist()
            return zip([0] * len(sensing), sensing, is_strong, strict=True)

        medium, airtimes_us = Medium(vehicle_count, rng), [self._airtime_us] * len(senders)
        starts_us, _ = medium.schedule_frames(
            senders.tolist(), ready_us.tolist(), airtimes_us, self._schedule_us, get_links
        )
        order = np.argsort(starts_us)[starts_us.count(-1) :]
        self._starts_us, self._sources_m = np.take(starts_us, order), positions_m[senders[order]]
        self._busy_ratios = np.array(medium.busy_us) / self._schedule_us

    def get_busy_ratio(self, positions_m: Floats) -> float:
        """Return the mean busy ratio of the background vehicle nearest to each of `positions_m`."""
        return float(self._busy_ratios[self._tree.query(positions_m)[1]].mean())

    def draw_overlaps(self, sources_m: Floats, airtimes_us: Floats) -> Overlaps:
        """Return the beacons that overlap frames of `airtimes_us` from `sources_m`, despite carrier sense."""
        spans_us = np.maximum(self._schedule_us - self._airtime_us - airtimes_us, 1)
        pending, starts_us = np.arange(len(sources_m)), spans_us * self._rng.random(len(sources_m))
        starts_us += self._airtime_us
        earlier = []
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            times_us = starts_us[pending]
            rows, beacons, is_sensed = self._find_beacons(
                sources_m[pending], times_us - self._airtime_us - AIFS_US + 1, times_us - CCA_US
            )
            ends_us, idle_us = self._starts_us[beacons] + self._airtime_us, np.zeros(len(pending))
            np.maximum.at(idle_us, rows[is_sensed], ends_us[is_sensed])
            is_deferred = (idle_us > 0) & (attempts_left > 0)
            is_on_air = ~is_deferred[rows] & (ends_us > times_us[rows])
            earlier.append((pending[rows[is_on_air]], beacons[is_on_air]))
            if not len(pending := pending[is_deferred]):
                break
            backoffs_us = AIFS_US + SLOT_US * self._rng.integers(CONTENTION_WINDOW_SLOTS, size=len(pending))
            offsets_us = (idle_us[is_deferred] + backoffs_us - self._airtime_us) % spans_us[pending]
            starts_us[pending] = self._airtime_us + offsets_us
        frames, beacons, is_sensed = self._find_beacons(
            sources_m, starts_us - CCA_US, starts_us + airtimes_us
        )
        is_sent = ~is_sensed | (self._starts_us[beacons] < starts_us[frames] + CCA_US)  # the others defer
        frames, beacons = map(np.concatenate, zip(*earlier, (frames[is_sent], beacons[is_sent]), strict=True))
        is_earlier = np.arange(len(frames)) < len(frames) - np.count_nonzero(is_sent)
        return Overlaps(frames, self._sources_m[beacons], is_earlier)

    def _find_beacons(
        self, positions_m: Floats, from_us: Floats, until_us: Floats
    ) -> tuple[IndexArray, IndexArray, NDArray[np.bool_]]:
        """Return each (row, nearby beacon that starts in the row's interval), and whether it is sensed."""
        rows, beacons = expand_ranges(*np.searchsorted(self._starts_us, [from_us, until_us]))
        is_near = compute_distances_m(positions_m[rows], self._sources_m[beacons]) <= 2 * self._range_m
        rows, beacons = rows[is_near], beacons[is_near]
        powers_dbm = self._draw_power_dbm(self._sources_m[beacons], positions_m[rows])
        return rows, beacons, powers_dbm >= self._sensing_dbm
