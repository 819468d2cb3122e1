import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support.corridor_site import DAY, NOON, add_congestion, create_site, generate_traffic, to_time_s

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.detect.alarm_budget import load_budget
from roadword.node.advisor.history import Site
from roadword.node.cli.main import main

START = 9 * DAY + NOON


def run_alarms(site, *options):
    return CliRunner().invoke(main, ["alarms", str(site.directory), *options])


def format_step(site, step):
    return site.grid.format(to_time_s(step))


def get_alarms(site, first, last):
    options = ["--from", format_step(site, first), "--until", format_step(site, last), "--json"]
    return json.loads(run_alarms(site, *options).stdout)["alarms"]


@pytest.fixture
def site(tmp_path):
    values = generate_traffic()
    values[:, 14] *= 10
    add_congestion(values, START, [1])
    add_congestion(values, START + 2, [2])
    add_congestion(values, START + 3, [6], factor=0.5)
    for day in range(10):
        add_congestion(values, day * DAY + 96, [4], 18)
    return create_site(tmp_path, values)


def test_alarms_are_grouped_and_ranked_by_lost_hours(site):
    busy, quiet = get_alarms(site, START - 4, START + 40)
    assert quiet | {"lost_vehicle_hours": 0} == {
        "start": format_step(site, START),
        "end": format_step(site, START + 14),
        "kind": "congestion",
        "sensors": ["S1", "S2"],
        "lost_vehicle_hours": 0,
    }
    vehicle_count = np.sum(site.values()[START + 3 : START + 15, 14])
    assert busy["lost_vehicle_hours"] == pytest.approx(vehicle_count * (0.5 / 30 - 0.5 / 60), rel=0.1)


def test_ongoing_alarm_has_no_end_and_agrees_with_advice(site):
    alarms = get_alarms(site, START + 6, START + 8)
    problems = Advisor(site, horizons_s=()).advise(to_time_s(START + 8))["problems"]
    assert [alarm.pop("end") for alarm in alarms] == [None, None]
    assert alarms == [{key: problem[key] for key in alarms[0]} for problem in problems]
    assert problems[0]["severity"] < problems[1]["severity"]


def test_recurring_congestion_is_not_listed(site):
    assert get_alarms(site, 9 * DAY + 104, 9 * DAY + 108) == []


def test_default_period_is_the_last_day(site):
    assert "S1, S2" in run_alarms(site).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "2024-01-05", "--until", "2024-01-04"], "is after --until"),
        (["--from", "2025-01-01"], "its history is from 2024-01-01"),
        (["--until", "teatime"], "is not a time"),
    ],
)
def test_invalid_period_is_an_error(site, options, message):
    result = run_alarms(site, *options)
    assert result.exit_code == 1 and message in result.stderr


def test_budget_is_saved_only_by_a_command_that_succeeds(site, tmp_path_factory):
    def save_budget(target, *options):
        arguments = ["alarms", str(target.directory), "--budget", "3", "--save", "--json", *options]
        return CliRunner().invoke(main, arguments)

    result = save_budget(site, "--from", "2024-01-10", "--until", "2024-01-10")
    assert "pass the next day" in result.stderr and load_budget(site) is None
    empty_site = Site.create(tmp_path_factory.mktemp("empty"))
    assert json.loads(save_budget(empty_site).stdout) == {"alarms": []} and load_budget(empty_site) == 3


def test_unusual_alarm_shows_the_variable_that_deviates(tmp_path):
    values = generate_traffic()
    values[START : START + 12, 9] = 400
    values[START + 6, 9] = 500
    output = run_alarms(create_site(tmp_path, values), "--budget", "1000").stdout
    assert re.search(r"unusual .* S1 \[count 500, usually [56]\d", output), output
