import numpy as np
import pytest

from roadword.harness.bench.distributed.cluster_fixture import write_site
from roadword.node.advisor.advice.incident_tracker import Interval
from roadword.node.advisor.advice.lost_time import sum_lost_hours
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.history import Site, TimeGrid
from roadword.node.advisor.history.variables import infer_variable


@pytest.mark.parametrize(
    ("name", "baseline", "reading", "expected"),
    [
        ("speed", 60, 30, 240 * (0.5 / 30 - 0.5 / 60)),
        ("journey_time", 100, 250, 240 * 150 / 3600),
        ("queue", 4, 24, 20),
        ("queue_m", 28, 168, 20),
        ("occupancy", 10, 24, 10),
        ("occupancy", 0.1, 0.24, 10),
        ("count", 100, 40, 12 * 60 / 60),
        ("count", 100, 160, 12 * 60 / 60),
        ("noise", 50, 90, None),
    ],
)
def test_lost_hours_of_one_hour_at_a_single_variable(tmp_path, name, baseline, reading, expected):
    values = baseline * np.random.default_rng(0).normal(1, 0.001, (5 * 288, 1)).astype(np.float32)
    values[-12:] *= reading / baseline
    grid = TimeGrid(1_704_067_200, 300, len(values))
    tracker = SensorStateTracker(Site(write_site(tmp_path, grid, [infer_variable(f"A:{name}")], values)))
    tracker.advance(grid.steps - 1)
    lost_hours = sum_lost_hours(tracker, [Interval(grid.steps - 12, 0, grid.steps - 1)])
    assert lost_hours == (expected and pytest.approx(expected, rel=0.01))
