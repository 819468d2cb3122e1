import pytest

from roadword.node.gossip.reports import Kind, Report
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node


@pytest.fixture
def node(network):
    return network.create_node(policy=load_policy("newest"))


def receive_report(network, node, report, time_s=0):
    """Deliver `report` in a flood, and return the reports that `node` floods in response."""
    node.receive_frames(network.get_timestamp(time_s), [network.create_frame([report], time_s, flood=True)])
    frames = node.handle_timer(network.get_timestamp(time_s)).frames
    return [report for frame in frames if frame.flood for report in frame.reports]


@pytest.mark.parametrize(("travel_s", "expected_s"), [(30, 40), (57.9, 40), (58.1, 58.1), (6000, 6000)])
def test_measurement_applies_immediately_above_1_4_times_free_flow_plus_2_s(
    network, node, travel_s, expected_s
):
    receive_report(network, node, network.create_report(network.short, travel_s))
    expected = network.roads.free_flow_s.copy()
    expected[network.short] = expected_s
    assert node.travel_times_s == pytest.approx(expected)


def test_only_the_newest_measurement_applies(network, node):
    for travel_s, time_s, kind, expected_s in [
        (300, -30, Kind.MEASURED, 300),
        (100, -20, Kind.MEASURED, 100),
        (500, -25, Kind.MEASURED, 100),
        (500, -10, Kind.FORECAST, 100),
        (45, 0, Kind.MEASURED, 40),
    ]:
        receive_report(network, node, network.create_report(network.short, travel_s, time_s, kind=kind))
        assert node.travel_times_s[network.short] == expected_s


def test_measurement_expires_10_minutes_after_it_was_made(network, node):
    report = network.create_report(network.short, 300, -100)
    receive_report(network, node, report)
    assert node.handle_timer(network.get_timestamp(499)).next_timer_ms == 500_000
    assert node.travel_times_s[network.short] == 300
    assert not any(frame.reports for frame in network.exchange_frames([node], 500, 600))
    assert receive_report(network, node, report._replace(id=99), 600) == []
    assert (node.travel_times_s[network.short], node.evidence) == (40, {})


def test_corrections_of_10_s_or_more_are_flooded(network, node):
    for time_s, (travel_s, is_flooded) in enumerate(
        [(55, False), (100, True), (109, False), (119, True), (40, True)], 1
    ):
        report = network.create_report(network.short, travel_s, time_s)
        assert receive_report(network, node, report, time_s) == [report] * is_flooded
        assert receive_report(network, node, report, time_s) == []


def test_each_period_broadcasts_the_10_newest_reports_of_congestion(network):
    roads = generate_city(blocks=12)
    node = Node(Router(roads), load_policy("newest"), NodeSettings(), b"node", 0)
    reports = [  # newest first, and congested on odd segments
        Report(
            segment,
            roads.ids.item(segment),
            network.start_s - segment,
            round(free_flow_s * (10, 80)[segment % 2]),
        )
        for segment, free_flow_s in enumerate(roads.free_flow_s[:40].tolist())
    ]
    node.receive_frames(network.get_timestamp(0), [network.create_frame(reports[::-1])])
    frames = network.exchange_frames([node], 0, 121)
    assert 4 <= len(frames) <= 8
    assert all(frame.reports == reports[1:20:2] for frame in frames)
