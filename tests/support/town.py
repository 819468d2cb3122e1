"""A small named town, and a vehicle that drives in it without a process or a real clock.

       11 ---- Park Lane ---- 12
       |                      |
   Mill Road            Rua São João
       |                      |
1 ---- 2 ---- High Street --- 3 ---------- 4
                                |
                                21 (a depot's service road)
"""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgspec
from support.osm import build_osm_map, format_node, format_way

from roadword.node.daemon.config import Config, load_config
from roadword.node.daemon.destination import Stop
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.daemon.node_factory import load_node_factory
from roadword.node.daemon.trip import Trip
from roadword.node.daemon.web import guidance
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.position import GpsFix
from roadword.node.roads.sketch import find_segment_between
from roadword.node.security.encryption import Keyring, generate_key
from roadword.node.vehicle import Node

NODES = {1: (0, 0), 2: (500, 0), 3: (1000, 0), 4: (2000, 0), 11: (500, 200), 12: (1000, 200)}
NODES |= {20: (1100, 0), 21: (1100, -150), 13: (300, 200), 14: (1200, 200)}
START_MS = 1_800_000_000_000


def build_town(*elements, **high_street_tags):
    """Return the town with the extra OSM `elements`. `high_street_tags` apply from 2 to 3."""
    return build_osm_map(
        *(format_node(node, *position) for node, position in NODES.items()),
        format_way(1, (1, 2), name="High Street"),
        format_way(2, (2, 3), name="High Street", **high_street_tags),
        format_way(3, (3, 20, 4), name="High Street"),
        format_way(4, (2, 11), name="Mill Road"),
        format_way(5, (13, 11, 12, 14), name="Park Lane"),
        format_way(6, (12, 3), name="Rua São João"),
        format_way(7, (20, 21), highway="service"),
        *elements,
    )


TOWN = build_town()


def get_lat_lon(east_m, north_m):
    return 50 + north_m / 111_195, 8 + east_m / 71_475


def get_east_north(coordinates):
    return (coordinates[0] - 8) * 71_475, (coordinates[1] - 50) * 111_195


@cache
def load_factory(roads, settings):
    with TemporaryDirectory() as directory:
        save_map(roads, Path(directory, "town.map"))
        file = Path(directory, "roadword.toml")
        file.write_text(f'map = "town.map"\npolicy = "age"\nradio.interface = "lo"\n{settings}')
        return load_node_factory(*load_config(file, Config))


class TripFixture:
    """A NodeDriver and its Trip. It is also their clock, which advances by a second at each fix."""

    def __init__(self, directory, roads=TOWN, settings=""):
        self.directory, self.mono_ms, self.fix = directory, 0, None
        self.factory = load_factory(roads, settings)
        self.start()

    def now(self):
        return Timestamp(self.mono_ms, START_MS + self.mono_ms)

    def set_timer(self, mono_ms, callback):
        pass

    def start(self):
        self.node = self.factory.create_node(Node, bytes(32), self.mono_ms)
        link = SimpleNamespace(send=lambda datagram: None)
        self.driver = NodeDriver(
            self.node, Keyring([generate_key()]), self.directory / "node.sqlite", link, self
        )
        self.trip = Trip(self.driver, self.factory, self.directory / "trip.json", self, lambda: self.fix)

    def restart(self):
        self.driver.close()
        self.start()

    def send_fix(self, fix):
        self.mono_ms, self.fix = self.mono_ms + 1000, fix
        self.driver.update_gps_fix(self.now(), fix)
        for _ in range(2):  # an arrival schedules the timer again
            self.driver.handle_timer()

    def drive(self, *waypoints, speed_mps=10):
        """Send a fix each second along `waypoints`, in metres east and north, and one at the last."""
        for start, end in pairwise(complex(*waypoint) for waypoint in waypoints):
            for distance_m in range(0, round(abs(end - start)), speed_mps):
                point = start + (end - start) * distance_m / abs(end - start)
                self.send_fix(GpsFix(*get_lat_lon(point.real, point.imag), speed_mps))
        self.send_fix(GpsFix(*get_lat_lon(*waypoints[-1]), speed_mps * (len(waypoints) > 1)))

    def set_stops(self, *points):
        self.trip.set_stops([Stop(*get_lat_lon(*point)) for point in points])
        self.driver.handle_timer()

    def report_time(self, start, end, travel_s):
        """Deliver a report of `travel_s` between two junctions, and wait for the period's end."""
        segment_id = self.node.roads.ids.item(find_segment_between(self.node.roads, start, end))
        utc_s = self.now().utc_ms // 1000
        report = Report(self.mono_ms, segment_id, utc_s, 10 * travel_s)
        self.node.receive_frames(self.now(), [Frame(utc_s, self.mono_ms, 0, True, 0, 0, [report])])
        self.advance_clock(300)

    def advance_clock(self, duration_s):
        self.mono_ms += 1000 * duration_s
        self.driver.handle_timer()

    def get_route(self):
        return self._build_response(guidance.build_route)

    def get_stops(self):
        return [feature["properties"] for feature in self._build_response(guidance.build_stops)["features"]]

    def _build_response(self, build):
        state = "on_map" if self.node.position else "off_map"
        return json.loads(msgspec.json.encode(build(self.trip, self.node, self.now(), state)))
