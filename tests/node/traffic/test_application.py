import numpy as np
import pytest

from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import LINK_BYTES, SEAL_BYTES, encode_frame
from roadword.node.gossip.reports import Kind, Report
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node


@pytest.fixture(scope="module")
def policy():
    return load_policy("roadword")


def test_congestion_is_flooded_and_reroutes_but_free_flow_is_not(network, policy):
    a, b = network.create_node("a", policy), network.create_node("b", policy)
    b.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    b.set_destination(network.end)
    network.drive_segment(a, network.long, -24, 1)
    assert network.exchange_frames([a, b], 1, 3) == []
    network.drive_segment(a, network.short, -317, 3)
    assert [frame.flood for frame in network.exchange_frames([a, b], 3, 5)] == [True, True]
    assert b.route == [network.start, network.long, network.long_end, network.end]


def test_slow_vehicle_reports_a_lower_bound_before_leaving_the_segment(network, policy):
    node, created = network.create_node("a", policy), {}
    for second in range(320):
        node.update_position(network.get_timestamp(second), RoadPosition(network.short, 1.25 * second, 1.25))
        for event in node.handle_timer(network.get_timestamp(second)).events:
            if isinstance(event, ReportCreated):
                created[second] = event.report
    assert 0 < len(created) <= 2
    assert min(created) < 20
    assert all(report.kind == Kind.STUCK and 40 < report.travel_s < 320 for report in created.values())


def test_new_neighbour_receives_old_congestion(network, policy):
    a, b = network.create_node("a", policy), network.create_node("b", policy)
    network.drive_segment(a, network.short, -319, 1)
    network.exchange_frames([a, b], 1, 400)
    new_neighbour = network.create_node("c", policy)
    network.exchange_frames([a, b, new_neighbour], 400, 415)
    assert new_neighbour.travel_times_s[network.short] > 100


def test_neighbour_with_a_stale_estimate_receives_the_clearance(network, policy):
    a, b = network.create_node("a", policy), network.create_node("b", policy)
    network.drive_segment(a, network.short, -319, 1)
    network.exchange_frames([a, b], 1, 200)
    a.update_position(network.get_timestamp(199), RoadPosition(network.start, 50, 10))
    network.drive_segment(a, network.short, 200, 240)
    network.exchange_frames([a], 240, 330)
    network.exchange_frames([a, b], 330, 600)
    assert b.travel_times_s[network.short] < 60


def count_air_bytes(frames):
    return sum(len(encode_frame(frame)) + SEAL_BYTES + LINK_BYTES for frame in frames)


def test_idle_node_sends_only_occasional_digests(network, policy):
    nodes = [network.create_node(name, policy) for name in "ab"]
    network.drive_segment(nodes[0], network.short, -39, 1)
    assert 1000 < count_air_bytes(network.exchange_frames(nodes, 1, 3600)) / 2 < 6000


def test_one_sender_cannot_fill_the_database_or_the_estimates(network, policy):
    roads = generate_city(blocks=12)
    node = Node(Router(roads), policy, NodeSettings(), b"receiver", 0)
    false_reports = [Report(index + 1, roads.ids.item(index), network.start_s, 3000) for index in range(400)]
    frames = [
        network.create_frame(false_reports[n::10], flood=True, pseudonym=7, counter=n) for n in range(10)
    ]
    node.receive_frames(network.get_timestamp(0), frames)
    assert len(node.reports) == len(node.evidence) <= 60
    assert node.counters["report_over_allowance"] + node.counters["report_uncorroborated"] >= 340


def test_database_keeps_the_newest_measurement_and_forecast_per_segment(network, policy):
    node = network.create_node("a", policy)
    old, new, forecast = (network.create_report(network.short, 90, time_s) for time_s in (-60, -30, 0))
    forecast = forecast._replace(kind=Kind.FORECAST)
    node.receive_frames(network.get_timestamp(0), [network.create_frame([old, new, forecast, old])])
    assert node.create_snapshot(network.get_timestamp(0)).reports == [new, forecast]


def test_estimates_and_learned_state_survive_a_restart(network, policy):
    node, restarted = network.create_node("a", policy), network.create_node("restarted", policy)
    for lap in range(20):
        network.drive_segment(node, network.start, 50 * lap, 50 * lap + 18)
        node.update_position(network.get_timestamp(50 * lap + 19), RoadPosition(network.end, 5, 10))
        node.handle_timer(network.get_timestamp(50 * lap + 19))
    node.handle_timer(network.get_timestamp(1200))
    network.drive_segment(node, network.short, 1200, 1520)
    restarted.restore_snapshot(node.create_snapshot(network.get_timestamp(1520)))
    for instance in (node, restarted):
        instance.handle_timer(network.get_timestamp(1530))
    assert restarted.travel_times_s[network.end] > 15
    # The restarted node assesses the jam against a typical time that already includes it.
    np.testing.assert_allclose(restarted.travel_times_s, node.travel_times_s, rtol=0.2)
