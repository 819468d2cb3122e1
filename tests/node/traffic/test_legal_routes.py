"""A whole node on maps with access rules and minor roads."""

import json
from datetime import datetime

import numpy as np
import pytest
from support.osm import DEPOT, build_osm_map, build_town, format_node, format_way

from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.fixed_routes import load_fixed_route
from roadword.node.roads.network import RoadType
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.vehicle_router import create_router
from roadword.node.settings import NodeSettings
from roadword.node.traffic.measurement.gps_tracker import GpsTracker
from roadword.node.traffic.typical.blocks import get_blocks
from roadword.node.vehicle import Node

NOON = Timestamp(0, 1_799_323_200_000)


def create_node(roads, profile="car"):
    return Node(create_router(roads, profile), load_policy("none"), NodeSettings(), b"node", 0)


def create_fix(east_m, north_m):
    return GpsFix(50 + north_m / 111_195, 8 + east_m / 71_475)


def test_missed_depot_entrance_gives_a_new_route():
    roads = build_town("", "", *DEPOT)
    node, depot = create_node(roads), find_segment_between(roads, 7, 9)
    street = min(
        np.flatnonzero(roads.start_junction == 2).tolist(), key=lambda index: abs(roads.length_m[index] - 200)
    )
    node.set_destination(depot)
    node.update_position(NOON, RoadPosition(street, 20, 8))
    node.handle_timer(NOON)
    assert node.route == [street, depot]
    assert node.get_route_estimate().remaining_s == pytest.approx(80 * 3.6 / 30 + 80 * 3.6 / 15, abs=0.1)
    node.update_position(NOON, RoadPosition(street, 150, 8))
    node.handle_timer(NOON)
    assert (node.route[1], node.route[-1]) == (find_segment_between(roads, 3, 4), depot)


@pytest.mark.parametrize("has_detour", [True, False])
def test_route_follows_a_ban_that_starts_and_ends(has_detour):
    side_streets = (
        format_node(8, 100, 50),
        format_node(9, 300, 50),
        format_way(8, [8, 2]),
        format_way(9, [9, 3]),
    )
    roads = build_town("hgv:conditional=no @ (22:00-06:00)", "", *side_streets, has_detour=has_detour)
    node, lengths_m = create_node(roads, "truck"), []
    node.set_destination(find_segment_between(roads, 3, 4))
    for time in "2027-01-07T21:00+01:00", "2027-01-07T22:00+01:00", "2027-01-08T06:00+01:00":
        now = Timestamp(len(lengths_m), round(datetime.fromisoformat(time).timestamp() * 1000))
        node.update_position(now, RoadPosition(find_segment_between(roads, 1, 2), 0, 0))
        node.handle_timer(now)
        lengths_m.append(roads.length_m[node.route].sum())
    assert lengths_m == pytest.approx([400, 2200 * has_detour, 400], abs=1)


def test_position_moves_to_a_service_road_only_far_from_the_street():
    roads = build_town("", "", *DEPOT)
    tracker, segments = GpsTracker(roads), {}
    path = [(east_m, 0) for east_m in range(0, 200, 5)] + [(200, north_m) for north_m in range(0, 80, 5)]
    for second, point in enumerate(path):
        tracker.update_fix(1000 * second, create_fix(*point))
        segments[point] = (position := tracker.get_position()) and position.segment
    assert {segments[200, north_m] for north_m in range(40, 80, 5)} == {find_segment_between(roads, 7, 9)}
    assert max(segment for (_, north_m), segment in segments.items() if north_m <= 25) < roads.main_count


def test_parallel_service_road_changes_no_measurement_or_block():
    street = [format_node(node, 300 * node, 0) for node in range(1, 9)] + [format_way(1, range(1, 9))]
    street += [
        format_node(10 + node, 300 * node, -90) + format_way(10 + node, [node, 10 + node])
        for node in range(1, 9)
    ]
    lane = (
        format_node(21, 400, 8),
        format_node(22, 2000, 8),
        format_way(21, [1, 21, 22, 7], highway="service"),
    )
    plain, roads = build_osm_map(*street), build_osm_map(*street, *lane)
    noise_m = np.random.default_rng(0).normal(6, 4, 200)
    fixes = [create_fix(300 + 10 * second, north_m) for second, north_m in enumerate(noise_m)]

    def drive(tracker):
        return [
            (tracker.update_fix(1000 * second, fix), tracker.get_position())
            for second, fix in enumerate(fixes)
        ]

    expected = drive(GpsTracker(plain))
    assert sum(len(traversals) for traversals, _ in expected) >= 3
    assert drive(GpsTracker(roads)) == expected
    assert set(get_blocks(plain).ids.tolist()) < set(get_blocks(roads).ids.tolist())


def test_bus_line_follows_a_busway(tmp_path):
    positions = {1: (0, 0), 2: (300, 0), 3: (1300, 0), 4: (1600, 0), 5: (300, -900), 6: (1300, -900)}
    ways = format_way(1, [1, 2, 5, 6, 3, 4]), format_way(2, [2, 3], highway="busway")
    sides = format_node(7, 300, 90), format_node(8, 1300, 90), format_way(7, [2, 7]), format_way(8, [3, 8])
    roads = build_osm_map(*(format_node(node, *point) for node, point in positions.items()), *ways, *sides)
    line = [create_fix(east_m, 0)[1::-1] for east_m in range(0, 1601, 50)]
    (tmp_path / "line.geojson").write_text(json.dumps({"type": "LineString", "coordinates": line}))
    route = load_fixed_route(tmp_path / "line.geojson", roads, create_router(roads, "bus"))
    assert roads.road_type[route].tolist() == [RoadType.STREET, RoadType.BUSWAY, RoadType.STREET]
