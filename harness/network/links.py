"""Array operations on radio links, each of which pairs a frame with a node."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from roadword.node.roads.network import Floats

MAX_BRUTE_FORCE_PAIRS = 50_000  # above this, a k-d tree is faster

type IndexArray = NDArray[np.intp]


def find_links(sources_m: Floats, targets_m: Floats, range_m: float) -> tuple[IndexArray, IndexArray]:
    """Return the source and target indexes of all pairs within `range_m`, ordered by source."""
    if len(sources_m) * len(targets_m) <= MAX_BRUTE_FORCE_PAIRS:
        sources, targets = np.nonzero(cdist(sources_m, targets_m) <= range_m)
        return sources, targets
    pairs: Any = cKDTree(sources_m).sparse_distance_matrix(cKDTree(targets_m), range_m, output_type="ndarray")
    order = np.argsort(pairs["i"], kind="stable")
    return pairs["i"][order], pairs["j"][order]


def expand_ranges(starts: IndexArray, stops: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Concatenate `range(start, stop)` for each pair. Return each value's pair index, and the values."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(lengths))[owners]


def compute_distances_m(sources_m: Floats, targets_m: Floats) -> Floats:
    """Return the distance between corresponding rows."""
    offsets_m = targets_m - sources_m
    distances_m: Floats = np.sqrt(offsets_m[:, 0] ** 2 + offsets_m[:, 1] ** 2)
    return distances_m


def sum_overlapping_power_mw(
    nodes: IndexArray, starts_us: Floats, ends_us: Floats, powers_mw: Floats
) -> Floats:
    """Return, for each link, the power of the other links to its node that overlap it in time."""
    offsets_us = nodes * (ends_us.max() - starts_us.min() + 1)  # gives each node its own time interval
    starts_us, ends_us = starts_us + offsets_us, ends_us + offsets_us

    def sum_power_before(times_us: Floats, limits_us: Floats) -> Floats:
        order = np.argsort(times_us)
        totals_mw = np.concatenate([[0.0], np.cumsum(powers_mw[order])])
        return totals_mw[np.searchsorted(times_us[order], limits_us)]

    started_mw, ended_mw = sum_power_before(starts_us, ends_us), sum_power_before(ends_us, starts_us + 0.5)
    return np.maximum(started_mw - ended_mw - powers_mw, 0)
