"""A daemon on a small ring road, for the tests of a running vehicle."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from functools import reduce
from http.client import HTTPConnection
from operator import xor
from pathlib import Path

from roadword.harness.bench.daemon.daemon_fixture import DaemonFixture
from roadword.harness.bench.daemon.load_generator import encode_tpv, interpolate_fixes
from roadword.harness.bench.polling import wait_until
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Report, unpack_reports
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat

# A ring east along 1..9 that returns through 20 and 21. From 6 to 7 there is a detour through 10.
JUNCTIONS = {n: (200 * n, 0) for n in range(1, 10)} | {10: (1300, 90), 20: (1800, -400), 21: (200, -400)}
RING = (*range(1, 10), 20, 21, 1)
ROADS = sketch_map(JUNCTIONS, one_way=[RING, (6, 10, 7)])
SAMPLES = Path(__file__).parents[1] / "node/daemon/samples"


class VehicleFixture(DaemonFixture):
    """A daemon on ROADS, with helpers that send it fixes, frames and HTTP requests."""

    roads = ROADS

    def find_segment(self, start, end):
        return find_segment_between(self.roads, start, end)

    def format_segment_id(self, start, end):
        return f"{self.roads.ids[self.find_segment(start, end)]:016x}"

    def get_point(self, junction, east_m=0):
        east, north = JUNCTIONS[junction]
        return dict(zip(("lon", "lat"), to_lon_lat((east + east_m, north)), strict=True))

    def create_fixes(self, *junctions, speed_mps=10):
        return list(
            interpolate_fixes(
                self.roads, map(self.find_segment, junctions, junctions[1:], strict=False), speed_mps
            )
        )

    def get_utc_s(self):
        return int(datetime.fromisoformat(self.get_status()["clock"]["time"]).timestamp())

    def drive(self, fixes):
        """Send `fixes` at once, and wait until the node's clock has followed their timestamps."""
        initial_count, start_s = self.get_counter("fixes", "position"), self.get_utc_s() + 1
        self.send_gps(b"".join(encode_tpv(start_s + second, fix) for second, fix in enumerate(fixes)))
        wait_until(lambda: self.get_counter("fixes", "position") >= initial_count + len(fixes))
        wait_until(lambda: self.get_utc_s() >= start_s + len(fixes) - 1)

    def create_frame(self, start, end, travel_s, **fields):
        """Return a neighbour's frame with one new report of `travel_s` between two junctions."""
        now_s, report_id = self.get_utc_s(), time.monotonic_ns()
        report = Report(report_id, int(self.format_segment_id(start, end), 16), now_s, round(10 * travel_s))
        return Frame(now_s, report_id % 2**32, 0, True, 0, 0, [report])._replace(**fields)

    def deliver_frame(self, frame):
        initial_count = self.get_counter("frames_heard")
        self.send_datagram(frame)
        wait_until(lambda: self.get_counter("frames_heard") > initial_count)

    def request(self, method, path, body=None, **headers):
        with closing(HTTPConnection(self.config["http"]["listen"], timeout=60)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request(
                method, path, content, {header.replace("_", "-"): value for header, value in headers.items()}
            )
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers["content-type"] else text

    def get(self, path):
        status, body = self.request("GET", path)
        assert status == 200, body
        return body

    def get_segment_ids(self, name):
        return [feature["properties"]["id"] for feature in self.get(f"/api/{name}")["features"]]


def read_stored_outbox(state_directory):
    with closing(sqlite3.connect(f"file:{state_directory}/outbox.sqlite?mode=ro", uri=True)) as connection:
        return unpack_reports(
            b"".join(row for (row,) in connection.execute("SELECT report FROM outbox ORDER BY number"))
        )


def encode_rmc(fix, now=None):
    """Return an RMC sentence for `fix`, which must be north and west, at the Unix time `now`."""
    now = now or time.time()
    clock, date = (time.strftime(layout, time.gmtime(now)) for layout in ("%H%M%S", "%d%m%y"))
    lat, lon = (
        f"{int(degrees):0{width}}{degrees % 1 * 60:08.5f}" for degrees, width in ((fix.lat, 2), (-fix.lon, 3))
    )
    clock += f".{int(now % 1 * 100):02}"
    body = f"GPRMC,{clock},A,{lat},N,{lon},W,{fix.speed_mps * 1.944:.1f},90,{date},,,A"
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n".encode()
