"""Writes OSRM's segment speed file, whose rows are two adjacent OpenStreetMap nodes and km/h."""

from pathlib import Path

import numpy as np

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.exports.segment_times import KMH_PER_MPS, ExportCounts, Mask, count_segments
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.source_ids import decode_source_ids

MIN_SPEED_KMH, MAX_SPEED_KMH = 0.1, 300  # 0 would close the road


def write_osrm_speeds(path: Path, roads: RoadMap, times_s: Floats, is_selected: Mask) -> ExportCounts:
    """Write the selected segments to `path`. One that lacks the id of a shape node is unmatched."""
    if not (source_ids := decode_source_ids(roads)):
        raise RoadwordError(
            "the map has no OpenStreetMap node ids, which OSRM needs; build it from an .osm or .pbf file"
        )
    node_ids = source_ids.node_ids
    is_matched = np.minimum.reduceat(node_ids, roads.point_starts[:-1]) > 0
    point_segments = np.repeat(np.arange(len(roads)), np.diff(roads.point_starts))
    is_written = (is_selected & is_matched)[point_segments]
    is_written[roads.point_starts[1:] - 1] = False
    points = np.flatnonzero(is_written)
    speeds_kmh = np.clip(KMH_PER_MPS * roads.length_m / times_s, MIN_SPEED_KMH, MAX_SPEED_KMH)
    columns = node_ids[points], node_ids[points + 1], speeds_kmh[point_segments[points]]
    with open_atomic(path) as file:
        file.writelines(b"%d,%d,%.4g\n" % row for row in zip(*(x.tolist() for x in columns), strict=True))
    return count_segments(is_selected, is_matched, len(points))
