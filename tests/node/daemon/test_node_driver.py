import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from support.vehicle_fixture import ROADS

from roadword.harness.bench.polling import wait_until
from roadword.node.daemon import node_driver
from roadword.node.daemon.clock import DeviceClock
from roadword.node.gossip.frames import SEAL_BYTES, Frame, encode_frame
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node

KEY = generate_key()
CLOCK = DeviceClock(lambda: True)
START, DIRECT, END, *DETOUR = (
    find_segment_between(ROADS, *junctions) for junctions in [(5, 6), (6, 7), (7, 8), (6, 10), (10, 7)]
)


class FakeLink:
    def __init__(self, receivers):
        self.receivers = receivers

    def send(self, datagram):
        for receiver in self.receivers:
            receiver.receive_datagrams(datagram)


@pytest.fixture
def create_driver(tmp_path):
    def create(name, receivers=(), keys=(KEY,)):
        node = Node(Router(ROADS), load_policy("age"), NodeSettings(), name.encode(), 0)
        link, clock = FakeLink(receivers), DeviceClock(lambda: True)
        return node_driver.NodeDriver(node, Keyring(keys), tmp_path / name, link, clock)

    return create


def traverse_direct_segment(driver, travel_s):
    now = CLOCK.now()
    entry = Timestamp(now.mono_ms - travel_s * 1000, now.utc_ms - travel_s * 1000)
    driver.update_position(entry, RoadPosition(DIRECT, 0, 1))
    driver.update_position(now, RoadPosition(END, 0, 1))


async def test_report_crosses_two_hops_and_survives_restart(create_driver):
    receiver = create_driver("receiver")
    relay = create_driver("relay", [receiver])
    sender = create_driver("sender", [relay])
    traverse_direct_segment(sender, 320)
    await asyncio.to_thread(wait_until, lambda: receiver.node.reports)
    for driver in sender, relay, receiver:
        driver.close()

    with closing(create_driver("receiver")) as restarted:
        restarted.update_position(CLOCK.now(), RoadPosition(START, 0, 10))
        restarted.set_destination(END)
        await asyncio.to_thread(wait_until, lambda: restarted.node.route)
    assert restarted.node.reports == sender.node.reports
    assert restarted.node.route == [START, *DETOUR, END]


async def test_invalid_frames_are_counted_and_dropped(create_driver):
    now_s = int(time.time())
    frame = Frame(now_s, 1, 0, False, 0, 0, [Report(1, ROADS.ids.item(DIRECT), now_s, 500)])
    valid, mqtt_payload = Keyring([KEY]).seal(frame), Keyring([KEY]).seal(frame, b"roadword/reports")
    foreign = Keyring([generate_key()]).seal(frame)
    assert len(valid) == len(encode_frame(frame)) + SEAL_BYTES
    with closing(create_driver("node", keys=(generate_key(), KEY))) as driver:
        driver.receive_datagrams(
            valid[:10], valid[:-1], valid[::-1], foreign, valid * 20, mqtt_payload, valid
        )
    counters = driver.node.counters
    assert (counters["frame_wrong_size"], counters["frame_bad_seal"], counters["frames_heard"]) == (2, 4, 1)
    assert [driver.keyring.open_counts[key] for key in driver.keyring.keys] == [0, 1]


async def test_failed_save_is_retried_without_new_input(create_driver, tmp_path, monkeypatch):
    monkeypatch.setattr(node_driver, "SAVE_DELAY_MS", 20)
    with closing(create_driver("node")) as driver, closing(sqlite3.connect(tmp_path / "node")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        traverse_direct_segment(driver, 50)
        await asyncio.to_thread(wait_until, lambda: driver.store.error)
        connection.rollback()
        await asyncio.to_thread(wait_until, lambda: not driver.store.error)
        assert connection.execute("SELECT travel_ds FROM reports").fetchall() == [(500,)]
