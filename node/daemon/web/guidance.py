"""The responses for a driver: the destination, stops and route, search results and street labels."""

from itertools import islice

from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.gps.position_sources import PositionState
from roadword.node.daemon.trip import Trip
from roadword.node.daemon.web.geojson import (
    Box,
    build_estimate,
    build_point,
    find_visible_segments,
    project_box,
)
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.geojson import Json, build_collection, build_feature
from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.position import GpsFix
from roadword.node.traffic.guidance.approach import describe_approach
from roadword.node.traffic.guidance.arrival import compute_distance_m, trim_spans
from roadword.node.traffic.guidance.instructions import build_steps, find_next_turn
from roadword.node.traffic.guidance.labels import iter_labels
from roadword.node.traffic.guidance.shapes import Shapes
from roadword.node.traffic.guidance.street_search import search_streets
from roadword.node.traffic.route_planner import RouteEstimate
from roadword.node.vehicle import Node

MAX_LABEL_COUNT = 400


def build_destination(trip: Trip) -> Json:
    """Return the feature of the point where the route ends, without geometry if there is none."""
    point = trip.point
    return build_feature(
        build_point(point.lon, point.lat) if point else None,
        fixed_line=trip.has_fixed_route,
        arrived=trip.is_complete,
    )


def build_stops(trip: Trip, node: Node, now: Timestamp, position_state: PositionState) -> Json:
    """Return the remaining stops, with arrival times that allow no time at the earlier ones."""
    estimate = _estimate_route(trip, node, position_state)
    remaining_s, features = estimate.remaining_s if estimate else None, []
    for index, planned in enumerate(trip.stops):
        if index and remaining_s is not None:
            leg_s = float(node.travel_times_s[planned.leg_segments] @ planned.leg_fractions)
            remaining_s = remaining_s + leg_s if len(planned.leg_segments) else None
        point = trip.locate_stop(planned)
        features.append(
            build_feature(
                build_point(point.lon, point.lat),
                name=planned.name,
                lat=planned.stop.lat,
                lon=planned.stop.lon,
                remaining_s=remaining_s and round(remaining_s, 1),
                arrival=_format_arrival(now, remaining_s),
            )
        )
    return build_collection(features)


def build_route(trip: Trip, node: Node, now: Timestamp, position_state: PositionState) -> Json:
    """Return the route ahead, with its times and instructions."""
    estimate, start = _estimate_route(trip, node, position_state), node.route_start
    spans = trim_spans(node.spans, start.offset_m) if estimate and start and not trip.is_complete else []
    steps = build_steps(node.roads, spans, node.travel_times_s) if spans else []
    lines = Shapes(node.roads, node.route).slice_lines(spans) if spans else []
    next_turn = reroute = reached_stop = None
    if steps:
        index, distance_m = find_next_turn(steps)
        next_turn = {"step": index, "instruction": steps[index].instruction, "distance_m": distance_m}
    if trip.last_reroute and not trip.is_complete:
        reroute = trip.last_reroute[0]._asdict() | _describe_time(trip.last_reroute[1], now)
    if trip.last_arrival:
        reached_stop = {"name": trip.last_arrival[0].name} | _describe_time(trip.last_arrival[1], now)
    approach = node.approach if position_state == "off_map" and not trip.is_complete else None
    return build_collection(
        (
            build_estimate(node, segment, from_m=round(from_m, 1), to_m=round(to_m, 1))
            | {"geometry": {"type": "LineString", "coordinates": line}}
            for (segment, from_m, to_m), line in zip(spans, lines, strict=True)
        ),
        remaining_s=estimate and round(estimate.remaining_s, 1),
        delay_s=estimate and round(estimate.delay_s, 1),
        earliest_s=estimate and round(estimate.earliest_s, 1),
        latest_s=estimate and round(estimate.latest_s, 1),
        arrival=estimate and _format_arrival(now, estimate.remaining_s),
        earliest_arrival=estimate and _format_arrival(now, estimate.earliest_s),
        latest_arrival=estimate and _format_arrival(now, estimate.latest_s),
        position_state=position_state,
        distance_m=estimate and round(compute_distance_m(spans), 1),
        steps=[step._asdict() for step in steps],
        next_turn=next_turn,
        approach=approach and describe_approach(node.roads, approach),
        reroute=reroute,
        reached_stop=reached_stop,
        arrived=trip.is_complete,
    )


def build_search_results(geometry: Geometry, query: str, fix: GpsFix | None) -> Json:
    """Return the streets and crossings that match `query`. Distances are from `fix`, or the map's centre."""
    origin = geometry.project_position(fix.lat, fix.lon) if fix else 0j
    return build_collection(
        build_feature(
            build_point(result.lon, result.lat),
            name=result.name,
            kind=result.kind,
            distance_m=fix and result.distance_m,
        )
        for result in search_streets(geometry.roads, query, origin)
    )


def build_labels(geometry: Geometry, bbox: Box | None) -> Json:
    """Return street labels for `bbox`, the most important first."""
    labels = iter_labels(geometry.roads, find_visible_segments(geometry, bbox), *project_box(geometry, bbox))
    return build_collection(
        build_feature(build_point(*label.location), name=label.name, bearing_deg=label.bearing_deg)
        for label in islice(labels, MAX_LABEL_COUNT)
    )


def _estimate_route(trip: Trip, node: Node, position_state: PositionState) -> RouteEstimate | None:
    if position_state == "no_fix" or (position_state == "off_map" and not node.approach):
        return None
    return RouteEstimate(0, 0, 0, 0) if trip.is_complete else node.get_route_estimate()


def _format_arrival(now: Timestamp, remaining_s: float | None) -> str | None:
    return (
        None
        if now.utc_ms is None or remaining_s is None
        else format_iso_time(now.utc_ms + 1000 * remaining_s)
    )


def _describe_time(timestamp: Timestamp, now: Timestamp) -> Json:
    return {"time": format_iso_time(timestamp.utc_ms), "age_s": (now.mono_ms - timestamp.mono_ms) // 1000}
