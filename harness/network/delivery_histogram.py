"""Counts the delivered fraction of frames by the distance between the sender and each other node."""

import math
from itertools import chain

import numpy as np
from scipy.spatial.distance import cdist

from roadword.node.roads.network import Floats

BIN_M = 25
MAX_BINS = 80  # a longer range gets wider bins
MAX_PAIRS_PER_STEP = 30_000  # in a larger step, evenly spaced frames are sampled


class DeliveryHistogram:
    """Bin i is centred on `distances_m[i]`. `counts` has a row of attempts and a row of receptions."""

    def __init__(self, max_distance_m: float) -> None:
        self._bin_m = BIN_M * math.ceil(max_distance_m / BIN_M / MAX_BINS)
        self._bin_count = max(int(max_distance_m / self._bin_m + 0.5), 1)
        self.distances_m = [self._bin_m * index for index in range(self._bin_count)]
        self.counts = np.zeros((2, self._bin_count), np.int64)

    def record_frames(self, senders: list[int], receivers: list[list[int]], positions_m: Floats) -> None:
        """Add one step's frames, each with its sender and its `receivers`."""
        node_count, bin_count = len(positions_m), self._bin_count
        stride = math.ceil(len(senders) * node_count / MAX_PAIRS_PER_STEP)
        senders, receivers = senders[::stride], receivers[::stride]
        bins = (cdist(positions_m.take(senders, axis=0), positions_m) / self._bin_m + 0.5).astype(np.intp)
        np.minimum(bins, bin_count, out=bins)  # the extra bin is discarded
        rows = np.repeat(np.arange(len(senders)), list(map(len, receivers)))
        received_bins = bins[rows, np.fromiter(chain.from_iterable(receivers), np.intp, len(rows))]
        # Weighting by the stride keeps the steps in proportion to their frames.
        self.counts[0] += stride * np.bincount(bins.ravel(), minlength=bin_count)[:bin_count]
        self.counts[0, 0] -= stride * len(senders)  # a sender is not its own receiver
        self.counts[1] += stride * np.bincount(received_bins, minlength=bin_count)[:bin_count]
