"""Detects a dense neighbourhood, in which each node must send less to keep the total load constant."""

import math

from roadword.node.gossip.settings import PeerParameters


class DensityEstimator:
    """Holds the peak of the neighbour count, because nodes that send less are also counted less.

    A neighbourhood is dense from `dense_neighbour_count` until the peak decays to `target_neighbour_count`.
    `load_factor` is then the peak over that target, and at other times 1.
    """

    def __init__(self, parameters: PeerParameters) -> None:
        self.load_factor = 1.0
        self._parameters, self._updated_ms = parameters, 0

    def update_load_factor(self, mono_ms: int, neighbour_count: int) -> float:
        """Decay `load_factor` until `mono_ms`, raise it for `neighbour_count`, and return it."""
        parameters = self._parameters
        if self.load_factor > 1 or neighbour_count >= parameters.dense_neighbour_count:
            decay = math.exp(-abs(mono_ms - self._updated_ms) / 1000 / parameters.density_memory_s)
            measured = neighbour_count / parameters.target_neighbour_count
            self.load_factor, self._updated_ms = max(self.load_factor * decay, measured, 1.0), mono_ms
        return self.load_factor
