"""Simulated inputs for a daemon: a receiver's fixes, and neighbours' frames."""

import json
import random
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

import numpy as np

from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Report, quantize_travel_time
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix
from roadword.node.roads.routing import Router

NEIGHBOUR_COUNT = 200
CONGESTED_FRACTION = 0.2


def encode_tpv(utc_s: float, fix: GpsFix) -> bytes:
    """Return `fix` at `utc_s` as a gpsd TPV line."""
    time = datetime.fromtimestamp(utc_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    message = {"time": time, "lat": fix.lat, "lon": fix.lon, "speed": fix.speed_mps}
    message |= {} if fix.course_deg is None else {"track": fix.course_deg}
    return json.dumps({"class": "TPV", "mode": 3} | message).encode() + b"\n"


def interpolate_fixes(
    roads: RoadMap, route: Iterable[int], speed_mps: float | None = None
) -> Iterator[GpsFix]:
    """Yield one fix a second along `route`, at `speed_mps` or at free-flow speed."""
    offset_s = 0.0
    for segment in route:
        shape = roads.get_shape(segment)
        cumulative_m = np.r_[0, np.hypot(*np.diff(roads.project(shape), axis=0).T).cumsum()]
        speed = speed_mps or roads.length_m.item(segment) / roads.free_flow_s.item(segment)
        while (offset_m := offset_s * speed) < cumulative_m[-1]:
            lon, lat = (float(np.interp(offset_m, cumulative_m, axis)) for axis in shape.T)
            yield GpsFix(lat, lon, speed)
            offset_s += 1
        offset_s -= cumulative_m.item(-1) / speed


def generate_fixes(
    roads: RoadMap, on_trip_start: Callable[[int], None] = lambda destination: None
) -> Iterator[GpsFix]:
    """Yield the fixes of endless random trips, and pass each destination to `on_trip_start`."""
    rng, router = random.Random(1), Router(roads)
    origin = roads.largest_component.item(0)
    while True:
        on_trip_start(destination := int(rng.choice(roads.largest_component)))
        yield from interpolate_fixes(roads, router.find_route(roads.free_flow_s, origin, destination)[1:])
        origin = destination


class NeighbourSimulator:
    """Neighbours that circulate the latest `pool` reports, on uniformly random segments."""

    def __init__(self, roads: RoadMap, pool: int, seed: int = 0) -> None:
        self._roads = roads
        self._pool = pool
        self._random = random.Random(seed)
        self._reports: list[Report] = []
        self._frame_count = 0

    def generate_report(self, utc_s: int) -> Report:
        """Return a report of a random segment and travel time, with Unix time `utc_s`."""
        rng = self._random
        segment = rng.randrange(len(self._roads))
        factor = rng.uniform(3, 8) if rng.random() < CONGESTED_FRACTION else rng.uniform(0.9, 1.3)
        travel_ds = quantize_travel_time(factor * self._roads.free_flow_s.item(segment))
        return Report(rng.getrandbits(64), self._roads.ids.item(segment), utc_s, travel_ds)

    def add_reports(self, utc_s: int, count: int) -> None:
        """Add `count` reports with Unix time `utc_s` to the pool, evicting the oldest."""
        self._reports = [*self._reports, *(self.generate_report(utc_s) for _ in range(count))][-self._pool :]

    def create_frame(self, utc_s: int, report_count: int) -> Frame:
        """Return the next neighbour's frame at Unix time `utc_s`, with `report_count` pooled reports."""
        self._frame_count += 1
        counter, pseudonym = divmod(self._frame_count, NEIGHBOUR_COUNT)
        sample = self._random.sample(self._reports, report_count)
        return Frame(utc_s, pseudonym, counter, False, sample[0].segment_id, 10, sample)
