"""Holidays, scheduled events, weather, long horizons and congestion."""

import numpy as np
import pytest

from roadword.node.advisor.forecast import Forecaster, save_calendar
from roadword.node.advisor.forecast.calendar_settings import load_calendar, resolve_holiday_source
from roadword.node.advisor.history import Event, Reading, Site
from roadword.node.common.errors import RoadwordError

COUNT, SPEED, HOUR_S, DAY_S = "s0:count", "s0:speed", 3600, 86400
START_S = 1_704_067_200  # Monday 1 January 2024
WASHINGTONS_BIRTHDAY = 49  # the day of 19 February


def generate_counts(days, holidays=()):
    """Return hourly counts of 1,000 on working days, and 300 at weekends and on `holidays`."""
    day = np.arange(days * 24) // 24
    return np.where((day % 7 >= 5) | np.isin(day, holidays), 300, 1000) + np.random.default_rng(0).normal(
        0, 10, len(day)
    )


def forecast_value(forecaster, target_s, horizon_s, name=COUNT):
    return forecaster.forecast(target_s - horizon_s, [horizon_s], [name]).forecasts[0].value


@pytest.mark.parametrize("source", ["US", "holiday"])
def test_holiday_is_forecast_from_earlier_ones(factory, source):
    holidays = [0, 14, WASHINGTONS_BIRTHDAY]
    flags = np.isin(np.arange(52 * 24), np.multiply(holidays, 24)) * 1.0  # set only at midnight
    site = factory.create_site({COUNT: generate_counts(52, holidays), "holiday": flags}, step_s=HOUR_S)
    forecaster, noon_s = Forecaster(site), START_S + WASHINGTONS_BIRTHDAY * DAY_S + 12 * HOUR_S
    assert forecast_value(forecaster, noon_s, 15 * HOUR_S) > 800
    save_calendar(site, holidays=source)
    for horizon_s in (15 * HOUR_S, 3 * DAY_S):
        assert forecast_value(forecaster, noon_s, horizon_s) == pytest.approx(300, abs=120)
    assert forecast_value(forecaster, noon_s + 2 * DAY_S, 15 * HOUR_S) == pytest.approx(1000, abs=50)


@pytest.mark.parametrize(("timezone", "expected"), [("Europe/Copenhagen", "DK"), ("UTC", ""), ("+01:00", "")])
def test_holidays_default_to_country_of_time_zone(tmp_path, timezone, expected):
    site = Site.create(tmp_path / "site", timezone=timezone)
    assert resolve_holiday_source(site, load_calendar(site)) == expected


def test_newer_calendar_is_rejected(tmp_path):
    site = Site.create(tmp_path / "site")
    site.save_document("calendar", {"version": 2})
    with pytest.raises(RoadwordError, match="newer"):
        save_calendar(site, "US")


@pytest.mark.parametrize(
    ("cause", "notice_s", "expected"),
    [("Match", 2 * DAY_S, 2000), ("match", HOUR_S, 1000), ("crash", 2 * DAY_S, 1000)],
)
def test_only_events_scheduled_in_advance_are_used(factory, cause, notice_s, expected):
    counts, days = generate_counts(60), [day for day in range(9, 56) if day % 7 < 5 and day % 3 == 0]
    counts[np.multiply(days, 24) + 21] += 1000
    site = factory.create_site({COUNT: counts}, step_s=HOUR_S)
    save_calendar(site, scheduled=["match"])
    for day in days:
        end_s = START_S + day * DAY_S + 21 * HOUR_S
        site.record(Event(end_s - 2 * HOUR_S, end_s, "match"), now_s=START_S)
    forecaster, end_s = Forecaster(site), START_S + 58 * DAY_S + 21 * HOUR_S
    forecaster.forecast()
    site.record(Event(end_s - 2 * HOUR_S, end_s, cause), now_s=end_s - notice_s)
    assert forecast_value(forecaster, end_s, 6 * HOUR_S) == pytest.approx(expected, rel=0.15)


def test_weather_is_used_up_to_the_origin(factory):
    rng, step = np.random.default_rng(0), 1400
    rain = (rng.random(1440) < 0.2) * 5.0
    speeds = 90 - 2 * rain - 2 * np.roll(rain, 1) + rng.normal(0, 1, 1440) - 4 * rng.poisson(1, 1440)
    values = []
    for current, later in ((0, 0), (0, 5), (5, 0)):
        rain[step], rain[step + 1 :] = current, later
        site = factory.create_site({SPEED: speeds, "rain": rain}, step_s=HOUR_S)
        values.append(forecast_value(Forecaster(site), START_S + (step + 1) * HOUR_S, HOUR_S, SPEED))
    assert values[1] == values[0]
    assert values[0] - values[2] == pytest.approx(10, abs=3)


def test_week_ahead_uses_no_later_data_and_tracks_appends(factory):
    counts, step, horizons = generate_counts(50), 40 * 24 + 5, ["1h", "2d", "7d"]
    altered = np.append(counts[: step + 1], 3 * counts[step + 1 :])
    short, full = (factory.create_site({COUNT: v}, step_s=HOUR_S) for v in (counts[:step], altered))
    for site in (short, full):
        save_calendar(site, "US")
    forecaster = Forecaster(short)
    forecaster.forecast(None, horizons)
    short.append([Reading(START_S + step * HOUR_S, COUNT, counts[step])])
    outlook = forecaster.forecast(None, horizons)
    assert outlook == Forecaster(full).forecast(START_S + step * HOUR_S, horizons)
    assert [f.value for f in outlook] == pytest.approx(counts[[step + 1, step + 48, step + 168]], abs=40)


@pytest.mark.parametrize(("name", "normal", "congested"), [(SPEED, 100, 20), ("s0:journey_time", 60, 300)])
def test_congestion_without_precedent_persists(factory, name, normal, congested):
    values = normal + np.random.default_rng(0).normal(0, 2, 2000)
    values[-3:] = congested
    *near, far = Forecaster(factory.create_site({name: values})).forecast(None, ["15m", "1h", "12h"])
    for forecast in near:
        assert forecast.value == pytest.approx(congested, rel=0.02)
        assert forecast.low < congested < forecast.high
    assert far.value == pytest.approx(normal, rel=0.2)


def test_slow_readings_from_few_vehicles_do_not_persist(factory):
    speeds = 100 + np.random.default_rng(0).normal(0, 2, 2000)
    speeds[-2:] = 20
    sites = (factory.create_site({SPEED: speeds, COUNT: np.full(2000, count)}) for count in (1, 30))
    few, many = (Forecaster(site).forecast(None, ["1h"], [SPEED]).forecasts[0] for site in sites)
    assert few.low < 20 < 80 < few.value
    assert many.value == pytest.approx(20, rel=0.02)


def test_long_run_of_slow_readings_from_few_vehicles_persists(factory):
    speeds = 100 + np.random.default_rng(0).normal(0, 2, 2000)
    speeds[-8:] = 20
    forecaster = Forecaster(factory.create_site({SPEED: speeds, COUNT: np.full(2000, 6)}))
    assert forecaster.forecast(None, "15m", [SPEED]).forecasts[0].value == pytest.approx(20, rel=0.05)


def test_congestion_that_always_cleared_is_forecast_to_clear(factory):
    values = 100 + np.random.default_rng(0).normal(0, 2, 5000)
    for stop in range(5000, 200, -67):
        values[stop - 2 : stop] = 30
    assert Forecaster(factory.create_site({SPEED: values})).forecast(None, ["1h"]).forecasts[0].value > 80
