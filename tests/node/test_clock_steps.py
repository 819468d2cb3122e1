import pytest

from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy

YEAR_S = 365 * 24 * 3600


def create_node_with_fast_clock(network, policy):
    """Receive congestion on `long` at the true time, then on `short` with a clock 600 s ahead."""
    node = network.create_node("a", policy)
    node.receive_frames(
        network.get_timestamp(0), [network.create_frame([network.create_report(network.long, 200)])]
    )
    node.handle_timer(network.get_timestamp(0))
    ahead = Timestamp(1000, network.get_timestamp(600).utc_ms)
    node.receive_frames(ahead, [network.create_frame([network.create_report(network.short, 300, 600)], 600)])
    node.handle_timer(ahead)
    return node


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("name", ["roadword", "paper"])
def test_future_reports_are_discarded_after_the_clock_is_set_back(network, name, restart):
    policy = load_policy(name)
    node = create_node_with_fast_clock(network, policy)
    if restart:
        snapshot, node = (
            node.create_snapshot(network.get_timestamp(600)),
            network.create_node("restarted", policy),
        )
        node.restore_snapshot(snapshot)
    node.handle_timer(network.get_timestamp(2))
    node.receive_frames(
        network.get_timestamp(3), [network.create_frame([network.create_report(network.short, 40, 3)], 3)]
    )
    sent = [
        frame for second in range(3, 302) for frame in node.handle_timer(network.get_timestamp(second)).frames
    ]
    assert node.travel_times_s[network.short] == 40
    assert node.travel_times_s[network.long] > 75
    assert {
        report.time_s - network.start_s for report in node.create_snapshot(network.get_timestamp(302)).reports
    } == {0, 3}
    assert sent
    assert all(report.time_s <= frame.sent_s for frame in sent for report in frame.reports)


def test_roadside_unit_beacons_across_clock_steps(network):
    node = network.create_node("unit", load_policy("roadword"), Role.ROADSIDE)
    for interval, error_s in enumerate((0, YEAR_S, -YEAR_S, 0)):
        seconds = range(120 * interval, 120 * (interval + 1))
        outputs = [
            node.handle_timer(Timestamp(1000 * second, network.get_timestamp(second + error_s).utc_ms))
            for second in seconds
        ]
        assert sum(len(output.frames) for output in outputs) > 10
