from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.osm import build_osm_map, format_node, format_way

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.access_graph import decode_access_graph
from roadword.node.roads.mapfile import decode_map, save_map
from roadword.node.roads.sections import ARRAY_TYPES, decode_section, encode_section
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.source_ids import decode_source_ids
from roadword.node.roads.sources import open_map
from roadword.node.roads.streets import Street, get_streets
from roadword.node.roads.vehicle_router import create_router

SAMPLES = Path(__file__).parent / "samples"
ROADS = build_osm_map(
    *(format_node(node, 100 * node, 0) for node in range(1, 6)),
    format_way(11, [1, 2, 3], name="Straße\t<b>", ref="B 27", hgv="no"),
    format_way(12, [3, 4], junction="roundabout", oneway="no"),
    format_way(13, [4, 5], highway="service", oneway="yes", destination="Depot"),
)


@dataclass
class Table:
    values: np.ndarray


@given(st.sampled_from(ARRAY_TYPES).flatmap(lambda dtype: arrays(dtype, st.integers(0, 20))))
def test_array_round_trip(values):
    decoded = decode_section(encode_section(Table(values)), Table).values
    assert (decoded.dtype, decoded.tobytes()) == (values.dtype, values.tobytes())


def test_names_and_ids_survive_a_round_trip(tmp_path):
    save_map(ROADS, tmp_path / "town.map")
    roads = open_map(tmp_path / "town.map")
    assert roads.digest == ROADS.digest != ROADS.get_main_roads().digest
    assert open_map(tmp_path / "town.map", main_only=True).digest == ROADS.get_main_roads().digest
    first, ids = roads.point_starts[find_segment_between(roads, 4, 1)], decode_source_ids(roads)
    assert ids.node_ids[first : first + 4].tolist() == [4, 3, 2, 1]
    assert ids.way_ids[first : first + 4].tolist() == [12, 11, 11, 11]
    points = first, first + 1, roads.point_starts[find_segment_between(roads, 4, 5)]
    assert list(map(get_streets(roads).find_street, points)) == [
        Street(is_roundabout=True),
        Street("Straße <b>", "B 27"),
        Street(signpost="Depot"),
    ]


def test_format_1_map_has_no_names_or_ids_and_refuses_a_truck():
    roads = open_map(SAMPLES / "village-format1.map")
    assert roads.digest == open_map(SAMPLES / "village.osm", main_only=True).digest
    assert (get_streets(roads).find_street(3), decode_source_ids(roads)) == (Street(), None)
    assert create_router(roads, "car", height_m=3).find_route(roads.free_flow_s, 0, 0) == [0]
    with pytest.raises(RoadwordError, match=r"no hgv data.*build the map from an OpenStreetMap file"):
        create_router(roads, "truck")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height_m": 3}, "height_m = 3"),
        ({"weight_t": 7.5}, "weight_t = 7.5"),
        ({"profile": "bus"}, "weight_t = 18"),
    ],
)
def test_graphml_with_default_tags_refuses_a_limit(options, message):
    roads = open_map(SAMPLES / "village.graphml")
    assert create_router(roads, "bus", height_m=0, weight_t=0).vehicle.profile == "bus"
    with pytest.raises(RoadwordError, match=f"cannot obey .*{message}"):
        create_router(roads, **options)


def test_every_truncation_and_changed_byte_is_rejected(tmp_path):
    save_map(ROADS, tmp_path / "town.map")
    content = (tmp_path / "town.map").read_bytes()
    for offset in range(12, len(content)):
        for damaged in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 3]) + content[offset + 1 :],
        ):
            with pytest.raises(RoadwordError):
                decode_map(damaged)


@pytest.mark.parametrize("key", ["segment", "end_fraction", "start_node", "end_node", "reverse", "rule"])
def test_inconsistent_access_graph_is_rejected(key):
    graph = decode_access_graph(ROADS)
    getattr(graph, key)[0] = -5
    with pytest.raises(RoadwordError, match="the map is corrupt"):
        create_router(replace(ROADS, sections={"access": encode_section(graph)}))
