import numpy as np
from click.testing import CliRunner
from support.corridor_site import DAY, NOON, add_congestion, create_site, generate_traffic, to_time_s

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.advice.alarm_history import Period, list_alarms
from roadword.node.advisor.forecast.calendar_settings import save_calendar
from roadword.node.advisor.history import Event
from roadword.node.cli.main import main

HOLIDAY = 14 * DAY  # 15 January 2024, Martin Luther King Jr. Day


def test_light_holiday_traffic_raises_no_alarm(tmp_path):
    values = generate_traffic(16)
    values[HOLIDAY : HOLIDAY + DAY, 8:] = np.random.default_rng(0).binomial(
        values[HOLIDAY : HOLIDAY + DAY, 8:].astype(int), 0.3
    )
    advisor = Advisor(create_site(tmp_path, values))
    assert advisor.advise(to_time_s(HOLIDAY + NOON))["problems"]
    save_calendar(advisor.site, "US")
    advice = advisor.advise(to_time_s(HOLIDAY + NOON))
    assert advice["problems"] == [] and {sensor["state"] for sensor in advice["sensors"]} == {"normal"}
    assert list_alarms(advisor.tracker, Period(HOLIDAY, len(values) - 1)) == []


def test_holiday_explains_problem_unless_the_log_does(tmp_path):
    values, step = generate_traffic(16), HOLIDAY + NOON
    add_congestion(values, step, [1, 5])
    add_congestion(values, step + DAY, [3])
    site = create_site(tmp_path, values, [Event(to_time_s(step), cause="crash", sensors=("S5",))])
    save_calendar(site, "US")
    advisor = Advisor(site, horizons_s=())
    causes = {
        problem["sensors"][0]: (problem["cause"], problem["cause_from"])
        for at_step in (step + 3, step + DAY + 3)
        for problem in advisor.advise(to_time_s(at_step))["problems"]
    }
    assert causes == {
        "S1": ("holiday: Martin Luther King Jr. Day", "calendar"),
        "S5": ("crash", "log"),
        "S3": ("unknown", None),
    }
    arguments = ["advise", str(tmp_path), "--no-forecast", "--at", site.grid.format(to_time_s(step + 3))]
    assert "Day (from the calendar)" in CliRunner().invoke(main, arguments).stdout


def test_long_imported_event_explains_problem_at_a_past_time(tmp_path):
    values, step = generate_traffic(), 9 * DAY + NOON
    add_congestion(values, step, [1])
    site, log_path = create_site(tmp_path / "site", values), tmp_path / "log.csv"
    log_path.write_text("start,end,cause,sensors\n2024-01-10 07:00,2024-01-10 17:00,roadworks,S1\n")
    assert (
        CliRunner()
        .invoke(main, ["history", "import", str(log_path), "--into", str(site.directory)])
        .exit_code
        == 0
    )
    advice = Advisor(site, horizons_s=()).advise(to_time_s(step + 3))
    assert [problem["cause"] for problem in advice["problems"]] == ["roadworks"]
