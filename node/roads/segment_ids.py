"""Segment ids. Maps built from different extracts must agree on them, so the hash must not change."""

import numpy as np
from numpy.typing import NDArray


def compute_segment_ids(start: NDArray[np.int64], end: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Hash each segment's `start` and `end` node ids. Parallel segments must be adjacent, left to right.

    The hash includes a segment's rank among its parallel segments, and their count. Ids thus survive a
    redrawn curve, and an extract that lacks a parallel segment never assigns its id to another road.
    """
    starts_group = np.concatenate([[True], (start[1:] != start[:-1]) | (end[1:] != end[:-1])])
    group = np.cumsum(starts_group) - 1
    rank = np.arange(len(group)) - np.flatnonzero(starts_group)[group]
    ids = np.zeros(len(group), dtype=np.uint64)
    for part in start, end, np.bincount(group)[group], rank:
        ids = _apply_splitmix64(ids ^ part.astype(np.uint64))
    return ids


def compute_minor_segment_ids(start: NDArray[np.int64], end: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Like `compute_segment_ids`, but distinct from the ids of main segments with the same ends."""
    return _apply_splitmix64(compute_segment_ids(start, end))


def _apply_splitmix64(value: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply one step of SplitMix64 to `value`."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
