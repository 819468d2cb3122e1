"""Writes live speeds into a traffic.tar, which a running Valhalla has memory-mapped.

The layout is that of Valhalla's baldr/traffictile.h: for each tile, a header and 8 bytes for each edge.
"""

import io
import mmap
import struct
import tarfile
import time
from pathlib import Path

import numpy as np

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.exports.segment_times import ExportCounts, Mask, count_segments
from roadword.node.exports.valhalla.edge_matching import EdgeMatch
from roadword.node.exports.valhalla.graph_tile import MAJOR_VERSION, Integers, read_header
from roadword.node.exports.valhalla.tile_set import TileFile, list_tiles
from roadword.node.roads.network import Floats

_HEADER = struct.Struct("<QQII8x")  # the tile id, the update time, the edge count and the version
UPDATE_TIME_OFFSET = RECORD_BYTES = 8
SPEED_UNIT_KMH, SPEED_BITS = 2, 7
UNKNOWN_SPEED = 2**SPEED_BITS - 1  # 0 would close the edge
FIRST_BREAKPOINT = 0xFF << 28  # the first of three subsegments covers the whole edge; 0 means no data
# A record without its two speeds. The congestion fields of the two unused subsegments hold a marker, so that
# a later export can clear Roadword's records and keep those of other programs.
RECORD_TEMPLATE = (
    UNKNOWN_SPEED << 14 | UNKNOWN_SPEED << 21 | FIRST_BREAKPOINT | 0xFF << 36 | 18 << 50 | 23 << 56
)


def create_traffic_file(path: Path, tiles_path: Path) -> None:
    """Write a traffic.tar without speeds to `path`, for the tiles in `tiles_path`."""
    with open_atomic(path) as file, tarfile.open(fileobj=file, mode="w") as archive:
        for tile_id, tile in sorted(list_tiles(tiles_path).items()):
            edge_count = read_header(tile).edge_count
            data = _HEADER.pack(tile_id, 0, edge_count, MAJOR_VERSION) + bytes(RECORD_BYTES * edge_count)
            member = tarfile.TarInfo(tile.name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def write_live_traffic(path: Path, match: EdgeMatch, times_s: Floats, is_selected: Mask) -> ExportCounts:
    """Set the speeds of the selected segments in the existing file `path`, in place.

    Earlier exports' speeds on the map's other roads are cleared. A closed edge stays closed.
    """
    members, record_count = list_tiles(path), 0
    for tile_id, tile in match.tiles.items():
        _check_member(path, members.get(tile_id), tile_id, tile.edge_count)
    paces_s_m = match.compute_paces_s_m(times_s[:, None], is_selected)
    with path.open("r+b") as file:
        try:  # it is unmapped with the last array that views it
            mapping = mmap.mmap(
                file.fileno(), max(member.offset + member.size for member in members.values())
            )
        except ValueError as error:
            raise RoadwordError(f"{path}: it was truncated during the export") from error
    for tile_id, tile in match.tiles.items():
        offset = members[tile_id].offset
        edges, speeds_kmh = tile.compute_speeds_kmh(paces_s_m, is_selected)
        records = np.frombuffer(mapping, "<i8", tile.edge_count, offset + _HEADER.size)
        record_count += _update_records(records, tile.edges, edges, speeds_kmh[:, 0])
        np.frombuffer(mapping, "<i8", 1, offset + UPDATE_TIME_OFFSET)[0] = int(time.time())
    return count_segments(is_selected, match.is_matched, record_count)


def _check_member(path: Path, member: TileFile | None, tile_id: int, edge_count: int) -> None:
    """Raise RoadwordError unless `member` of `path` is the traffic tile `tile_id` with `edge_count` edges."""
    if member and member.size == _HEADER.size + RECORD_BYTES * edge_count:
        stored_id, _, stored_count, version = _HEADER.unpack(member.read_bytes(_HEADER.size))
        if (stored_id, stored_count, version) == (tile_id, edge_count, MAJOR_VERSION):
            return
    raise RoadwordError(
        f"{path}: not a traffic file for these tiles; `valhalla_build_extract --with-traffic` writes one"
    )


def _update_records(records: Integers, map_edges: Integers, edges: Integers, speeds_kmh: Floats) -> int:
    """Set `edges` to `speeds_kmh`, clear the other marked `map_edges`, and return the number set."""
    previous = records.copy()
    updated = previous.copy()
    is_marked = previous[map_edges] >> 2 * SPEED_BITS == RECORD_TEMPLATE >> 2 * SPEED_BITS
    updated[map_edges[is_marked]] = 0
    speeds = np.clip(np.rint(speeds_kmh / SPEED_UNIT_KMH), 1, UNKNOWN_SPEED - 1).astype(np.int64)
    updated[edges] = RECORD_TEMPLATE | speeds << SPEED_BITS | speeds
    is_closed = (previous & FIRST_BREAKPOINT != 0) & (previous & UNKNOWN_SPEED == 0)
    changed = np.flatnonzero((updated != previous) & ~is_closed)
    records[changed] = updated[changed]  # aligned 8-byte stores, so Valhalla never reads half a record
    return int(np.count_nonzero(~is_closed[edges]))
