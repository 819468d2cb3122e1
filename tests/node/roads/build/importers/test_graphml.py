from pathlib import Path

import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadType
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.source_ids import decode_source_ids
from roadword.node.roads.sources import import_map, open_map
from roadword.node.roads.streets import get_streets
from roadword.node.roads.vehicle_router import RoadPoint, create_router

SAMPLES = Path(__file__).parents[2] / "samples"
MOTORWAY = '<data key="d3">motorway</data>'


@pytest.fixture
def import_edited(tmp_path):
    def import_edited(old, new):
        text = (SAMPLES / "village.graphml").read_text()
        assert old in text
        (tmp_path / "in.graphml").write_text(text.replace(old, new))
        return import_map(tmp_path / "in.graphml")

    return import_edited


def test_segments_equal_those_of_osm_source():
    graph, osm = open_map(SAMPLES / "village.graphml"), open_map(SAMPLES / "village.osm")
    for key in "ids", "road_type", "length_m", "free_flow_s", "points":
        assert getattr(graph, key).tolist() == getattr(osm, key).tolist()


def test_unsimplified_graph_is_merged(import_edited):
    halves = (
        '<node id="8"><data key="d1">8.007</data><data key="d2">50.0</data></node>'
        f'<edge source="3" target="8">{MOTORWAY}</edge><edge source="8" target="7">'
    )
    roads, _ = import_edited('<edge source="3" target="7">', halves)
    assert roads.ids.tolist() == open_map(SAMPLES / "village.graphml").ids.tolist()


def test_reversed_geometry_gives_same_map(import_edited):
    roads, _ = import_edited(
        "8.004 50, 8.004 50.001, 8.002 50.001, 8.002 50", "8.002 50, 8.002 50.001, 8.004 50.001, 8.004 50"
    )
    assert roads.digest == open_map(SAMPLES / "village.graphml").digest


def test_parses_value_lists_and_length_attribute(import_edited):
    roads, _ = import_edited(
        MOTORWAY,
        """<data key="d3">['tertiary', 'secondary']</data><data key="d4">['30', '42']</data>
        <data key="d6">500</data>""",
    )
    segment = find_segment_between(roads, 3, 7)
    assert roads.road_type[segment] == RoadType.TERTIARY
    assert (roads.length_m[segment], roads.free_flow_s[segment]) == (500, 50)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("""<data key="d3">['residential', 'footway']</data>""", "paths and other ways that are not roads"),
        (MOTORWAY + """<data key="d7">['yes', 'no']</data>""", "closed roads"),
        ("", "paths and other ways that are not roads"),
    ],
)
def test_drops_edge_with_any_undrivable_value(import_edited, data, reason):
    roads, dropped = import_edited(MOTORWAY, data)
    assert 7 not in roads.end_junction
    assert dropped == {reason: 1}


def test_counts_edge_to_missing_node(import_edited):
    assert import_edited('target="7"', 'target="99"')[1] == {"roads cut short by missing nodes": 1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epsg:4326", "EPSG:32632", r"crs: the graph is projected \(EPSG:32632\)"),
        (">8.01<", ">429000.5<", "node 7: x, y: .* out of range"),
        (">8.01<", ">8,01<", "node 7: x, y: '8,01' is not a number"),
        ('<data key="d1">8.01</data>', "", "node 7: x is missing"),
        ('node id="7"', 'node id="n7"', "node n7: id: 'n7' is not an OSM node id"),
        ('"directed"', '"undirected"', "edgedefault: the graph is undirected"),
        (">motorway<", ">['motorway'<", "edge 3 to 7: highway: .* is not a list"),
        (MOTORWAY, MOTORWAY + '<data key="d6">-1</data>', "edge 3 to 7: length: -1.0"),
        ("LINESTRING (8.002 50,", "POINT (", "edge 2 to 3: geometry: .* is not a LINESTRING"),
        ("</graph>", "", r"line \d+: broken XML \(mismatched tag\)"),
    ],
)
def test_invalid_file_raises_one_line_error(import_edited, old, new, message):
    with pytest.raises(RoadwordError, match=rf"^\S*in\.graphml: {message}.*$"):
        import_edited(old, new)


def test_names_way_ids_and_access_of_a_merged_edge(tmp_path):
    values = {"name": "['Ring', 'Spur']", "osmid": "77", "hgv": "['yes', 'no']", "maxheight": "['4', '2.4']"}
    keys = "".join(f'<key id="{key}" for="edge" attr.name="{key}" attr.type="string"/>' for key in values)
    data = "".join(f'<data key="{key}">{value}</data>' for key, value in values.items())
    text = (SAMPLES / "village.graphml").read_text().replace(MOTORWAY, MOTORWAY + data)
    (tmp_path / "in.graphml").write_text(text.replace("<graph ", keys + "<graph "))
    roads = open_map(tmp_path / "in.graphml")
    point = roads.point_starts[segment := find_segment_between(roads, 3, 7)]
    assert (get_streets(roads).find_street(point).name, decode_source_ids(roads).way_ids[point]) == (
        "Ring",
        77,
    )
    routers = (
        create_router(roads),
        create_router(roads, "van"),
        create_router(roads, "truck", height_m=2, weight_t=0),
    )
    assert [router.get_access(RoadPoint(segment)).name for router in routers] == ["OPEN", "CLOSED", "CLOSED"]
    assert roads.missing_tags == {"maxweight"}
