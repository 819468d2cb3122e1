"""Arbitrary authenticated frames on degenerate maps must not crash a node or unbound its estimates."""

import random

import numpy as np
import pytest

from roadword.node.gossip.frames import MAX_SEALED_BYTES, SEAL_BYTES, Frame, decode_frame, encode_frame
from roadword.node.gossip.reports import TYPICAL, Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import sketch_map
from roadword.node.settings import NodeSettings
from roadword.node.traffic.typical.blocks import get_blocks
from roadword.node.traffic.typical.summaries import encode_summary
from roadword.node.traffic.typical.table import RATIOS, SLOT_S, SLOTS_PER_DAY
from roadword.node.vehicle import Node

JUNCTIONS = {n: (300 * n, 200 * (n % 2)) for n in range(6)}
MAPS = {
    "one street": {"one_way": [(0, 1)]},
    "one highway": {"roads": [Road([0, 1], RoadType.MOTORWAY, backward_kph=0)]},
    "two components": {"one_way": [(0, 1, 2, 0)], "roads": [Road([3, 4, 5], RoadType.MOTORWAY)]},
}


def generate_frame(rng, roads, utc_s):
    def draw_integer():
        return rng.choice([0, 1, 2**32, 2**64 - 1, rng.getrandbits(64)])

    reports = [
        Report(
            draw_integer(),
            rng.choice([*roads.ids.tolist(), 0]),
            utc_s + rng.choice([10, 0, 0, -70, -2000, -86_400]),
            rng.choice([0, 50, 400, 3000, 65_535]),
            rng.choice([0, 0, 1, 2, TYPICAL, 255]),
            rng.choice([0, 10, 255]),
        )
        for _ in range(rng.randrange(5))
    ]
    digest = rng.choice([b"", b"\x01", b"\x01" + rng.randbytes(rng.randrange(900)), b"\xff\0\0"])
    sender_features = rng.choice([b"\xff", rng.randbytes(5), b"\xff" * 5]) * len(reports)
    header = (
        utc_s + rng.randint(-10, 10),
        draw_integer(),
        draw_integer(),
        rng.random() < 0.5,
        draw_integer(),
        draw_integer(),
    )
    return decode_frame(encode_frame(Frame(*header, reports, digest, draw_integer(), sender_features)))


def generate_summary(rng, roads, utc_s):
    """Return a report of kind TYPICAL with arbitrary cells, usually for a valid block and a current slot."""
    cells = [rng.choice([0, 1, 63, 0xFFC0, 0xFFFF, rng.getrandbits(16)]) for _ in range(7)]
    slot = (utc_s // SLOT_S + rng.randint(-1, 1)) % SLOTS_PER_DAY + rng.choice([0, SLOTS_PER_DAY])
    report = encode_summary(
        rng.choice([*get_blocks(roads).ids.tolist() * 9, 0, 2**32 - 1]),
        rng.choice([slot] * 5 + [96, 255]),
        cells,
        utc_s + rng.choice([10, 0, 0, 0, -2000, -86_400]),
    )
    return report._replace(id=rng.choice([report.id] * 5 + [0, 2**64 - 1]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("map_name", MAPS)
def test_arbitrary_summaries_keep_estimates_bounded(map_name):
    roads, policy, rng = (
        sketch_map(JUNCTIONS, **MAPS[map_name]),
        load_policy("roadword"),
        random.Random(map_name),
    )
    settings, utc_s, node, history = NodeSettings(learn_online=True), 1_800_000_000, None, []
    for step in range(400):
        utc_s += rng.choice([20] * 40 + [-30, -2000, -90_000, 2000, 90_000])
        now = Timestamp(20_000 * step, 1000 * utc_s)
        if step % 150 == 0:
            previous, node = node, Node(Router(roads), policy, settings, bytes(step), now.mono_ms)
            if previous:
                node.restore_snapshot(previous.create_snapshot(now))
            node.set_destination(0)
        node.update_position(now, RoadPosition(rng.randrange(len(roads)), 0.0, 20))
        reports = [generate_summary(rng, roads, utc_s) for _ in range(4)]
        frame = generate_frame(rng, roads, utc_s)._replace(reports=reports, sender_features=rng.randbytes(20))
        rng.choice([node.receive_frames, node.receive_backhaul_frames])(
            now, [decode_frame(encode_frame(frame))]
        )
        for sent in node.handle_timer(now).frames:
            assert len(encode_frame(sent)) + SEAL_BYTES <= MAX_SEALED_BYTES
            assert not (sent.flood and set(sent.reports) & set(reports))  # summaries are not forwarded
        assert np.isfinite(node.get_route_estimate() or 0).all()
        history.append(node.travel_times_s / roads.free_flow_s)
    assert np.min(history) > RATIOS[0] / 2 and 5 < np.max(history) < 2 * RATIOS[-1]
    assert all(report.kind != TYPICAL for report in node.evidence.values())


@pytest.mark.parametrize("name", ["roadword", "paper"])
@pytest.mark.parametrize("map_name", MAPS)
def test_random_frames_clock_steps_and_restarts_keep_estimates_bounded(map_name, name):
    roads, policy, rng = sketch_map(JUNCTIONS, **MAPS[map_name]), load_policy(name), random.Random(map_name)
    settings, utc_s, node = NodeSettings(database_reports=3, learn_online=True), 1_800_000_000, None
    max_times_s = 17 * roads.free_flow_s + 400 if name == "roadword" else 6554
    for second in range(400):
        utc_s += rng.choice([1] * 40 + [-30, -300, -90_000, 300, 90_000])
        now = Timestamp(1000 * second, 1000 * utc_s)
        if second % 150 == 0:
            previous, node = node, Node(Router(roads), policy, settings, bytes(second), now.mono_ms)
            if previous:
                node.restore_snapshot(previous.create_snapshot(now))
            node.set_destination(rng.randrange(len(roads)))
        if rng.random() < 0.1:
            node.update_position(now, RoadPosition(rng.randrange(len(roads)), 0.0, rng.choice([0, 2, 20])))
        rng.choice([node.receive_frames, node.receive_backhaul_frames])(
            now, [generate_frame(rng, roads, utc_s)]
        )
        for frame in node.handle_timer(now).frames:
            assert len(encode_frame(frame)) + SEAL_BYTES <= MAX_SEALED_BYTES
        times_s = node.travel_times_s
        assert np.all((times_s > 0) & (times_s <= max_times_s))
        assert all(report.time_s <= utc_s + 20 for report in node.reports)
    assert node.evidence or node.reports
