import json

import numpy as np
import pytest

from roadword.harness.bench.distributed.cluster_fixture import write_site
from roadword.node.advisor.history import SensorLocation, Site, TimeGrid
from roadword.node.advisor.history.variables import infer_variable
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.roadside.ingest.feed import read_message
from roadword.node.roadside.ties import Ties


class Street:
    """A two-way street east along 1..5, and a one-way lane north from 3."""

    roads = sketch_map(
        {n: (500 * n, 0) for n in range(1, 6)} | {6: (1500, 500)} | {10 + n: (500 * n, -300) for n in (2, 4)},
        two_way=[(1, 2, 3, 4, 5), (2, 12), (4, 14)],
        one_way=[(3, 6)],
    )

    def get_segment(self, start, end):
        return find_segment_between(self.roads, start, end)

    def get_segment_id(self, start, end):
        return self.roads.ids.item(self.get_segment(start, end))

    def get_sensor_name(self, start, end):
        return f"{self.get_segment_id(start, end):016x}"

    def create_location(self, *points_m):
        return SensorLocation(*(degrees for point in points_m for degrees in to_lon_lat(point)[::-1]))

    def write_history(self, directory, end_s, sensors, incidents):
        """Write three weeks of speeds. Each of `incidents` starts that many steps before `end_s`, and lasts 2
        h.
        """
        steps = 21 * 288
        values = np.random.default_rng(0).normal(50, 1.5, (steps, len(sensors))).astype(np.float32)
        for steps_ago in incidents:
            values[steps - 1 - steps_ago : steps + 23 - steps_ago, 0] /= 5
        grid = TimeGrid(end_s - 300 * (steps - 1), 300, steps)
        return Site(
            write_site(directory, grid, [infer_variable(f"{name}:speed") for name in sensors], values)
        )


@pytest.fixture(scope="session")
def street():
    return Street()


@pytest.fixture
def ties(street):
    point = street.create_location((700, 5))
    message = json.dumps({"lat": point.lat, "lon": point.lon, "bearing": 265}).encode()
    locations = {
        "east": street.create_location((990, 8), (2020, -6)),
        "west": street.create_location((2020, 8), (990, 8)),
        "lane": street.create_location((1505, 250)),
        "facing west": next(read_message(message, "A", TimeGrid(0, 300, 0), 0)).location,
        "either way": point,
        "wrong way": street.create_location((1500, 450), (1500, 100)),
        "in a field": street.create_location((700, 400)),
        "overridden": point,
        "left off": point,
    }
    overrides = {
        "overridden": [street.get_sensor_name(1, 2).upper()],
        "left off": [],
        "typo": [],
        "lost": ["0" * 16],
    }
    ties = Ties(street.roads, overrides)
    ties.update([*locations, "nowhere", "lost", street.get_sensor_name(4, 5)], locations)
    return ties
