import pytest

from roadword.node.gossip.frames import Frame, decode_frame, encode_frame
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node, RouteChanged


class NetworkFixture:
    """One-way roads at 10 m/s: `start`, then `short` (40 s) or `long` and `long_end` (50 s), then `end`.

    All `time_s` arguments are relative to `start_s`.
    """

    start_s = 1_700_000_100  # the start of a 5-minute period

    def __init__(self):
        junctions = {1: (0, 0), 2: (100, 0), 3: (500, 0), 4: (600, 0), 5: (300, 150)}
        self.roads = sketch_map(junctions, one_way=[(1, 2, 3, 4), (2, 5, 3)])
        self.start, self.short, self.end, self.long, self.long_end = (
            find_segment_between(self.roads, *ends) for ends in [(1, 2), (2, 3), (3, 4), (2, 5), (5, 3)]
        )
        self._last_id = 0

    def get_timestamp(self, time_s):
        return Timestamp(round(time_s * 1000), round((self.start_s + time_s) * 1000))

    def create_node(self, name="a", policy=None, role=Role.VEHICLE, **settings):
        policy = policy or load_policy("age")
        return Node(Router(self.roads), policy, NodeSettings(**settings), name.encode(), 0, role)

    def create_report(self, segment, travel_s, time_s=0, **fields):
        self._last_id += 1
        segment_id = self.roads.ids.item(segment)
        return Report(self._last_id, segment_id, self.start_s + time_s, round(travel_s * 10), **fields)

    def create_frame(self, reports, time_s=0, flood=False, **fields):
        self._last_id += 1
        return Frame(self.start_s + time_s, self._last_id, 0, flood, 0, 0, list(reports))._replace(**fields)

    def drive_segment(self, node, segment, from_s, to_s):
        length_m = self.roads.length_m.item(segment)
        node.update_position(self.get_timestamp(from_s), RoadPosition(segment, 0, 10))
        node.update_position(self.get_timestamp(to_s), RoadPosition(segment, length_m, 10))

    def get_route_change(self, node, time_s):
        """Run the timer of `node`, and return the route of its RouteChanged event, or None."""
        events = node.handle_timer(self.get_timestamp(time_s)).events
        return next((event.route for event in events if isinstance(event, RouteChanged)), None)

    def exchange_frames(self, nodes, from_s, to_s):
        """Run `nodes` in mutual range, in steps of 1 s, and return all sent frames."""
        sent, in_flight = [], []
        for now in map(self.get_timestamp, range(from_s, to_s)):
            for node in nodes:
                node.receive_frames(now, in_flight)
            frames = [frame for node in nodes for frame in node.handle_timer(now).frames]
            in_flight = [decode_frame(encode_frame(frame)) for frame in frames]
            sent += in_flight
        return sent


@pytest.fixture
def network():
    return NetworkFixture()
