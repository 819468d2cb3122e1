import numpy as np
import pytest
from support.corridor_site import DAY, NOON, create_site, generate_traffic

from roadword.node.advisor.advice.alarm_history import Period, find_alarm_groups
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag
from roadword.node.advisor.detect.calibration import compute_return_levels


def test_return_level_matches_gumbel_quantile_despite_outliers():
    maxima = np.random.default_rng(0).gumbel(2, 1, (3, 20_000)).astype(np.float32)
    maxima[1, maxima[1] > 4] = 100
    maxima[2] = np.nan
    expected = 2 - np.log(-np.log(0.99))
    assert compute_return_levels(maxima, 0.01) == pytest.approx([expected, expected, 3.54], rel=0.02)


def test_noise_alarms_are_rare_and_follow_the_budget(tmp_path):
    site = create_site(tmp_path, generate_traffic(30))
    default_count, generous_count = (
        len(find_alarm_groups(SensorStateTracker(site, alarms_per_day=budget), Period(0, 30 * DAY - 1)))
        for budget in (None, 200)
    )
    assert default_count <= 1 and 30 < generous_count < 6000


def test_threshold_depends_on_the_variation_at_that_hour(tmp_path):
    values, rng = generate_traffic(25), np.random.default_rng(0)
    for day in range(24):
        values[day * DAY + 84 : day * DAY + 120, 0] += rng.normal(0, 12, 36)
    for step in (100, NOON + 60):
        values[24 * DAY + step - 2 : 24 * DAY + step + 1, 0] = 44
    tracker = SensorStateTracker(create_site(tmp_path, values))
    tracker.advance(len(values) - 1)
    flags = tracker.detector.flags[24 * DAY :, 0]
    assert (flags[100], flags[NOON + 60]) == (Flag.NORMAL, Flag.CONGESTED)
