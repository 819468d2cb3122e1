"""Writes travel times by segment id, as CSV or GeoJSON."""

from pathlib import Path

import numpy as np

from roadword.node.common.atomic_write import open_atomic
from roadword.node.exports.segment_times import KMH_PER_MPS, ExportCounts, Mask
from roadword.node.roads.geojson import Json, build_segment_feature, write_collection
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.streets import get_streets


def write_csv(path: Path, roads: RoadMap, times_s: Floats, is_selected: Mask) -> ExportCounts:
    """Write the selected segments to `path`, as a table that `read_times` accepts."""
    rows = list(zip(roads.ids[is_selected].tolist(), times_s[is_selected].tolist(), strict=True))
    with open_atomic(path) as file:
        file.write(b"segment_id,travel_time_s\n")
        file.writelines(b"%016x,%.6g\n" % row for row in rows)
    return ExportCounts(len(rows), 0, len(rows))


def write_geojson(path: Path, roads: RoadMap, times_s: Floats, is_selected: Mask) -> ExportCounts:
    """Write a LineString for each selected segment to `path`."""
    streets, segments = get_streets(roads), np.flatnonzero(is_selected).tolist()

    def build_feature(segment: int) -> Json:
        time_s = times_s.item(segment)
        return build_segment_feature(
            roads,
            segment,
            street=streets.find_street(roads.point_starts.item(segment)).name or None,
            travel_time_s=float(f"{time_s:.6g}"),
            speed_kmh=round(KMH_PER_MPS * roads.length_m.item(segment) / time_s, 2),
        )

    write_collection(map(build_feature, segments), path)
    return ExportCounts(len(segments), 0, len(segments))
