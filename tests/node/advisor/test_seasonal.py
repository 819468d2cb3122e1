import numpy as np

from roadword.node.advisor.history import TimeGrid
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.seasonal import compute_residuals, get_day_type, is_weekend, select_reference_days

MONDAY = 19_884


def test_day_types_distinguish_saturday_and_sunday():
    assert get_day_type(MONDAY + np.arange(7)).tolist() == [0, 0, 0, 0, 0, 1, 2]


def test_reference_days_are_nearest_of_same_type():
    saturday, candidates = MONDAY + 5, range(MONDAY - 7, MONDAY + 14)
    assert select_reference_days(saturday, candidates, get_day_type) == [saturday - 7, saturday + 7]
    assert select_reference_days(saturday, candidates, is_weekend)[:2] == [saturday + 1, saturday - 6]


def test_residuals_exclude_weekly_cycle():
    values = np.where(is_weekend(MONDAY + np.arange(14)), 10.0, 50.0)[:, None]
    values[2] += 7
    residuals = compute_residuals(values, TimeGrid(MONDAY * DAY_S, DAY_S, 14), DAY_S)
    assert residuals[:, 0].tolist() == [0, 0, 7] + [0] * 11
