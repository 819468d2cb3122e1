import json

import numpy as np
import pytest
from click.testing import CliRunner
from support.corridor_site import DAY, NOON, add_congestion, create_site, generate_traffic, to_time_s

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.advice.alarm_history import Period, find_alarm_groups
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import alarm_budget
from roadword.node.cli.main import main


def generate_frequent_congestion(days):
    """Return traffic with six slowdowns a day, of random severity."""
    values, rng = generate_traffic(days), np.random.default_rng(2)
    for day in range(days):
        for step in range(72, 216, 24):
            add_congestion(values, day * DAY + step, [rng.integers(8)], 4, rng.uniform(0.3, 0.6))
    return values


@pytest.mark.parametrize(
    ("counts", "state"), [((6, 7, 1), "unusual"), ((0, 1, 3), "unusual"), ((0, 2, 3), "congested")]
)
def test_alarm_requires_five_vehicles_of_which_three_are_slow(tmp_path, counts, state):
    values, step = generate_traffic(), 9 * DAY + 12
    values[step, 2], values[step - 2 : step + 1, 10] = 8, counts
    advice = Advisor(create_site(tmp_path, values), horizons_s=()).advise(to_time_s(step))
    assert advice["sensors"][2]["state"] == state
    assert len(advice["problems"]) == (state == "congested")


def test_speed_is_weighted_by_the_count_of_its_own_class(factory):
    site = factory.create_site({name: [9.0] for name in ("A:truck_count", "A:car_count", "A:car_speed")})
    tracker = SensorStateTracker(site)
    assert site.variables[tracker.detector.columns[tracker.flow[0]]].name == "A:car_count"


@pytest.mark.parametrize(("budget", "low", "high"), [(None, 5, 7), (3, 2, 4), (0.5, 0.1, 1)])
def test_alarm_rate_follows_the_budget(tmp_path, budget, low, high):
    values = generate_frequent_congestion(42)
    add_congestion(values, 41 * DAY + 230, [3], 6, 0.1)
    values[41 * DAY + 230 : 41 * DAY + 236, 11] = 60
    tracker = SensorStateTracker(create_site(tmp_path, values), alarms_per_day=budget)
    groups = find_alarm_groups(tracker, Period(21 * DAY, len(values) - 1))
    assert low <= len(groups) / 21 <= high
    assert groups[-1][0].sensor == 3 and 230 <= groups[-1][0].first - 41 * DAY <= 232


def test_incremental_states_equal_batch_states(tmp_path):
    site = create_site(tmp_path, generate_frequent_congestion(10))
    batch, live = (SensorStateTracker(site, alarms_per_day=2) for _ in range(2))
    last = site.grid.steps - 1
    batch.advance(last)
    for step in [*range(7 * DAY - 20, 7 * DAY + 20), *range(7 * DAY + 20, last, 7), last]:
        live.advance(step)
        assert np.array_equal(live.states[: step + 1], batch.states[: step + 1])


def test_exceptional_day_does_not_raise_the_threshold_above_ordinary_peaks():
    peaks = {day: np.array([3, 2, 1], np.float32) for day in range(21)}
    assert alarm_budget.compute_threshold(peaks, 3) == -np.inf
    assert alarm_budget.compute_threshold(peaks, 2) == 1
    assert alarm_budget.compute_threshold(peaks | {20: np.full(500, 9, np.float32)}, 2) == 2


def test_saved_budget_applies_to_a_running_advisor(tmp_path):
    site = create_site(tmp_path, generate_frequent_congestion(10))
    advisor = Advisor(site, horizons_s=())

    def run_alarms(*options):
        return CliRunner().invoke(main, ["alarms", str(site.directory), "--json", *options])

    def count_problems():
        return sum(
            len(advisor.advise(to_time_s(9 * DAY + step + 2))["problems"]) for step in range(72, 216, 24)
        )

    assert count_problems() == 6
    trial = json.loads(run_alarms("--budget", "0.1").stdout)["alarms"]
    assert len(trial) < len(json.loads(run_alarms().stdout)["alarms"])
    assert run_alarms("--budget", "0.1", "--save").exit_code == 0
    assert json.loads(run_alarms().stdout)["alarms"] == trial
    assert count_problems() == len(trial)
    for budget in ("0", "nan", "inf"):
        assert "the budget must be" in run_alarms("--budget", budget, "--save").stderr
    site.save_document("alarms", {"format": 1, "alarms_per_day": "many"})
    assert "invalid alarm budget" in run_alarms().stderr


def test_short_history_gets_part_of_the_budget():
    peaks = {day: np.arange(20, 0, -1, dtype=np.float32) for day in range(21)}
    assert alarm_budget.compute_threshold(peaks, 10) == 10
    assert alarm_budget.compute_threshold({0: peaks[0]}, 10) == 14


@pytest.mark.parametrize("factor", [0.3, 2])
def test_count_deviation_at_normal_speed_is_unusual(tmp_path, factor):
    values, start = generate_traffic(), 9 * DAY + NOON
    add_congestion(values, start, [10], factor=factor)
    advice = Advisor(create_site(tmp_path, values), horizons_s=()).advise(to_time_s(start + 6))
    assert [(problem["kind"], problem["sensors"]) for problem in advice["problems"]] == [("unusual", ["S2"])]
    assert advice["sensors"][2]["variable"] == "S2:count"
