"""A node's state as GeoJSON."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.report_payload import describe_payload
from roadword.node.gossip.reports import Kind
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.geojson import (
    Json,
    build_collection,
    build_feature,
    build_segment_feature,
    encode_list,
)
from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.network import RoadType
from roadword.node.roads.position import GpsFix
from roadword.node.vehicle import Node

type Box = tuple[float, float, float, float]  # west, south, east, north

MAX_ESTIMATES = 3000
MAX_ROAD_SEGMENTS = 12_000  # building a response blocks the event loop
MARGIN_M = 0.1 + 0.1j  # includes roads on the boundary of a bounding box
SLOW_FACTOR, SLOW_DELAY_S = 2.0, 30.0


def build_point(lon: float, lat: float) -> Json:
    """Return a Point geometry."""
    return {"type": "Point", "coordinates": [lon, lat]}


def build_position(fix: GpsFix | None) -> Json:
    """Return the GeoJSON feature of `fix`, without geometry if it is None."""
    if fix is None:
        return build_feature(None)
    return build_feature(build_point(fix.lon, fix.lat), speed_mps=fix.speed_mps, course_deg=fix.course_deg)


def build_estimates(node: Node) -> Json:
    """Return the segments that have evidence or are estimated to be slow, by decreasing delay."""
    roads = node.roads
    is_listed = _is_slow(node.travel_times_s, roads.free_flow_s)
    for report in node.evidence.values():
        is_listed[roads.index_of[report.segment_id]] = True
    segments = np.flatnonzero(is_listed)
    order = np.argsort(roads.free_flow_s[segments] - node.travel_times_s[segments], kind="stable")
    selected = segments[order[:MAX_ESTIMATES]].tolist()
    return build_collection(
        (build_estimate(node, segment) for segment in selected), omitted=len(segments) - len(selected)
    )


def build_reports(node: Node, now: Timestamp, application_names: Mapping[int, str]) -> Json:
    """Return the node's database, newest first. `application_names` maps other kinds to their application."""
    kind_names = {**application_names, **{kind.value: kind.name.lower() for kind in Kind}}
    features = []
    for report in sorted(node.create_snapshot(now).reports, key=lambda report: -report.time_s):
        properties = {
            "report_id": f"{report.id:016x}",
            "kind": kind_names.get(report.kind, "unknown"),
            "time": format_iso_time(1000 * report.time_s),
            **describe_payload(report),
            **({"horizon_min": report.horizon_min} if report.kind in Kind else {"kind_id": report.kind}),
        }
        if (segment := node.roads.index_of.get(report.segment_id)) is None:
            features.append(build_feature(None, id=f"{report.segment_id:016x}", **properties))
        else:
            features.append(build_segment_feature(node.roads, segment, **properties))
    return build_collection(features)


def find_visible_segments(geometry: Geometry, bbox: Box | None) -> NDArray[np.integer[Any]]:
    """Return the segments in `bbox`; by default, all."""
    return geometry.find_segments_in(*project_box(geometry, bbox))


def project_box(geometry: Geometry, bbox: Box | None) -> tuple[complex, complex]:
    """Return the south-west and north-east corners of `bbox`; by default, of the map."""
    west, south, east, north = np.clip(bbox or geometry.roads.bounds, -360, 360).tolist()
    return geometry.project_position(south, west) - MARGIN_M, geometry.project_position(
        north, east
    ) + MARGIN_M


def build_roads(geometry: Geometry, bbox: Box | None) -> Json:
    """Return a MultiLineString for each road type in `bbox`. Minor types are omitted over the limit."""
    roads = geometry.roads
    visible = find_visible_segments(geometry, bbox)
    features: list[Json] = []
    remaining_count = MAX_ROAD_SEGMENTS
    for road_type in RoadType:
        segments = visible[roads.road_type[visible] == road_type]
        if len(segments) > remaining_count and MAX_ROAD_SEGMENTS - remaining_count > MAX_ROAD_SEGMENTS // 20:
            break
        lines = encode_list(roads.get_shape(segment).tolist() for segment in segments[:remaining_count])
        remaining_count -= len(segments[:remaining_count])
        features.append(
            build_feature({"type": "MultiLineString", "coordinates": lines}, road_type=road_type.name.lower())
        )
    return build_collection(features, bbox=roads.bounds)


def _is_slow(travel_s: Any, free_flow_s: Any) -> Any:
    return (travel_s >= SLOW_FACTOR * free_flow_s) & (travel_s >= free_flow_s + SLOW_DELAY_S)


def build_estimate(node: Node, segment: int, **properties: object) -> Json:
    """Return the feature of `segment` with its estimated time, and any extra `properties`."""
    travel_s, free_flow_s = node.travel_times_s.item(segment), node.roads.free_flow_s.item(segment)
    return build_segment_feature(
        node.roads,
        segment,
        travel_s=round(travel_s, 1),
        delay_s=round(max(travel_s - free_flow_s, 0.0), 1),
        slow=_is_slow(travel_s, free_flow_s),
        **properties,
    )
