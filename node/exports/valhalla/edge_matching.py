"""Matches a map's segments to Valhalla's edges by shape, since edge ids belong to one build of the tiles.

Both graphs connect the same OpenStreetMap nodes by straight lines, and differ only in how they group those.
Matching single lines therefore also covers shortcuts, through which a long route would otherwise miss a jam.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from roadword.node.common.errors import RoadwordError
from roadword.node.exports.segment_times import KMH_PER_MPS, Mask
from roadword.node.exports.valhalla.graph_tile import Integers, read_edges
from roadword.node.exports.valhalla.tile_set import TileFile, is_tile_near, list_tiles
from roadword.node.roads.network import Floats, RoadMap

MAX_DISTANCE_M = 1.0  # over both ends of a line; Valhalla rounds a coordinate by up to 0.06 m
MIN_MATCHED_FRACTION = 0.9  # of the length of a segment that counts as matched


class MatchedTile(NamedTuple):
    """The edges of one tile that overlap the map."""

    file: TileFile
    edge_count: int  # of the whole tile
    edges: Integers  # their indexes in the tile; the other arrays are parallel to this one
    lengths_m: Floats
    default_speeds_kmh: Floats
    overlaps_m: csr_array[np.float64, tuple[int, int]]  # edges by segments

    def compute_speeds_kmh(self, paces_s_m: Floats, is_selected: Mask) -> tuple[Integers, Floats]:
        """Return the edges that overlap a selected segment, and their mean speeds for each pace column.

        `paces_s_m` has a row of seconds per metre for each segment, with 0 unless `is_selected`. The other
        parts of an edge keep Valhalla's speed.
        """
        covered_m = self.overlaps_m @ is_selected.astype(np.float64)
        rows = np.flatnonzero(covered_m)
        uncovered_s = np.maximum(self.lengths_m - covered_m, 0) * KMH_PER_MPS / self.default_speeds_kmh
        times_s = self.overlaps_m[rows] @ paces_s_m + uncovered_s[rows, None]
        return self.edges[rows], KMH_PER_MPS * self.lengths_m[rows, None] / times_s


@dataclass(frozen=True, eq=False)
class EdgeMatch:
    roads: RoadMap
    tiles_path: Path
    tiles: dict[int, MatchedTile]  # by tile id
    is_matched: Mask  # by segment

    def compute_paces_s_m(self, times_s: Floats, is_selected: Mask) -> Floats:
        """Convert `times_s`, with a row for each segment, to the argument of `compute_speeds_kmh`."""
        return times_s * (is_selected / self.roads.length_m)[:, None]


def match_edges(roads: RoadMap, tiles_path: Path) -> EdgeMatch:
    """Match `roads` to the tiles in `tiles_path`. Raises RoadwordError if they have no road in common."""
    points = roads.project(roads.points)
    first_points = np.delete(np.arange(len(points)), roads.point_starts[1:] - 1)
    line_segments = np.repeat(np.arange(len(roads)), np.diff(roads.point_starts) - 1)
    lines = np.hstack([points[first_points], points[first_points + 1]])
    tree = KDTree(lines, balanced_tree=False, compact_nodes=False)
    is_line_matched, tiles = np.zeros(len(lines), np.bool_), {}
    for tile_id, file in list_tiles(tiles_path).items():
        if not is_tile_near(tile_id, roads.bounds):
            continue
        speeds_kmh, line_edges, tile_lines = read_edges(file)
        tile_lines = roads.project(tile_lines).reshape(-1, 4)
        nearest = np.asarray(tree.query(tile_lines, distance_upper_bound=MAX_DISTANCE_M)[1])
        if not (is_found := nearest < len(lines)).any():
            continue
        is_line_matched[nearest[is_found]] = True
        lengths_m = _compute_lengths_m(tile_lines)
        edges, rows = np.unique(line_edges[is_found], return_inverse=True)
        overlaps_m = csr_array(
            (lengths_m[is_found], (rows, line_segments[nearest[is_found]])), shape=(len(edges), len(roads))
        )
        edge_lengths_m = np.bincount(line_edges, lengths_m)[edges].astype(np.float64)
        tiles[tile_id] = MatchedTile(
            file, len(speeds_kmh), edges, edge_lengths_m, speeds_kmh[edges], overlaps_m
        )
    if not tiles:
        raise RoadwordError(
            f"{tiles_path}: no edge lies on a road of the map; build both from the same OpenStreetMap file"
        )
    lengths_m = _compute_lengths_m(lines)
    total_m, matched_m = (np.bincount(line_segments, x) for x in (lengths_m, lengths_m * is_line_matched))
    return EdgeMatch(roads, tiles_path, tiles, matched_m >= MIN_MATCHED_FRACTION * total_m)


def _compute_lengths_m(lines: Floats) -> Floats:
    return np.hypot(lines[:, 2] - lines[:, 0], lines[:, 3] - lines[:, 1])
