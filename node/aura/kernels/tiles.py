"""Storage layout of the matrix.

A matrix column has at most one bit set per variable, so bin indices are stored instead of bits. A tile has
128 records and one row per variable, so a mask selects rows. With up to 15 bins, an index or "missing" fits a
nibble, and byte i of a row has records i and i + 64. More bins use one byte per value.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.aura.kernels import simd
from roadword.node.common.jit import jit_inline, jit_kernel

LANES = 128
HALF_LANES = LANES // 2
NIBBLE_BINS = 15
EMPTY_ID = 0xFFFFFFFF  # the id of an unused lane
LOW, HIGH, CENTRE = range(3)


class Tiles(NamedTuple):
    """The arrays of a stripe. `summaries` has each tile's minimum, maximum and mean bins, in the tile layout:
    one lane per tile, 128 tiles per group.
    """

    codes: NDArray[np.uint8]  # [tile, variable, row]
    ids: NDArray[np.uint32]  # [tile, lane], ascending within each tile
    summaries: NDArray[np.uint8]  # [group, LOW | HIGH | CENTRE, variable, row]
    id_ranges: NDArray[np.uint32]  # [group, first | last, lane]: each tile's lowest and highest id


def count_tiles(record_count: int) -> int:
    """Return the number of tiles that `record_count` records occupy."""
    return -(-record_count // LANES)


def get_shapes(record_count: int, variable_count: int, bins: int) -> list[tuple[tuple[int, ...], type]]:
    """Return the shape and dtype of each array of the `Tiles` for `record_count` records."""
    tile_count = count_tiles(record_count)
    row_bytes, group_count = HALF_LANES if bins <= NIBBLE_BINS else LANES, count_tiles(tile_count)
    return [
        ((tile_count, variable_count, row_bytes), np.uint8),
        ((tile_count, LANES), np.uint32),
        ((group_count, 3, variable_count, row_bytes), np.uint8),
        ((group_count, 2, LANES), np.uint32),
    ]


def allocate_aligned(shape: tuple[int, ...], dtype: Any, content: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return a zeroed array aligned to a cache line, with `content` copied to its first rows."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    array: NDArray[Any] = buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    if content is not None:
        array[: len(content)] = content
    return array


def allocate_tiles(record_count: int, variable_count: int, bins: int, content: Tiles | None = None) -> Tiles:
    """Return zeroed tiles for `record_count` records, with `content` copied to the first ones."""
    pairs = zip(get_shapes(record_count, variable_count, bins), content or [None] * 4, strict=True)
    return Tiles(*(allocate_aligned(shape, dtype, initial) for (shape, dtype), initial in pairs))


def read_tiles(tiles: Tiles, first_tile: int, stop_tile: int) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Return the ids and bin indices (records x variables) in [`first_tile`, `stop_tile`)."""
    codes, ids = tiles.codes[first_tile:stop_tile], tiles.ids[first_tile:stop_tile]
    if codes.shape[2] == HALF_LANES:
        codes = np.concatenate([codes & 15, codes >> 4], axis=2)
    return ids[ids != EMPTY_ID], codes.transpose(0, 2, 1)[ids != EMPTY_ID]


def estimate_moments(tiles: Tiles) -> NDArray[np.float32]:
    """Return the mean and variance of each variable's bin index, estimated from a sample of `tiles`."""
    sample = tiles.codes[:: len(tiles.codes) // 128 + 1, :, ::32]
    if not len(sample):
        return np.zeros((sample.shape[1], 2), np.float32)
    codes = sample & 15 if tiles.codes.shape[2] == HALF_LANES else sample
    values = codes.transpose(0, 2, 1).astype(np.float32, "C")
    return np.stack([values.mean(axis=(0, 1)), values.var(axis=(0, 1))], axis=1)


def write_tiles(tiles: Tiles, first_tile: int, codes: Any, order: Any, ids: Any, bins: int) -> None:
    """Write the records `codes[order]` from `first_tile` on. `ids` has an ascending id per row of `codes`."""
    lanes = np.full(count_tiles(len(order)) * LANES, EMPTY_ID, np.uint32)
    lanes[: len(order)] = order
    tile_members = lanes.reshape(-1, LANES)
    tile_members.sort(axis=1)
    _write_tiles(tuple(tiles), first_tile, codes, tile_members, ids.astype(np.uint32), bins)


@jit_inline
def load_row(array: Any, offset: int, nibbles: bool) -> Any:
    """Load one variable's 128 bin indices from `array` at `offset`, unpacking them if `nibbles`."""
    if nibbles:
        pairs = simd.load(array, offset, HALF_LANES)
        return simd.concatenate(simd.bitwise_and(pairs, 15), simd.shift_right(pairs, 4))
    return simd.load(array, offset, LANES)


@jit_inline
def _set_lane(row: Any, lane: int, code: int) -> None:
    if len(row) == LANES:
        row[lane] = code
    elif lane < HALF_LANES:
        row[lane] = row[lane] & 0xF0 | code
    else:
        row[lane - HALF_LANES] = row[lane - HALF_LANES] & 0x0F | code << 4


@jit_kernel
def _write_tiles(
    tiles: Any, first_tile: int, records: Any, tile_members: Any, record_ids: Any, bins: int
) -> None:
    codes, ids, summaries, id_ranges = tiles
    row = np.empty(LANES, np.uint8)
    for index in range(len(tile_members)):
        tile, members = first_tile + index, tile_members[index]
        group, group_lane = tile // LANES, tile % LANES
        count = simd.find_at_most(simd.less(simd.load(members, 0, LANES), EMPTY_ID), 0)
        for lane in range(LANES):
            ids[tile, lane] = record_ids[members[lane]] if lane < count else EMPTY_ID
            row[lane] = bins
        id_ranges[group, 0, group_lane], id_ranges[group, 1, group_lane] = ids[tile, 0], ids[tile, count - 1]

        for variable in range(codes.shape[1]):
            for lane in range(count):
                row[lane] = records[members[lane], variable]
            offset = (tile * codes.shape[1] + variable) * codes.shape[2]
            vector = simd.load(row, 0, LANES)
            if codes.shape[2] == HALF_LANES:
                high_nibbles = simd.shift_left(simd.load(row, HALF_LANES, HALF_LANES), 4)
                simd.store(codes, offset, simd.bitwise_or(simd.load(row, 0, HALF_LANES), high_nibbles))
            else:
                simd.store(codes, offset, vector)

            # A missing value has the maximum penalty, so the bounding box can exclude it.
            low = simd.reduce_min(vector)
            high = max(low, simd.reduce_max(simd.bitwise_and(vector, simd.less(vector, bins))))
            total = simd.reduce_add(simd.resize(vector, 16)) - bins * (LANES - count)
            _set_lane(summaries[group, LOW, variable], group_lane, low)
            _set_lane(summaries[group, HIGH, variable], group_lane, high)
            _set_lane(summaries[group, CENTRE, variable], group_lane, (total + count // 2) // count)
