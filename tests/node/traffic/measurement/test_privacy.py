from collections import Counter

import numpy as np
import pytest

from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import TYPICAL, Kind
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.replay.traces import read_traces
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.position import GpsFix
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.roads.sources import open_map
from roadword.node.settings import NodeSettings
from roadword.node.traffic.reporter import ReportRetracted
from roadword.node.traffic.typical.blocks import get_blocks
from roadword.node.traffic.typical.summaries import decode_summary
from roadword.node.traffic.typical.table import TypicalTable
from roadword.node.vehicle import Node

START_MS = 1_700_000_000_000
# One street with a junction every 200 m and a speed limit of 10 m/s.
ROADS = sketch_map(
    {n + 100 * row: (200 * n, 100 * row) for n in range(21) for row in (0, 1)},
    two_way=[range(21), *((n, n + 100) for n in range(21))],
)


class Vehicle:
    """Records the second and the segment id of everything that a node broadcasts or publishes."""

    def __init__(self, policy, roads=ROADS):
        self.roads, self.second, self.east_m = roads, 0, 10.0
        self.node = Node(Router(roads), load_policy(policy), NodeSettings(), b"vehicle", 0)
        self.disclosed, self.reports, self.retracted = [], [], []

    def update_fix(self, fix):
        now = Timestamp(1000 * self.second, START_MS + 1000 * self.second)
        self.node.update_gps_fix(now, fix)
        if self.second % 20 == 0:  # a neighbour with an empty digest asks for all that the node has
            self.node.receive_frames(now, [Frame(now.utc_ms // 1000, self.second, 0, False, 0, 0, [], b"\1")])
        output = self.node.handle_timer(now)
        created = [event.report for event in output.events if isinstance(event, ReportCreated)]
        reports = [*created, *(report for frame in output.frames for report in frame.reports)]
        segment_ids = [frame.segment_id for frame in output.frames if frame.segment_id]
        segment_ids += [segment_id for report in reports for segment_id in self.get_segment_ids(report)]
        self.disclosed += [(self.second, segment_id) for segment_id in segment_ids]
        self.reports += [(self.second, report) for report in created]
        self.retracted += [event.report for event in output.events if isinstance(event, ReportRetracted)]
        self.second += 1

    def get_segment_ids(self, report):
        """Return the segment of `report` or, for a summary, the segments whose cells have a value."""
        if report.kind != TYPICAL:
            return [report.segment_id]
        blocks = get_blocks(self.roads)
        members = blocks.members[blocks.block_of[blocks[report.segment_id]]]
        return self.roads.ids[members[np.flatnonzero(decode_summary(report))]].tolist()

    def drive(self, duration_s, speed_mps):
        for _ in range(duration_s):
            self.east_m += speed_mps
            self.update_fix(self.get_fix())

    def get_fix(self):
        return GpsFix(*to_lon_lat((self.east_m, 0))[::-1])

    def get_min_distance_m(self, fix, from_second=0):
        geometry = get_geometry(self.roads)
        return min(
            geometry.compute_distance_m(
                self.roads.index_of[segment_id], geometry.project_position(fix.lat, fix.lon)
            )
            for second, segment_id in self.disclosed
            if second >= from_second
        )


@pytest.mark.parametrize("policy", ["roadword", "paper"])
@pytest.mark.parametrize("manoeuvre", [[], [(10, 3), (25, 0.8)], [(20, 0), (10, 1), (30, 0), (10, -1)]])
def test_nothing_near_the_parking_position_is_disclosed(policy, manoeuvre):
    vehicle = Vehicle(policy)
    for duration_s, speed_mps in [(222, 10), *manoeuvre, (400, 0)]:
        vehicle.drive(duration_s, speed_mps)
    parking = vehicle.get_fix()
    vehicle.drive(120, 10)
    assert 280 < vehicle.get_min_distance_m(parking) < 600


def test_a_jam_is_reported_while_the_vehicle_is_in_it():
    vehicle = Vehicle("roadword")
    vehicle.drive(160, 10)
    vehicle.drive(40, 1.5)
    [(second, report)] = [entry for entry in vehicle.reports if entry[1].kind == Kind.STUCK][:1]
    assert second <= 160 + 30 and ROADS.start_junction[ROADS.index_of[report.segment_id]] == 8


def test_a_jam_near_the_parking_position_is_not_sent_again_or_stored():
    vehicle = Vehicle("roadword")
    vehicle.drive(160, 10)
    vehicle.drive(60, 1.5)
    jams = {report for _, report in vehicle.reports if report.kind == Kind.STUCK}
    assert jams and not jams & set(vehicle.node.create_snapshot(Timestamp(0, START_MS)).reports)
    parking = vehicle.get_fix()
    vehicle.drive(400, 0)
    departure_second = vehicle.second
    vehicle.drive(120, 10)
    assert jams <= set(vehicle.retracted) and vehicle.get_min_distance_m(parking, departure_second) > 280


@pytest.mark.parametrize("is_parking", [False, True])
def test_a_measured_jam_enters_the_typical_times_only_if_the_vehicle_drives_on(is_parking):
    vehicle = Vehicle("roadword")
    for duration_s, speed_mps in [(159, 10), (100, 2), (15, 10), (400 * is_parking, 0), (60, 10)]:
        vehicle.drive(duration_s, speed_mps)
    segment, table = find_segment_between(ROADS, 8, 9), TypicalTable(ROADS, 1.0)
    [jam] = [r for _, r in vehicle.reports if (r.kind, r.segment_id) == (Kind.MEASURED, ROADS.ids[segment])]
    tables = vehicle.node.create_snapshot(Timestamp(0, START_MS)).tables
    table.load_slots({int(name.split("-")[1]): data for name, data in tables.items() if "typical" in name})
    table.advance_clock(jam.time_s)
    assert (jam in vehicle.retracted, table.total_weights[segment]) == (is_parking, 0 if is_parking else 1)


def test_a_position_jump_while_parked_releases_nothing():
    vehicle = Vehicle("paper")
    vehicle.drive(222, 10)
    parking = vehicle.get_fix()
    for offset_m in np.repeat([0, 900, 0], 30):
        vehicle.update_fix(GpsFix(*to_lon_lat((vehicle.east_m + offset_m, 0))[::-1]))
    assert vehicle.get_min_distance_m(parking) > 280


@pytest.mark.parametrize("name", ["drive00", "drive19", "drive29", "drive57", "drive59"])
def test_real_drives_disclose_nothing_near_their_end(data, name):
    vehicle = Vehicle("roadword", open_map(data / "drives" / f"{name}.osm.gz"))
    [trace] = read_traces(data / "drives" / f"{name}.gpx", Counter())
    fixes = [fix for _, fix in trace.fixes]
    for fix in fixes + fixes[-1:] * 400:
        vehicle.update_fix(fix)
    assert vehicle.get_min_distance_m(fixes[-1]) > 250
