import json

import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.fixed_routes import load_fixed_route
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat

JUNCTIONS = {0: (-200, 0), 1: (0, 0), 2: (200, 0), 3: (400, 0), 4: (600, 0), 5: (200, 200), 6: (400, 200)}
ROADS = sketch_map(JUNCTIONS, two_way=[(0, 1, 2, 3, 4), (2, 5, 6, 3)])
EXPECTED_ROUTE = [find_segment_between(ROADS, *ends) for ends in [(1, 2), (2, 5), (5, 6), (6, 3), (3, 4)]]
CORNERS = [to_lon_lat(JUNCTIONS[junction]) for junction in (1, 2, 5, 6, 3, 4)]


def make_line(coordinates):
    return {"type": "LineString", "coordinates": coordinates}


def make_collection(*geometries):
    return {
        "type": "FeatureCollection",
        "features": [{"type": "Feature", "geometry": geometry} for geometry in geometries],
    }


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(make_line(CORNERS)),
        json.dumps(make_line([to_lon_lat(point) for point in [(20, 4), (300, 204), (580, -4)]])),
        json.dumps(
            make_collection(
                {"type": "Point", "coordinates": [0, 0]}, make_line(CORNERS[:3]), make_line(CORNERS[2:])
            )
        ),
        json.dumps(make_collection(make_line(CORNERS[:3]), make_line(CORNERS[3:]))),
        "<gpx><rte>" + "".join(f'<rtept lat="{lat}" lon="{lon}"/>' for lon, lat in CORNERS) + "</rte></gpx>",
    ],
    ids=["geojson", "sparse", "parts and a stop", "a gap", "gpx"],
)
def test_route_follows_line_rather_than_shortest_path(text, tmp_path):
    (tmp_path / "line").write_text(text)
    assert load_fixed_route(tmp_path / "line", ROADS) == EXPECTED_ROUTE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(make_line([corner[::-1] for corner in CORNERS])), "6 of 6 points are off the map"),
        (json.dumps(make_line([[446097, 4636565], [446000, 4636565]])), "not degrees"),
        (json.dumps(make_collection()), "no line found"),
        (
            json.dumps(make_collection(make_line(CORNERS[:3]), make_line(CORNERS[:1:-1]))),
            "part 2 does not continue from part 1",
        ),
        (
            json.dumps(make_collection(make_line(CORNERS[2::-1]), make_line(CORNERS[2:]))),
            "part 2 does not continue",
        ),
        (
            json.dumps(make_collection(*map(make_line, (CORNERS[:2], CORNERS[3:], CORNERS[1:4])))),
            "part 2 does not continue",
        ),
        ('{"features": []}', "an object lacks 'type'"),
        ("[1]", "neither GPX nor"),
        ("<gpx>", "broken XML"),
    ],
)
def test_invalid_line_error_states_cause(text, cause, tmp_path):
    (tmp_path / "line").write_text(text)
    with pytest.raises(RoadwordError, match=cause):
        load_fixed_route(tmp_path / "line", ROADS)
