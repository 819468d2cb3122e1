from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.avenue import Avenue

from roadword.node.gossip.reports import Kind
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.settings import NodeSettings
from roadword.node.traffic.parameters import RoutingParameters, TrafficParameters
from roadword.node.traffic.route_planner import RoutePlanner
from roadword.node.vehicle import Node


def test_fixed_route_reports_its_delay_and_is_never_replanned(network):
    node, fixed_route = network.create_node(), [network.start, network.short, network.end]
    node.set_fixed_route(fixed_route)
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 50, 10))
    node.receive_frames(
        network.get_timestamp(0), [network.create_frame([network.create_report(network.short, 340)])]
    )
    assert network.get_route_change(node, 0) == fixed_route
    assert node.get_route_estimate()[:2] == (355, 300)
    node.update_position(network.get_timestamp(5), RoadPosition(network.long, 0, 10))
    assert (network.get_route_change(node, 5), node.get_route_estimate()) == ([], None)
    node.update_position(network.get_timestamp(55), RoadPosition(network.end, 0, 10))
    assert network.get_route_change(node, 55) == [network.end]


def test_routes_obey_height_and_weight_limits(network):
    height_m, weight_t = np.full((2, len(network.roads)), np.inf)
    height_m[network.short], weight_t[network.long] = 3.5, 7.5
    roads = replace(network.roads, max_height_m=height_m, max_weight_t=weight_t)

    def find_route(**vehicle):
        return Router(roads, **vehicle).find_route(roads.free_flow_s, network.start, network.end)

    assert network.short in find_route(height_m=3.5, weight_t=40)
    assert network.long in find_route(height_m=4, weight_t=7.5)
    assert find_route(height_m=4, weight_t=40) == []


@pytest.mark.parametrize(("cost_spread", "expected_junctions"), [(0, {5}), (0.06, {5, 6})])
def test_vehicles_split_over_near_equal_detours_only(network, cost_spread, expected_junctions):
    """The detours through junctions 5 and 6 differ by 0.5%, and the one through 7 is 28% longer."""
    junctions = {
        1: (0, 0),
        2: (100, 0),
        3: (500, 0),
        4: (600, 0),
        5: (300, 150),
        6: (300, -152),
        7: (300, 250),
    }
    roads = sketch_map(junctions, one_way=[(1, 2, 3, 4), (2, 5, 3), (2, 6, 3), (2, 7, 3)])
    start, direct, end = (find_segment_between(roads, junction, junction + 1) for junction in (1, 2, 3))
    traffic = TrafficParameters(routing=RoutingParameters(cost_spread=cost_spread))
    policy, now, counts = load_policy("roadword"), network.get_timestamp(0), Counter()
    report = network.create_report(network.short, 400)._replace(segment_id=roads.ids.item(direct))
    for seed in range(40):
        node = Node(Router(roads), policy, NodeSettings(traffic=traffic), bytes([seed]), 0)
        node.update_position(now, RoadPosition(start, 0, 10))
        node.set_destination(end)
        node.receive_frames(now, [network.create_frame([report])])
        counts[roads.end_junction.item(network.get_route_change(node, 0)[1])] += 1
    assert counts.keys() == expected_junctions
    assert min(counts.values()) >= 8


@pytest.mark.parametrize(("gain_s", "is_replaced"), [(4, False), (6, True)])
def test_route_is_replaced_only_for_the_minimum_gain(network, gain_s, is_replaced):
    planner, times_s = RoutePlanner(Router(network.roads)), network.roads.free_flow_s.copy()
    planner.enable_spreading(RoutingParameters(cost_spread=0, min_gain_s=5), seed=0)
    planner.update_segment(network.start)
    planner.set_destination(network.end)
    planner.update_route(network.roads.free_flow_s)
    times_s[network.short] = 50 + gain_s
    assert (planner.update_route(times_s), network.long in planner.route) == (is_replaced, is_replaced)


def estimate_route(avenue, blocks, time_s, offset_m=0):
    avenue.advance_clock(time_s)
    planner, estimator = RoutePlanner(Router(avenue.roads)), avenue.estimator
    planner.set_fixed_route([avenue.get_segment(block) for block in blocks])
    planner.update_segment(avenue.get_segment(blocks[0]))
    planner.update_route(estimator.times_s)
    return planner.estimate_route(estimator, offset_m)


def test_arrival_interval_holds_about_nine_tenths_of_the_trips():
    avenue, rng = Avenue(), np.random.default_rng(0)
    times_s = 15 * rng.lognormal(0, 0.25, (1000, 40))
    for lap in range(8):
        avenue.drive_blocks(times_s[lap], 600 * lap)
    estimate, trips_s = estimate_route(avenue, range(15), 86_400), times_s[:, :15].sum(axis=1)
    assert 0.8 < np.mean((estimate.earliest_s < trips_s) & (trips_s < estimate.latest_s)) < 0.97


def test_arrival_interval_widens_with_an_uncertain_incident_and_closes_at_the_destination():
    avenue = Avenue()
    normal = estimate_route(avenue, range(5), 0)
    avenue.add_report(4, 300, 0)
    uncertain = estimate_route(avenue, range(5), 900)
    assert normal.earliest_s < normal.remaining_s < normal.latest_s
    assert uncertain.latest_s - uncertain.earliest_s > 3 * (normal.latest_s - normal.earliest_s)
    assert estimate_route(avenue, [4], 900, offset_m=100) == (0, 0, 0, 0)


def test_arrival_time_does_not_jump_without_reports_across_slot_boundaries():
    avenue = Avenue({"typical.update_s": 180})
    for day in range(3):
        for lap in range(12):  # a peak of one slot, between two slots of free flow
            avenue.drive_blocks([16 if 4 <= lap < 8 else 10] * 20, 86_400 * day + 450 * lap)
    start_s = 3 * 86_400
    remaining_s = np.array(
        [estimate_route(avenue, range(20), start_s + time_s).remaining_s for time_s in range(0, 5400, 60)]
    )
    assert remaining_s.max() > 1.15 * remaining_s.min()
    assert np.abs(np.diff(np.log(remaining_s))).max() < 0.05


def test_route_is_estimated_before_the_clock_is_set(network):
    node, now = network.create_node("a", load_policy("roadword")), Timestamp(0, None)
    node.update_position(now, RoadPosition(network.start, 0, 10))
    node.set_destination(network.end)
    node.handle_timer(now)
    estimate = node.get_route_estimate()
    assert estimate.earliest_s < estimate.remaining_s == 60 < estimate.latest_s


def test_arrival_time_anticipates_a_peak_that_begins_during_the_trip():
    avenue = Avenue()
    for day in range(3):
        for lap in range(8):  # the second slot is 50% slower
            avenue.drive_blocks([30 if lap < 4 else 45] * 40, 86_400 * day + 450 * lap)
    estimate = estimate_route(avenue, range(40), 3 * 86_400 + 1500)
    current_s = sum(avenue.get_estimate_s(block, 3 * 86_400 + 1500) for block in range(40))
    assert 1.05 * current_s < estimate.remaining_s < 45 * 40
    before_s, after_s = (estimate_route(avenue, range(40), 3 * 86_400 + s).remaining_s for s in (1740, 1800))
    assert after_s == pytest.approx(before_s, rel=0.03)


@pytest.mark.parametrize(("horizon_min", "is_counted"), [(0, False), (20, True)])
def test_forecast_counts_only_if_it_holds_when_the_vehicle_reaches_the_segment(horizon_min, is_counted):
    avenue = Avenue()
    for lap in range(3):
        avenue.drive_blocks([35] * 39, 100 * lap)
    expected_s = estimate_route(avenue, range(40), 600).remaining_s
    avenue.add_report(39, 300, 600, Kind.FORECAST, horizon_min=horizon_min)
    assert (estimate_route(avenue, range(40), 600).remaining_s > expected_s + 100) == is_counted


def test_incident_adds_less_to_the_arrival_time_the_later_it_is_reached():
    delays_s = []
    for block in (1, 39):
        avenue = Avenue(
            {"congestion_extent.downstream_probability": 0, "congestion_extent.upstream_probability": 0}
        )
        avenue.add_report(block, 150, 0)
        delays_s.append(estimate_route(avenue, range(40), 0).delay_s)
    assert 0 < delays_s[1] < 0.95 * delays_s[0]
