"""Loading of a fixed route, such as a bus line, as a sequence of connected segments."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import LINE_SIZE
from roadword.node.roads.gpx import is_xml, read_gpx
from roadword.node.roads.matching.geometry import MAX_MATCH_DISTANCE_M, Geometry, get_geometry, project_point
from roadword.node.roads.matching.route import MatchedPath, match_route
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Route, Router

type LatLon = tuple[float, float]  # latitude, longitude

PACE_MS_PER_M = 100  # a route has no timestamps, so assume a constant speed
MIN_OVERLAP_M = 10.0  # an end segment with less overlap is dropped
MAX_OFF_MAP_FRACTION = 0.1  # of the points; allows for a depot or a bus station


def load_fixed_route(path: str | Path, roads: RoadMap, router: Router | None = None) -> Route:
    """Match the GPX track or route, or ordered GeoJSON lines, at `path` to `roads`.

    Gaps are filled with the fastest route of `router`, which may use busways, or else of a car on main roads.
    """
    geometry = get_geometry(roads)
    with open_input_file(Path(path), LINE_SIZE) as content:
        positions = [point[:2] for point in read_gpx(content)] if is_xml(content) else _read_geojson(content)
        if len(positions) < 2:
            raise RoadwordError("no line found; expected a GPX track or route, or a GeoJSON LineString")
        if not all(abs(lat) <= 90 and abs(lon) <= 180 for lat, lon in positions):
            raise RoadwordError("coordinates are not degrees of longitude (±180) and latitude (±90)")
        points = [geometry.project_position(*position) for position in positions]
        off_map = [index for index, point in enumerate(points) if _is_off_map(geometry, point)]
        if len(off_map) > MAX_OFF_MAP_FRACTION * len(points):
            lat, lon = positions[off_map[0]]
            raise RoadwordError(
                f"{len(off_map)} of {len(points)} points are off the map, first at lat {lat}, lon {lon}"
            )
        times_ms = accumulate((1 + round(abs(b - a) * PACE_MS_PER_M) for a, b in pairwise(points)), initial=0)
        paths = match_route(geometry, zip(times_ms, points, strict=True))
        return _join_routes(
            roads, router, [route for matched in paths if (route := _trim_ends(geometry, matched))]
        )


def _read_geojson(content: bytes) -> list[LatLon]:
    if not content.strip():
        raise RoadwordError("the file is empty")
    try:
        lines = _iter_lines(msgspec.json.decode(content))
        polylines = [[(float(lat), float(lon)) for lon, lat, *_ in line] for line in lines if line]
    except (msgspec.DecodeError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"an object lacks {error}" if isinstance(error, KeyError) else error
        raise RoadwordError(f"neither GPX nor valid GeoJSON: {cause}") from error
    _check_order(polylines)
    return [position for polyline in polylines for position in polyline]


def _iter_lines(item: Any) -> Iterator[list[list[float]]]:
    """Yield the coordinates of each line in the GeoJSON object `item`, ignoring other geometry."""
    if item["type"] == "LineString":
        yield item["coordinates"]
    elif item["type"] == "MultiLineString":
        yield from item["coordinates"]
    for part in item.get("features") or item.get("geometries") or [item.get("geometry")]:
        if part:
            yield from _iter_lines(part)


def _check_order(polylines: list[list[LatLon]]) -> None:
    """Reject shuffled or reversed `polylines`, as in an export of OSM ways, which would look like gaps."""
    last_index_by_end = {end: index for index, line in enumerate(polylines) for end in (line[0], line[-1])}
    for index, (line, next_line) in enumerate(pairwise(polylines)):
        is_misordered = last_index_by_end[line[-1]] > index or line[0] == next_line[0]
        if is_misordered and line[-1] != next_line[0]:
            raise RoadwordError(
                f"part {index + 2} does not continue from part {index + 1}; "
                "merge the parts into one line, in driving order"
            )


def _is_off_map(geometry: Geometry, point: complex) -> bool:
    nearby = (
        geometry.pieces[index]
        for is_minor in (False, True)
        for index in geometry.find_nearby(point, is_minor=is_minor)
    )
    return all(project_point(edge, point)[1] >= MAX_MATCH_DISTANCE_M for edge in nearby)


def _trim_ends(geometry: Geometry, path: MatchedPath) -> Route:
    """Return the segments of `path`, without an end segment that it barely overlaps."""
    segments = path.segments
    first_m, last_m = geometry.get_length_m(segments[0]), geometry.get_length_m(segments[-1])
    skip_first = first_m - path.from_m < min(MIN_OVERLAP_M, first_m / 2)
    return segments[skip_first : len(segments) - (path.to_m < min(MIN_OVERLAP_M, last_m / 2))]


def _join_routes(roads: RoadMap, router: Router | None, subroutes: list[Route]) -> Route:
    """Concatenate `subroutes`, connecting consecutive ones by the fastest free-flow route."""
    if not subroutes:
        raise RoadwordError("the line matches no road; check its direction on one-way streets")
    route, main_router = subroutes[0], Router(roads)
    for subroute in subroutes[1:]:
        trip = roads.free_flow_s, route[-1], subroute[0]
        connector = (router and router.find_route(*trip)) or main_router.find_route(*trip)
        if not connector:
            lon, lat = roads.get_shape(route[-1])[-1]
            raise RoadwordError(f"the map has no legal route onward from lat {lat:.5f}, lon {lon:.5f}")
        route += connector[1:] + subroute[1:]
    return route
