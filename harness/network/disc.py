"""The unit-disc channel model, with hidden-terminal collisions."""

import math
from typing import Any

from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from roadword.harness.network.channel_model import ChannelModel
from roadword.harness.network.links import MAX_BRUTE_FORCE_PAIRS
from roadword.node.gossip.congestion_control import compute_airtime_us
from roadword.node.roads.network import Floats


class DiscModel(ChannelModel):
    def initialize_state(self) -> None:
        self._range_m = self.scenario.node.range_m
        self._bit_rate_mbps = self.scenario.node.bit_rate_mbps

    def deliver_frames(
        self, now_ms: int, senders: list[int], sizes: list[int], positions_m: Floats
    ) -> list[list[int]]:
        receivers = self._find_receivers(senders, positions_m)
        for size, in_range in zip(sizes, receivers, strict=True):
            self.busy_us += compute_airtime_us(size, self._bit_rate_mbps) * (1 + len(in_range))
        if self.settings.collisions and len(senders) > 1:
            for frame, collided in self._find_collisions(senders, sizes, receivers).items():
                intact = [node for node in receivers[frame] if node not in collided]
                self.counts["frames_collided"] += len(receivers[frame]) - len(intact)
                receivers[frame] = intact
        return receivers

    def _find_receivers(self, senders: list[int], positions_m: Floats) -> list[list[int]]:
        """Return the other nodes in range of each sender, in ascending order."""
        if len(senders) * len(positions_m) > MAX_BRUTE_FORCE_PAIRS:
            tree = cKDTree(positions_m, balanced_tree=False, compact_nodes=False)
            matches: Any = tree.query_ball_point(positions_m.take(senders, axis=0), self._range_m)
            receivers: list[list[int]] = matches.tolist()
        else:
            is_in_range = cdist(positions_m.take(senders, axis=0), positions_m) <= self._range_m
            receivers = [row.nonzero()[0].tolist() for row in is_in_range]
        for sender, in_range in zip(senders, receivers, strict=True):
            in_range.remove(sender)
        return receivers

    def _find_collisions(
        self, senders: list[int], sizes: list[int], receivers: list[list[int]]
    ) -> dict[int, set[int]]:
        """Return, by frame index, the nodes that are in range of an overlapping frame.

        Frames start at random times within the step. Senders in range of each other defer by carrier sense,
        so only hidden terminals collide.
        """
        starts_us = (self.rng.random(len(senders)) * (1000 * self.settings.step_ms)).tolist()
        order = sorted(range(len(senders)), key=starts_us.__getitem__)
        sorted_us = [*sorted(starts_us), math.inf]
        max_airtime_us = compute_airtime_us(max(sizes), self._bit_rate_mbps)
        collided: dict[int, set[int]] = {}
        for rank, frame in enumerate(order):
            next_rank = rank + 1
            while (gap_us := sorted_us[next_rank] - sorted_us[rank]) < max_airtime_us:
                other = order[next_rank]
                is_hidden = senders[other] != senders[frame] and senders[other] not in receivers[frame]
                if is_hidden and gap_us < compute_airtime_us(sizes[frame], self._bit_rate_mbps):
                    collided.setdefault(frame, set()).update(receivers[other])
                    collided.setdefault(other, set()).update(receivers[frame])
                next_rank += 1
        return collided
