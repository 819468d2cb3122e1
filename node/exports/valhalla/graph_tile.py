"""Decodes the drivable edges of one graph tile.

The layout is that of graphtileheader.h, directededge.h and edgeinfo.h in Valhalla's `baldr` directory.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.exports.valhalla.tile_set import TileFile
from roadword.node.roads.network import Floats

MAJOR_VERSION = 3
HEADER_BYTES, NODE_BYTES, TRANSITION_BYTES, EDGE_WORDS, EDGE_INFO_BYTES, NAME_BYTES = 272, 32, 8, 6, 12, 4
_HEADER = struct.Struct("<16x16s8xQI52xI")  # the version, two words of counts, and the edge info's offset
MOTOR_VEHICLE_ACCESS = 0b1110_1001  # auto, truck, taxi, bus and HOV
SHAPE_UNIT_DEG = 1e-6

type Integers = NDArray[np.int64]


class TileHeader(NamedTuple):
    edge_count: int
    edges_offset: int
    edge_info_offset: int


class TileEdges(NamedTuple):
    """The directed edges of a tile, shortcuts included, and the straight lines of the drivable ones."""

    speeds_kmh: Floats  # by edge: Valhalla's speed without traffic
    line_edges: Integers  # by line: the index of its edge
    lines: Floats  # shape (lines, 2, 2): the (lon, lat) of the start and the end, in the driving direction


def read_header(tile: TileFile) -> TileHeader:
    """Return the header of `tile`. Raises RoadwordError if it is not a graph tile of MAJOR_VERSION."""
    version, counts, transitions, edge_info_offset = _HEADER.unpack(
        tile.read_bytes(_HEADER.size).ljust(_HEADER.size, b"\0")
    )
    if not version.startswith(b"%d." % MAJOR_VERSION):
        raise RoadwordError(f"{tile.path}: {tile.name} is not a graph tile of Valhalla {MAJOR_VERSION}")
    edges_offset = HEADER_BYTES + NODE_BYTES * (counts % 2**21) + TRANSITION_BYTES * (transitions % 2**22)
    return TileHeader((counts >> 21) % 2**21, edges_offset, edge_info_offset)


def read_edges(tile: TileFile) -> TileEdges:
    """Return the edges of `tile`."""
    try:
        return _decode_edges(np.frombuffer(tile.read_bytes(), np.uint8), read_header(tile))
    except (ValueError, IndexError) as error:
        raise RoadwordError(f"{tile.path}: {tile.name} is truncated or damaged") from error


def _decode_edges(data: NDArray[np.uint8], header: TileHeader) -> TileEdges:
    word_count = EDGE_WORDS * header.edge_count
    words = np.frombuffer(data, "<i8", word_count, header.edges_offset).reshape(-1, EDGE_WORDS)
    edges = np.flatnonzero(words[:, 3] & MOTOR_VEHICLE_ACCESS)
    is_forward = _get_bits(words[edges, 0], 61, 1) == 1
    # Both directions of a road share one edge info, which has the shape.
    info_offsets, infos = np.unique(_get_bits(words[edges, 1], 0, 25), return_inverse=True)
    info_offsets += header.edge_info_offset
    sizes = data[info_offsets[:, None] + np.arange(8, 12)].view("<u4")[:, 0].astype(np.int64)
    shape_offsets = info_offsets + EDGE_INFO_BYTES + NAME_BYTES * _get_bits(sizes, 0, 4)
    if (shape_sizes := _get_bits(sizes, 4, 16)).sum() > len(data):
        raise ValueError("the shapes are larger than the tile")
    points, point_starts = _decode_shapes(data[_concatenate_ranges(shape_offsets, shape_sizes)], shape_sizes)
    line_counts = np.maximum(np.diff(point_starts) - 1, 0)[infos]
    first_points = _concatenate_ranges(point_starts[infos], line_counts)
    is_line_forward = np.repeat(is_forward, line_counts)
    line_points = np.column_stack([first_points + ~is_line_forward, first_points + is_line_forward])
    speeds_kmh = np.maximum(_get_bits(words[:, 2], 0, 8), 1.0)
    return TileEdges(speeds_kmh, np.repeat(edges, line_counts), points[line_points])


def _decode_shapes(data: NDArray[np.uint8], sizes: Integers) -> tuple[Floats, Integers]:
    """Return the (lon, lat) points of consecutive shapes with `sizes` bytes, and where each shape starts.

    A shape is pairs of latitude and longitude differences, as zigzag varints.
    """
    value_ends = np.flatnonzero(data < 0x80) + 1
    value_sizes = np.diff(value_ends, prepend=0)
    value_starts, values = value_ends - value_sizes, np.zeros(len(value_ends), np.int64)
    for index in range(5):
        selected = np.flatnonzero(value_sizes > index)
        values[selected] |= (data[value_starts[selected] + index] & 0x7F).astype(np.int64) << 7 * index
    differences = (values >> 1 ^ -(values & 1)).reshape(-1, 2)
    point_starts = value_ends.searchsorted(np.cumsum([0, *sizes.tolist()]), "right") // 2
    sums = np.cumsum(np.vstack([[0, 0], differences]), axis=0)
    lat_lon = sums[1:] - np.repeat(sums[point_starts[:-1]], np.diff(point_starts), axis=0)
    return lat_lon[:, ::-1] * SHAPE_UNIT_DEG, point_starts


def _get_bits(words: Integers, shift: int, count: int) -> Integers:
    return (words >> shift) & ((1 << count) - 1)


def _concatenate_ranges(starts: Integers, sizes: Integers) -> Integers:
    """Return `range(start, start + size)` for each of `starts` and `sizes`, concatenated."""
    indexes: Integers = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
    return indexes
