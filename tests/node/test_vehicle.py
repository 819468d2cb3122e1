import pytest

from roadword.node.gossip.ranking.rankers import AgeRanker
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.policy import Policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node


def get_stored_reports(network, node, time_s=0):
    return node.create_snapshot(network.get_timestamp(time_s)).reports


def test_completed_segment_creates_a_report(network):
    node = network.create_node()
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 30, 10))
    node.update_position(network.get_timestamp(7), RoadPosition(network.short, 0, 10))
    node.update_position(network.get_timestamp(20), RoadPosition(network.short, 130, 10))
    node.update_position(network.get_timestamp(49.3), RoadPosition(network.end, 0, 10))
    [report] = get_stored_reports(network, node)
    assert report[1:4] == (network.roads.ids[network.short], network.start_s + 49, 423)


def test_position_jump_creates_no_report(network):
    node = network.create_node()
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    node.update_position(network.get_timestamp(60), RoadPosition(network.end, 0, 10))
    assert get_stored_reports(network, node) == []


def test_nothing_is_created_received_or_sent_without_utc(network):
    node = network.create_node()
    node.update_position(Timestamp(0, None), RoadPosition(network.short, 0, 10))
    node.update_position(Timestamp(40_000, None), RoadPosition(network.end, 0, 10))
    node.receive_frames(
        Timestamp(40_000, None), [network.create_frame([network.create_report(network.short, 50)])]
    )
    assert node.handle_timer(Timestamp(60_000, None)).frames == []
    assert get_stored_reports(network, node) == []


def test_paper_policy_reroutes_at_the_end_of_the_period(network):
    node = network.create_node()
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    node.set_destination(network.end)
    assert network.get_route_change(node, 0) == [network.start, network.short, network.end]
    node.receive_frames(
        network.get_timestamp(1), [network.create_frame([network.create_report(network.short, 320)])]
    )
    assert network.get_route_change(node, 299) is None
    assert network.get_route_change(node, 300) == [network.start, network.long, network.long_end, network.end]


def test_leaving_the_route_triggers_replanning(network):
    node = network.create_node()
    node.set_destination(network.end)
    assert network.get_route_change(node, 0) is None
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    assert network.get_route_change(node, 0) == [network.start, network.short, network.end]
    node.update_position(network.get_timestamp(10), RoadPosition(network.long, 0, 10))
    assert network.get_route_change(node, 10) == [network.long, network.long_end, network.end]


def test_implausible_speed_is_rejected(network):
    node, valid = network.create_node(), network.create_report(network.long, 30)
    node.receive_frames(
        network.get_timestamp(1),
        [network.create_frame([network.create_report(network.short, 1), valid], flood=True)],
    )
    assert get_stored_reports(network, node) == [valid]
    assert node.counters["report_absurd"] == 1
    assert [frame.reports for frame in node.handle_timer(network.get_timestamp(1)).frames] == [[valid]]


def test_snapshot_restores_reports_estimates_and_destination(network):
    node, restarted = network.create_node(), network.create_node("restarted")
    node.set_destination(network.end)
    node.receive_frames(
        network.get_timestamp(0), [network.create_frame([network.create_report(network.short, 320)])]
    )
    restarted.restore_snapshot(node.create_snapshot(network.get_timestamp(0)))
    assert restarted.create_snapshot(network.get_timestamp(0)) == node.create_snapshot(
        network.get_timestamp(0)
    )
    restarted.update_position(network.get_timestamp(5), RoadPosition(network.start, 0, 10))
    assert network.long in network.get_route_change(restarted, 5)


def test_frames_do_not_postpone_the_progress_check(network):
    node = network.create_node()
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    deadline_ms = node.handle_timer(network.get_timestamp(0.5)).next_timer_ms
    assert deadline_ms == 100 * network.roads.length_m[network.start] + 2000
    node.receive_frames(network.get_timestamp(5), [network.create_frame([], 5)])
    assert node.handle_timer(network.get_timestamp(5)).next_timer_ms == deadline_ms


@pytest.mark.parametrize("speed_mps", [0, 10])
def test_timer_is_in_the_future_after_a_suspend(network, speed_mps):
    node = network.create_node(policy=Policy(AgeRanker()))
    node.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    node.update_position(network.get_timestamp(1), RoadPosition(network.start, 5, speed_mps))
    node.handle_timer(network.get_timestamp(1))
    assert node.handle_timer(network.get_timestamp(3600)).next_timer_ms > 3_600_000


@pytest.mark.parametrize("policy_name", ["roadword", "paper", "newest"])
def test_unknown_kinds_take_at_most_their_quota_from_travel_times(network, policy_name):
    roads = generate_city(blocks=12)
    node = Node(Router(roads), load_policy(policy_name), NodeSettings(), b"node", 0)
    measurements = [
        Report(10**6 + segment, roads.ids.item(segment), network.start_s, round(10 * free_flow_s) + 1)
        for segment, free_flow_s in enumerate(roads.free_flow_s[:200].tolist())
    ]
    node.receive_frames(
        network.get_timestamp(0), [network.create_frame(measurements[n::4]) for n in range(4)]
    )
    for time_s in range(1, 300, 3):
        unknown = [network.create_report(network.short, 900, time_s, kind=kind) for kind in range(90, 100)]
        node.receive_frames(network.get_timestamp(time_s), [network.create_frame(unknown, time_s, True)])
        node.handle_timer(network.get_timestamp(time_s))
        assert sum(report.kind >= 90 for report in node.reports) <= 20
    assert len(set(get_stored_reports(network, node, 300)) & set(measurements)) >= 180
    assert node.travel_times_s == pytest.approx(roads.free_flow_s, abs=0.2)


@pytest.mark.parametrize("policy_name", ["roadword", "paper"])
def test_unknown_kind_survives_a_snapshot_and_is_relayed(network, policy_name):
    node, restarted = (network.create_node(name, load_policy(policy_name)) for name in "ab")
    report = network.create_report(network.short, 900, kind=99)._replace(segment_id=5)
    node.receive_frames(network.get_timestamp(0), [network.create_frame([report])])
    restarted.restore_snapshot(node.create_snapshot(network.get_timestamp(0)))
    assert (list(restarted.reports), restarted.evidence) == ([report], {})
    assert any(report in frame.reports for frame in network.exchange_frames([restarted], 0, 60))
