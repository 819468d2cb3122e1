"""Interoperation with Roadword 0.3.0.

The sample holds every frame that two 0.3.0 nodes (commit da13267) sent under the inputs of `replay_node`. A
current node replaces either one: it must learn from the other's frames, and send frames that 0.3.0 can read.
"""

import struct
from pathlib import Path

import msgspec
import pytest

from roadword.node.gossip.frames import decode_frame, encode_frame
from roadword.node.gossip.reports import MEASURED, TYPICAL
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router
from roadword.node.security.encryption import Keyring
from roadword.node.settings import NodeSettings
from roadword.node.snapshot import ModelState
from roadword.node.vehicle import Node

SAMPLE = Path(__file__).with_name("samples") / "frames-0.3.0.txt"
KEYRING = Keyring([bytes(range(32))])
CASES = {
    "roadword": ("roadword:age", None),
    "learning": ("roadword:age", "correction"),
    "paper": ("age", None),
}
CONTACT_S = 70  # the nodes are out of range before this time, so `b` misses the flood of `a`


def read_datagrams(case, sender):
    rows = [line.split() for line in SAMPLE.read_text().splitlines()]
    return [(int(row[1]), bytes.fromhex(row[3])) for row in rows if (row[0], row[2]) == (case, sender)]


def collect_content(frames):
    """Return the measurements of `frames`, and the digests' tags and active bits as 0.3.0 reads them."""
    digests = [frame.digest for frame in frames if frame.digest[:1] == b"\x01"]
    items = {
        item >> 3 for data in digests for item in struct.unpack_from(f"<{(len(data) - 1) // 2}H", data, 1)
    }
    return {report for frame in frames for report in frame.reports if report.kind == MEASURED}, items


def replay_node(network, case, name):
    """Run the node `name` against the other's stored frames. Return it, and its (second, frame) pairs."""
    policy_name, goal = CASES[case]
    node, sent = network.create_node(name, load_policy(policy_name), goal=goal), []
    other, segment, exit_s = ("b", network.short, 1) if name == "a" else ("a", network.long, 120)
    datagrams = read_datagrams(case, other)
    for second in range(1, 150):
        now = network.get_timestamp(second)
        if second == exit_s:
            network.drive_segment(node, segment, exit_s - 320, exit_s)
        if second >= CONTACT_S:
            node.receive_frames(
                now, [KEYRING.open(data) for sent_s, data in datagrams if sent_s == second - 1]
            )
        sent += [(second, frame) for frame in node.handle_timer(now).frames]
    return node, sent


@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize("case", CASES)
def test_node_applies_measurements_from_0_3_0(network, case, name):
    node, _ = replay_node(network, case, name)
    node.handle_timer(network.get_timestamp(300))
    assert min(node.travel_times_s[[network.short, network.long]]) > 200
    assert not node.counters["frame_other_map"]


@pytest.mark.parametrize("name", "ab")
def test_paper_policy_sends_the_same_bytes_as_0_3_0(network, name):
    _, sent = replay_node(network, "paper", name)
    expected = [(second, KEYRING.open_bytes(data, b"")) for second, data in read_datagrams("paper", name)]
    assert [(second, encode_frame(frame)) for second, frame in sent] == expected
    assert any(frame.reports for _, frame in sent)


@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize("case", ["roadword", "learning"])
def test_node_sends_the_same_measurements_and_digest_items_as_0_3_0(network, case, name):
    frames = [decode_frame(encode_frame(frame)) for _, frame in replay_node(network, case, name)[1]]
    expected_frames = [KEYRING.open(data) for _, data in read_datagrams(case, name)]
    measurements, items = collect_content(frames)
    expected_measurements, expected_items = collect_content(expected_frames)
    assert measurements and measurements == expected_measurements
    assert items and items == expected_items
    assert all(len(frame.digest) % 2 == 0 for frame in frames)  # each digest has a level byte
    assert all(len(frame.sender_features) in (0, 5 * len(frame.reports)) for frame in frames)


def test_summary_is_not_a_report_on_a_segment_for_0_3_0(network):
    """0.3.0 drops such a report, and processes the rest of the frame."""
    roads = generate_city(blocks=12)
    nodes = [Node(Router(roads), load_policy("roadword"), NodeSettings(), seed, 0) for seed in (b"a", b"b")]
    for segment, free_flow_s in enumerate(roads.free_flow_s.tolist()):
        nodes[0].create_report(network.get_timestamp(0), segment, MEASURED, round(11 * free_flow_s))
    frames = network.exchange_frames(nodes, 0, 180)
    summaries = [report for frame in frames for report in frame.reports if report.kind == TYPICAL]
    assert summaries and not any(report.segment_id in roads.index_of for report in summaries)


def test_estimator_state_of_0_3_0_is_read_but_its_key_is_not_written(network):
    learned = (
        network.create_node("a", load_policy("roadword")).create_snapshot(network.get_timestamp(0)).learned
    )
    assert msgspec.msgpack.decode(learned, type=ModelState).estimator
    assert "estimator" not in msgspec.msgpack.decode(learned)
    previous = msgspec.msgpack.encode({"estimator": [8.0, 0.5]})
    assert msgspec.msgpack.decode(previous, type=ModelState).estimator == [8.0, 0.5]


def test_node_answers_a_0_3_0_digest_with_the_report_that_it_lacks(network):
    node = network.create_node("a", load_policy("roadword"))
    network.drive_segment(node, network.short, -919, -599)
    network.exchange_frames([node], -599, 0)
    second, datagram = read_datagrams("roadword", "b")[0]
    node.receive_frames(network.get_timestamp(second), [KEYRING.open(datagram)])
    frames = network.exchange_frames([node], second, second + 5)
    assert [report.travel_s for frame in frames for report in frame.reports] == [320]
