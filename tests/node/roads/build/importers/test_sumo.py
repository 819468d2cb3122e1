import gzip
from pathlib import Path

import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadType
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.roads.sources import import_map, open_map

SAMPLE = Path(__file__).parents[2] / "samples" / "fork.net.xml"


@pytest.fixture
def import_edited(tmp_path):
    def import_edited(old, new):
        assert old in SAMPLE.read_text()
        (tmp_path / "in.net.xml").write_text(SAMPLE.read_text().replace(old, new))
        return import_map(tmp_path / "in.net.xml")

    return import_edited


def test_each_car_edge_is_a_segment_between_stop_lines():
    roads, dropped = import_map(SAMPLE)
    assert sorted(zip(roads.length_m, roads.free_flow_s, roads.road_type, strict=True)) == [
        (95, 9.5, RoadType.PRIMARY),
        (95, 9.5, RoadType.STREET),
        (100, 10, RoadType.STREET),
        (300, 10, RoadType.MOTORWAY),
        (340, 34, RoadType.STREET),
    ]
    assert dropped == {"edges closed to cars": 1}


def test_only_car_lane_connections_are_turns():
    roads = open_map(SAMPLE)
    assert sorted(roads.length_m[roads.get_successors(find_segment_between(roads, 1, 2))]) == [95, 300]
    assert len(roads.turns) == 2


def test_ids_depend_only_on_junctions(import_edited):
    roads, redrawn = open_map(SAMPLE), import_edited("250,-80", "260,-60")[0]
    assert roads.ids.tolist() == redrawn.ids.tolist() == import_edited('"east', '"renamed')[0].ids.tolist()
    street = sketch_map({1: (0, 0), 2: (100, 0)}, one_way=[(1, 2)])
    assert roads.ids[find_segment_between(roads, 1, 2)] == street.ids[0]
    assert roads.end_junction.min() == -1462467638959334536  # the hash of "far", which must not change


def test_converts_utm_to_longitude_and_latitude(import_edited):
    roads = open_map(SAMPLE)
    assert roads.get_shape(find_segment_between(roads, 1, 2))[0] == pytest.approx((9, 45), abs=1e-6)
    roads, _ = import_edited('-4982950.40" projParameter="', '-5017049.60" projParameter="+south ')
    assert roads.get_shape(find_segment_between(roads, 1, 2))[0] == pytest.approx((9, -45), abs=1e-6)


def test_unprojected_network_preserves_scale(import_edited):
    roads, dropped = import_edited("+proj=utm +zone=32 +ellps=WGS84 +units=m", "!")
    start_m, *_, end_m = roads.project(roads.get_shape(find_segment_between(roads, 1, 2)))
    assert end_m - start_m == pytest.approx((100, 0), abs=0.05)
    assert any("not in UTM" in reason for reason in dropped)


def test_reads_compressed_network(tmp_path):
    (tmp_path / "net.gz").write_bytes(gzip.compress(SAMPLE.read_bytes()))
    assert open_map(tmp_path / "net.gz").digest == open_map(SAMPLE).digest


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('speed="30.00"', 'speed="nan"', "line 15: 'nan' is not a number between"),
        (' from="2" to="4"', "", "<edge> lacks from"),
        ('<junction id="4"', '<junction id="5"', "edge north: there is no junction 4"),
        ("250,-80,5", "250", "not a number between"),
        ("<lane ", '<lane allow="tram" ', "broken XML"),
        ("<lane ", "<other ", "no road is open to cars"),
    ],
)
def test_invalid_network_error_states_cause(import_edited, old, new, cause):
    with pytest.raises(RoadwordError, match=cause):
        import_edited(old, new)


def test_real_network_matches_original_boundary(data):
    roads = open_map(data / "sumo/a10/osm.net.xml.gz")
    assert (len(roads), roads.is_highway.sum()) == (125, 11)
    assert roads.points[:, 1].max() == pytest.approx(52.319872, abs=2e-6)  # in the file's origBoundary
