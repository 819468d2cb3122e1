import numpy as np

from roadword.node.advisor.detect import rules, seasonal_baseline
from roadword.node.advisor.seasonal import get_day_type

MONDAY = 19_884


def test_baseline_is_median_of_same_day_type():
    rng = np.random.default_rng(0)
    days = {day: rng.normal(size=(4, 37)).astype(np.float32) for day in range(MONDAY - 21, MONDAY)}
    for means in days.values():
        means[rng.random(means.shape) < 0.2] = np.nan
    weekdays = [means for day, means in days.items() if get_day_type(day) == 0]
    profile = seasonal_baseline.compute_profile(days, MONDAY, np.full(37, rules.OTHER), 4)
    np.testing.assert_allclose(profile, np.nanmedian(weekdays, axis=0), rtol=1e-6)


def test_fallback_uses_other_day_types_then_adjacent_slots():
    nan = np.nan
    friday_to_sunday = np.array([[1, nan, 9, nan], [2, 20, nan, nan], [7, nan, nan, nan]], np.float32)
    days = dict(enumerate(friday_to_sunday[..., None], MONDAY - 3))
    profile = seasonal_baseline.compute_profile(days, MONDAY, np.array([rules.OTHER]), 4)
    assert profile[:2, 0].tolist() == [2, 9]  # of 1, 2 and 7; of 20, and Friday's 1 and 9
