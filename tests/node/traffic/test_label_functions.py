import msgspec
import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.example_labeler import ExamplesLabelled
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition
from roadword.node.snapshot import ModelState
from roadword.node.traffic.features import FEATURES


def receive_example(network, segment, travel_s, goal, base=None):
    """Return the features and labels that a vehicle with destination `end` derives from a flood."""
    policy = load_policy("roadword", base)
    sender, receiver = (network.create_node(name, policy, goal=goal) for name in "ab")
    receiver.update_position(network.get_timestamp(0), RoadPosition(network.start, 0, 10))
    receiver.set_destination(network.end)
    receiver.handle_timer(network.get_timestamp(0))
    network.drive_segment(sender, segment, 1 - travel_s, 1)
    receiver.receive_frames(network.get_timestamp(2), sender.handle_timer(network.get_timestamp(1)).frames)
    events = receiver.handle_timer(network.get_timestamp(2)).events
    [examples] = [event.batch for event in events if isinstance(event, ExamplesLabelled)]
    return dict(zip(FEATURES, examples.matrix[0].tolist(), strict=True)), examples.labels.tolist()


def test_example_has_sender_features_and_receiver_label(network):
    features, labels = receive_example(network, network.short, 320, "correction")
    assert labels == [1]
    assert [features[name] for name in ("delay_s", "age_s", "distance_s", "airings")] == [280, 0, 0, 0]
    assert features["news_s"] == pytest.approx(280, rel=0.06)


def test_path_change_label_is_1_only_if_the_route_changes(network):
    assert receive_example(network, network.short, 320, "path-change")[1] == [1]
    assert receive_example(network, network.long, 320, "path-change")[1] == [0]


def test_user_label_function_may_be_graded_and_is_validated(network, tmp_path):
    (tmp_path / "goals.py").write_text("def half(receipt): return 0.5\ndef two(receipt): return 2\n")
    assert receive_example(network, network.short, 320, "goals.py:half", tmp_path)[1] == [0.5]
    for goal, message in (
        ("goals.py:two", "between 0 and 1"),
        ("goals.py:no", "cannot be loaded"),
        ("no", "unknown"),
    ):
        with pytest.raises(RoadwordError, match=message):
            receive_example(network, network.short, 320, goal, tmp_path)


def test_online_ranker_state_is_small_and_survives_a_restart(network):
    def get_ranker_state(node):
        return msgspec.msgpack.decode(
            node.create_snapshot(network.get_timestamp(2)).learned, type=ModelState
        ).ranker

    policy = load_policy("roadword")
    sender, learner, restarted = (network.create_node(name, policy, learn_online=True) for name in "abc")
    network.drive_segment(sender, network.short, -319, 1)
    learner.receive_frames(network.get_timestamp(2), sender.handle_timer(network.get_timestamp(1)).frames)
    assert get_ranker_state(learner) != get_ranker_state(restarted)
    restarted.restore_snapshot(snapshot := learner.create_snapshot(network.get_timestamp(2)))
    assert get_ranker_state(restarted) == get_ranker_state(learner)
    assert len(snapshot.learned) < 2000
