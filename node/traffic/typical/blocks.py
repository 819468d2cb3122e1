"""Partitions a map into blocks of nearby segments, so that one report can summarize several segments.

The partition is a trie over absolute coordinates. Two maps therefore have equal blocks wherever they have
the same roads, and a block's id is a hash of its segments' ids.
"""

from bisect import bisect_left
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import Indices, RoadMap

# These constants are part of the wire format.
BLOCK_SIZE = 7
MAX_LEAF_SIZE = 8 * BLOCK_SIZE
COORDINATE_BITS = 20
BLOCK_ID_MASK = 2**32 - 1
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class Blocks(dict[int, int]):
    """Maps the `segment_id` field of a summary to the first segment of its block.

    `members` has one row for each of the sorted `ids`, padded with the segment count.
    """

    def __init__(self, ids: NDArray[np.uint32], members: Indices, segment_count: int) -> None:
        self.ids, self.members = ids, members
        self.block_of = np.zeros(segment_count + 1, np.min_scalar_type(len(members)))
        self.block_of[members] = np.arange(len(members), dtype=np.int32)[:, None]
        self.is_ambiguous = np.isin(ids, ids[1:][ids[1:] == ids[:-1]])  # a hash collision
        self._id_view = ids.data

    def get(self, key: int, default: Any = None) -> Any:
        block = bisect_left(self._id_view, block_id := key & BLOCK_ID_MASK)
        is_known = block < len(self.ids) and self._id_view[block] == block_id
        return self.members.item(block, 0) if is_known and not self.is_ambiguous.item(block) else default

    def __missing__(self, key: int) -> int:
        segment: int | None = self.get(key)
        if segment is None:
            raise KeyError(key)
        return segment


@cache_per_map
def get_blocks(roads: RoadMap) -> Blocks:
    """Return the blocks of `roads`. Minor roads have their own, so that they change no other."""
    codes = _compute_morton_codes(roads)
    main_count, rows = roads.main_count, []
    order = np.append(codes[:main_count].argsort(), main_count + codes[main_count:].argsort()).astype(
        np.int32
    )
    leaves = _find_leaves(sorted_codes := codes[order], 0, main_count)
    leaves += _find_leaves(sorted_codes, main_count, len(roads)) if main_count < len(roads) else []
    for start, end in leaves:
        leaf = order[start:end]
        padded = np.full(-(-len(leaf) // BLOCK_SIZE) * BLOCK_SIZE, len(roads), np.int32)
        padded[: len(leaf)] = leaf[np.lexsort((roads.ids[leaf], codes[leaf], roads.road_type[leaf]))]
        rows.append(padded.reshape(-1, BLOCK_SIZE))
    members = np.concatenate(rows)
    hashes = np.zeros(len(members), np.uint64)
    for column in members.T:
        hashes = (hashes + roads.ids.take(column, mode="clip") * (column < len(roads))) * _HASH_MULTIPLIER
    ids = (hashes >> 32).astype(np.uint32)
    by_id = ids.argsort()
    return Blocks(ids[by_id], members[by_id], len(roads))


def _compute_morton_codes(roads: RoadMap) -> NDArray[np.uint64]:
    """Return the Z-order code of each segment's first point."""
    grid = ((roads.points[roads.point_starts[:-1]] + 180) * (2**COORDINATE_BITS / 360)).astype(np.uint32)
    codes = np.zeros(len(roads), np.uint64)
    for bit in reversed(range(COORDINATE_BITS)):
        for column in grid.T:
            codes <<= 1
            codes |= column >> bit & 1
    return codes


def _find_leaves(codes: NDArray[np.uint64], start: int, end: int) -> list[tuple[int, int]]:
    """Split a range of the sorted `codes` at their highest differing bit, until each part is small."""
    first, last = codes.item(start), codes.item(end - 1)
    if end - start <= MAX_LEAF_SIZE or first == last:
        return [(start, end)]
    shift = (first ^ last).bit_length() - 1
    middle = bisect_left(codes.data, last >> shift << shift, start, end)
    return _find_leaves(codes, start, middle) + _find_leaves(codes, middle, end)
