"""GeoJSON output of the routes matched to traces."""

from collections.abc import Iterator, Sequence

from roadword.node.replay.traces import Trace
from roadword.node.roads.geojson import Json, build_feature
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.matching.route import extend_to_vertices, match_route
from roadword.node.roads.network import RoadMap


def build_route_features(traces: Sequence[Trace], roads: RoadMap) -> Iterator[Json]:
    """Yield a LineString Feature for each segment of `roads` that `traces` drove, in order."""
    geometry = get_geometry(roads)
    for trace in traces:
        points = ((utc_ms, geometry.project_position(fix.lat, fix.lon)) for utc_ms, fix in trace.fixes)
        paths = match_route(geometry, points)
        extend_to_vertices(geometry, paths)
        for path in paths:
            for segment, shape in path.iter_shapes(geometry):
                coordinates = [[round(lon, 7), round(lat, 7)] for lon, lat in shape]
                line = {"type": "LineString", "coordinates": coordinates}
                yield build_feature(line, id=f"{roads.ids.item(segment):016x}", trace=trace.name)
