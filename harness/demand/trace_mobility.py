"""A mobility model that plays recorded drives. Nodes get the recorded fixes, and cannot change a route."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from roadword.harness.demand.timetable import ScheduledDrive, build_timetable
from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.mobility_model import compute_off_road_positions_m
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.position import GpsFix
from roadword.node.roads.routing import Route
from roadword.node.traffic.traversal import is_jam

MIN_SKIPPED_MS = 600_000  # an interval without vehicles is simulated only if it is shorter


@dataclass(slots=True)
class RecordedVehicle:
    scheduled: ScheduledDrive | None = None  # None while it is absent
    times_ms: list[int] = field(default_factory=list)  # of the drive's fixes, in simulated time
    points_m: list[complex] = field(default_factory=list)
    next_fix: int = 0
    route: Route = field(default_factory=lambda: [0])  # as of the last sample or playback frame


class TraceMobility:
    def __init__(self, roads: RoadMap, scenario: Scenario, seed: int) -> None:
        from roadword.harness.demand.trace_reader import load_recorded_fleet  # slow to import

        assert scenario.traces
        fleet = load_recorded_fleet(scenario.traces, roads, scenario.map)
        timetable = build_timetable(scenario.traces, fleet, scenario.minutes)
        equipped = create_generator(seed, "equipped").permutation(len(timetable))[: scenario.vehicles]
        drives = [(index, drive) for index, row in enumerate(equipped.tolist()) for drive in timetable[row]]
        self._pending = sorted(drives, key=lambda item: (item[1].start_ms, item[0]), reverse=True)
        self._roads, self._end_ms = roads, round(scenario.minutes * 60_000)
        self._present: dict[int, RecordedVehicle] = {}
        self._fix_heap: list[tuple[int, int]] = []  # (time of the next fix, vehicle index)
        self._off_road_m = compute_off_road_positions_m(scenario)
        self.vehicles = [RecordedVehicle() for _ in equipped]
        self.absent = set(range(len(equipped)))
        self.completed_trips: list[tuple[int, int, int]] = []  # (vehicle index, start, end) of each drive
        self.remaining_trip_count = len(drives)
        self.counts = {"fixes": 0, "vehicle_seconds": sum(d.end_ms - d.start_ms for _, d in drives) // 1000}

    @property
    def trip_times_s(self) -> list[float]:
        return [(end_ms - start_ms) / 1000 for _, start_ms, end_ms in self.completed_trips]

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        requests: defaultdict[int, StepRequest] = defaultdict(StepRequest)
        while self._pending and self._pending[-1][1].start_ms <= now_ms:
            self._start_drive(*self._pending.pop())
        while self._fix_heap and self._fix_heap[0][0] <= now_ms:
            time_ms, index = heapq.heappop(self._fix_heap)
            vehicle = self.vehicles[index]
            assert vehicle.scheduled
            if time_ms > vehicle.scheduled.end_ms:
                self._end_drive(index, vehicle.scheduled)
                continue
            lat, lon, speed_mps = vehicle.scheduled.drive.fixes[vehicle.next_fix].tolist()
            requests[index].fix = time_ms, GpsFix(lat, lon, None if math.isnan(speed_mps) else speed_mps)
            self.counts["fixes"] += 1
            vehicle.next_fix += 1
            self._schedule_fix(index, now_ms + 1)
        return requests

    def get_idle_ms(self, now_ms: int) -> int:
        """Return the whole seconds from `now_ms`, in ms, that the simulation may skip."""
        if self._present:
            return 0
        idle_ms = (self._pending[-1][1].start_ms if self._pending else self._end_ms) - now_ms
        return idle_ms // 1000 * 1000 if idle_ms >= MIN_SKIPPED_MS else 0

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        pass

    def find_deciding_vehicles(self, time_ms: int) -> list[int]:
        return []

    def get_position(self, index: int, now_ms: int) -> None:
        """Return None, because a node has only its fixes."""

    def get_positions_m(self, now_ms: int) -> Floats:
        """Return the positions of all vehicles, interpolated linearly between their fixes."""
        positions_m = self._off_road_m.copy()
        points_m = positions_m.view(np.complex128)[:, 0]
        for index, vehicle in self._present.items():
            after = min(max(vehicle.next_fix, 1), len(vehicle.times_ms) - 1)
            start_ms, end_ms = vehicle.times_ms[after - 1 : after + 1]
            start, end = vehicle.points_m[after - 1 : after + 1]
            points_m[index] = start + (end - start) * min((now_ms - start_ms) / (end_ms - start_ms), 1)
        return positions_m

    def get_true_times_s(self, now_ms: int) -> Floats:
        """Return free flow, except where a vehicle is in congestion, and update each vehicle's `route`."""
        times_s = self._roads.free_flow_s.copy()
        for vehicle in self._present.values():
            assert vehicle.scheduled
            drive, offset_ms, *_ = vehicle.scheduled
            if traversal := drive.find_traversal(now_ms + offset_ms):
                segment, travel_s = traversal
                vehicle.route = [segment]
                if is_jam(travel_s, self._roads.free_flow_s.item(segment)):
                    times_s[segment] = travel_s
        return times_s

    def close(self) -> None:
        pass

    def _start_drive(self, index: int, scheduled: ScheduledDrive) -> None:
        vehicle = self._present[index] = self.vehicles[index]
        times_ms = scheduled.drive.times_ms - scheduled.offset_ms
        vehicle.scheduled, vehicle.next_fix = scheduled, int(times_ms.searchsorted(scheduled.start_ms))
        vehicle.times_ms, vehicle.points_m = times_ms.tolist(), scheduled.drive.points_m.tolist()
        self.absent.remove(index)
        self._schedule_fix(index, scheduled.start_ms)

    def _schedule_fix(self, index: int, min_end_ms: int) -> None:
        """Schedule the next fix of vehicle `index`, or else the end of its drive, from `min_end_ms` on."""
        vehicle = self.vehicles[index]
        assert vehicle.scheduled
        end_ms = vehicle.scheduled.end_ms
        if vehicle.next_fix < len(vehicle.times_ms) and vehicle.times_ms[vehicle.next_fix] <= end_ms:
            heapq.heappush(self._fix_heap, (vehicle.times_ms[vehicle.next_fix], index))
        else:
            heapq.heappush(self._fix_heap, (max(end_ms + 1, min_end_ms), index))

    def _end_drive(self, index: int, scheduled: ScheduledDrive) -> None:
        del self._present[index]
        self.vehicles[index] = RecordedVehicle()
        self.absent.add(index)
        self.completed_trips.append((index, scheduled.start_ms, scheduled.end_ms))
        self.remaining_trip_count -= 1
