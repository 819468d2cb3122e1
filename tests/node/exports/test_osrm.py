import time
from dataclasses import replace

import numpy as np
import pytest
from support.routers import EAST, MIDDLE, WEST, OsrmRouter
from support.stored_times import store_measurements
from support.vehicle_fixture import ROADS

from roadword.node.common.errors import RoadwordError
from roadword.node.exports import osrm
from roadword.node.roads.source_ids import decode_source_ids


@pytest.fixture(scope="module")
def engine(bypass, tmp_path_factory):
    return OsrmRouter(bypass.source, tmp_path_factory.mktemp("osrm"))


def test_a_jam_changes_the_route_and_the_time_in_its_direction_only(bypass, engine, tmp_path):
    engine.load_speeds()
    eastbound, westbound = engine.find_trip(WEST, EAST), engine.find_trip(EAST, WEST)
    counts = bypass.export("osrm", {bypass.jam: 200}, speeds := tmp_path / "speeds.csv")
    assert speeds.read_text() == "2,3,21.64\n3,4,21.64\n4,5,21.64\n"
    assert (counts["segments"], counts["records"], counts["unmatched_segments"]) == (1, 3, 0)
    detour = engine.load_speeds(speeds).find_trip(WEST, EAST)
    assert detour.distance_m > eastbound.distance_m + 900 and detour.duration_s > eastbound.duration_s + 30
    assert engine.find_trip(EAST, WEST)[:2] == westbound[:2]
    assert engine.find_trip(WEST, MIDDLE).duration_s == pytest.approx(22.5 + 200 * 11 / 12, abs=3)


def test_a_nodes_next_export_removes_an_expired_jam_which_osrm_would_keep(bypass, engine, tmp_path):
    node = store_measurements(tmp_path / "node", bypass.roads, reported=[(int(time.time()), bypass.jam, 600)])
    bypass.export("osrm", node, speeds := tmp_path / "speeds.csv")
    assert engine.load_speeds(speeds).find_trip(WEST, EAST).distance_m > 3500
    counts = bypass.export("osrm", node, speeds, "--at", "2099-01-01")
    assert (counts["segments"], counts["measured_segments"]) == (len(bypass.roads), 0)
    assert engine.load_speeds(speeds, resets=False).find_trip(WEST, EAST).distance_m < 2700


def test_an_extreme_time_does_not_close_the_road(bypass, tmp_path):
    bypass.export("osrm", {bypass.jam: 1e12}, speeds := tmp_path / "speeds.csv")
    assert speeds.read_text().startswith("2,3,0.1\n")


def test_a_segment_without_the_id_of_a_shape_node_is_counted(bypass, tmp_path, monkeypatch):
    roads, ids = bypass.roads, decode_source_ids(bypass.roads)
    partial_ids = replace(ids, node_ids=np.where(ids.node_ids == 3, 0, ids.node_ids))  # as from GraphML
    monkeypatch.setattr(osrm, "decode_source_ids", lambda _: partial_ids)
    counts = osrm.write_osrm_speeds(tmp_path / "speeds.csv", roads, roads.free_flow_s, roads.length_m > 0)
    assert counts[:2] == (len(roads) - 2, 2)


def test_a_map_without_node_ids_is_rejected(tmp_path):
    with pytest.raises(RoadwordError, match="no OpenStreetMap node ids"):
        osrm.write_osrm_speeds(tmp_path / "speeds.csv", ROADS, ROADS.free_flow_s, ROADS.length_m > 0)
