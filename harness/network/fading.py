"""A packet-level 802.11p channel model: path loss, shadowing, carrier sense and interference."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from roadword.harness.network.background_load import BackgroundLoad
from roadword.harness.network.channel_model import ChannelModel
from roadword.harness.network.links import (
    IndexArray,
    compute_distances_m,
    expand_ranges,
    find_links,
    sum_overlapping_power_mw,
)
from roadword.harness.network.medium_access import ENERGY_DETECTION_DB, Medium, SensedLinks
from roadword.node.gossip.congestion_control import compute_airtime_us
from roadword.node.roads.network import Floats

CARRIER_GHZ = 5.89
BANDWIDTH_MHZ = 10.0
MIN_DISTANCE_M = 3.0
# The frame error rate by Eb/N0, which Sepulcre et al. (2021) take from Goubet et al. (2015).
EB_N0_DB = np.array([5.0, 10, 15, 20, 25, 30, 35])
FRAME_ERROR_RATES = np.array([1, 0.4, 0.015, 0.004, 0.003, 0.002, 0.001])
NEGLIGIBLE_BELOW_NOISE_DB = 5.0  # a weaker signal is ignored as interference
MAX_SHADOWING_SIGMAS = 4
SELF_INTERFERENCE_DBM = 0.0  # above any received signal, so that a transmitting node receives nothing
MAX_QUEUE_US = 500_000  # a frame that has not started this long after its step is dropped


class FadingModel(ChannelModel):
    """A subclass may override `compute_path_loss_db` or `draw_power_dbm` to change the propagation."""

    def initialize_state(self) -> None:
        settings = self.settings
        self.min_power_dbm = min(
            settings.noise_dbm - NEGLIGIBLE_BELOW_NOISE_DB,
            settings.sensing_dbm - MAX_SHADOWING_SIGMAS * settings.shadowing_db,
        )
        self._medium = Medium(self.scenario.node_count, self.rng)
        self.max_distance_m = self._compute_range_m()

    def compute_path_loss_db(self, distances_m: Floats) -> Floats:
        """Return WINNER+ B1's line-of-sight loss for antennas 1.5 m high, and at least that of free space."""
        log_distances = np.log10(np.maximum(distances_m, MIN_DISTANCE_M))
        free_space_db = 20 * log_distances + (46.4 + 20 * math.log10(CARRIER_GHZ / 5))
        loss_db: Floats = np.maximum(
            free_space_db, 40 * log_distances + (7.56 + 2.7 * math.log10(CARRIER_GHZ))
        )
        return loss_db

    def draw_power_dbm(self, sources_m: Floats, targets_m: Floats) -> Floats:
        """Return the received power of one frame on each link between corresponding (east, north) rows."""
        loss_db = self.compute_path_loss_db(compute_distances_m(sources_m, targets_m))
        return self.rng.normal(self.settings.power_dbm, self.settings.shadowing_db, len(loss_db)) - loss_db

    def get_background_busy_ratio(self, positions_m: Floats) -> float:
        return self._background.get_busy_ratio(positions_m) if self._background else 0.0

    def deliver_frames(
        self, now_ms: int, senders: list[int], sizes: list[int], positions_m: Floats
    ) -> list[list[int]]:
        sources_m = positions_m.take(senders, axis=0)
        airtimes_us = np.array([compute_airtime_us(size, self.scenario.node.bit_rate_mbps) for size in sizes])
        frames, nodes = find_links(sources_m, positions_m, self.max_distance_m)
        is_own = nodes == np.take(senders, frames)
        powers_dbm = self.draw_power_dbm(sources_m.take(frames, axis=0), positions_m.take(nodes, axis=0))
        powers_dbm = np.where(is_own, SELF_INTERFERENCE_DBM, powers_dbm)
        sensed = np.flatnonzero(powers_dbm >= self.settings.sensing_dbm)
        starts_us, is_missed = self._access_medium(
            now_ms, senders, airtimes_us, frames[sensed], nodes[sensed], powers_dbm[sensed]
        )
        interference_mw = np.zeros(len(frames))
        if len(links := self._find_overlapping_links(starts_us, airtimes_us, frames, powers_dbm)):
            link_starts_us = starts_us[frames[links]]
            link_ends_us = link_starts_us + airtimes_us[frames[links]]
            interference_mw[links] = sum_overlapping_power_mw(
                nodes[links], link_starts_us, link_ends_us, 10 ** (powers_dbm[links] / 10)
            )
        interference_mw[sensed[is_missed]] = math.inf

        links = sensed[~is_own[sensed] & (starts_us[frames[sensed]] >= 0)]
        frames, nodes, interference_mw = frames[links], nodes[links], interference_mw[links]
        if self._background:
            interference_mw += self._draw_background_mw(sources_m, airtimes_us, frames, positions_m[nodes])
        is_received = self._draw_receptions(powers_dbm[links], interference_mw)
        receivers: list[list[int]] = [[] for _ in senders]
        for frame, node in zip(frames[is_received].tolist(), nodes[is_received].tolist(), strict=True):
            receivers[frame].append(node)
        return receivers

    @cached_property
    def _background(self) -> BackgroundLoad | None:
        """Created on first use, because `draw_power_dbm` may need a subclass's attributes."""
        if not self.settings.background.vehicles_per_km:
            return None
        return BackgroundLoad(self.scenario, self.roads, self.rng, self.draw_power_dbm, self.max_distance_m)

    def _compute_range_m(self) -> float:
        """Return the distance beyond which the mean power is below `min_power_dbm`."""
        distances_m = np.geomspace(1, 100_000, 2000)
        is_beyond = self.settings.power_dbm - self.compute_path_loss_db(distances_m) < self.min_power_dbm
        return float(distances_m[is_beyond].min(initial=distances_m[-1]))

    def _access_medium(
        self,
        now_ms: int,
        senders: list[int],
        airtimes_us: Floats,
        frames: IndexArray,
        nodes: IndexArray,
        powers_dbm: Floats,
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return each frame's start time or -1, and for each sensed link whether its preamble was missed."""
        now_us, step_us = 1000 * now_ms, 1000 * self.settings.step_ms
        ready_us = now_us + (self.rng.random(len(senders)) * np.maximum(step_us - airtimes_us, 0)).astype(int)
        bounds = np.searchsorted(frames, np.arange(len(senders) + 1)).tolist()
        is_strong = powers_dbm >= self.settings.sensing_dbm + ENERGY_DETECTION_DB

        def get_links(frame: int) -> SensedLinks:
            start, stop = bounds[frame : frame + 2]
            return zip(
                range(start, stop), nodes[start:stop].tolist(), is_strong[start:stop].tolist(), strict=True
            )

        starts_us, missed_links = self._medium.schedule_frames(
            senders, ready_us.tolist(), airtimes_us.tolist(), now_us + step_us + MAX_QUEUE_US, get_links
        )
        self.busy_us = sum(self._medium.busy_us)
        self.counts["frames_dropped"] += starts_us.count(-1)
        is_missed = np.zeros(len(frames), np.bool_)
        is_missed[missed_links] = True
        return np.array(starts_us, np.float64), is_missed

    def _find_overlapping_links(
        self, starts_us: Floats, airtimes_us: Floats, frames: IndexArray, powers_dbm: Floats
    ) -> IndexArray:
        """Return the links with significant power whose frame may overlap another in time."""
        order = np.argsort(starts_us)
        is_close = np.diff(starts_us[order]) < airtimes_us.max()
        is_overlapping = np.zeros(len(order), np.bool_)
        is_overlapping[order[1:][is_close]] = is_overlapping[order[:-1][is_close]] = True
        return np.flatnonzero(
            (is_overlapping & (starts_us >= 0))[frames] & (powers_dbm >= self.min_power_dbm)
        )

    def _draw_background_mw(
        self, sources_m: Floats, airtimes_us: Floats, frames: IndexArray, targets_m: Floats
    ) -> Floats:
        """Return the beacons' power on each link, or infinity if its node is already receiving one."""
        assert self._background
        overlaps = self._background.draw_overlaps(sources_m, airtimes_us)
        beacons, links = expand_ranges(*np.searchsorted(frames, [overlaps.frames, overlaps.frames + 1]))
        powers_dbm = self.draw_power_dbm(overlaps.positions_m[beacons], targets_m[links])
        is_occupied = overlaps.is_earlier[beacons] & (powers_dbm >= self.settings.sensing_dbm)
        powers_mw = np.where(is_occupied, math.inf, 10 ** (powers_dbm / 10))
        return np.bincount(links, powers_mw, len(frames)).astype(np.float64)

    def _draw_receptions(self, powers_dbm: Floats, interference_mw: Floats) -> NDArray[np.bool_]:
        """Return whether each sensed frame is decoded, and count the failures by cause."""
        signals_db = powers_dbm + 10 * math.log10(BANDWIDTH_MHZ / self.scenario.node.bit_rate_mbps)
        draws = self.rng.random(len(signals_db))
        is_received: NDArray[np.bool_] = draws >= np.interp(
            signals_db - self.settings.noise_dbm, EB_N0_DB, FRAME_ERROR_RATES
        )
        decodable_count = int(np.count_nonzero(is_received))
        if self.settings.collisions and interference_mw.any():
            disturbance_dbm = 10 * np.log10(10 ** (self.settings.noise_dbm / 10) + interference_mw)
            is_received &= draws >= np.interp(signals_db - disturbance_dbm, EB_N0_DB, FRAME_ERROR_RATES)
        self.counts["frames_lost"] += len(draws) - decodable_count
        self.counts["frames_collided"] += decodable_count - int(np.count_nonzero(is_received))
        return is_received


class LoadedDiscModel(FadingModel):
    """`disc` with background beacons, which need medium access. All signals in range are equally strong."""

    def draw_power_dbm(self, sources_m: Floats, targets_m: Floats) -> Floats:
        is_in_range = compute_distances_m(sources_m, targets_m) <= self.scenario.node.range_m
        return np.where(is_in_range, self.settings.sensing_dbm + 2 * ENERGY_DETECTION_DB, -math.inf)

    def _compute_range_m(self) -> float:
        return 2 * self.scenario.node.range_m
