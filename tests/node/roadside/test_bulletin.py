"""Conversion of sensor forecasts to segment forecasts."""

import pytest

from roadword.node.advisor.forecast import Forecast
from roadword.node.advisor.history.variables import infer_variable
from roadword.node.roadside.bulletin import Bulletin


def get_due_forecasts(bulletin, now_s, **values):
    [name] = bulletin.variables
    forecasts = [Forecast(name, 0, now_s + int(key[1:]), 0, value) for key, value in values.items()]
    return bulletin.due(forecasts, now_s)


@pytest.mark.parametrize(
    ("names", "unit", "value", "travel_s"),
    [
        (["east:speed"], "km/h", 9, 200),
        (["east:speed"], "m/s", 2.5, 200),
        (["east:speed_mph"], "km/h", 5.592, 200),
        (["east:speed", "east:journey_time", "east:count"], "km/h", 412, 200),  # the link is 1030 m long
        (["east:delay", "east:time (min)"], "km/h", 412 / 60, 200),
        (["east:speed"], "km/h", 0, 1000),
    ],
)
def test_forecast_converts_to_segment_travel_times(street, ties, names, unit, value, travel_s):
    bulletin = Bulletin(street.roads, unit)
    bulletin.follow(map(infer_variable, [*names, "either way:speed", "lane:journey_time"]), ties.tied)
    forecasts = get_due_forecasts(bulletin, 1000, s300=1, s600=value, s900=1)
    assert sorted(forecasts) == [
        (segment, pytest.approx(travel_s, rel=0.01), 10) for segment in sorted(ties.tied["east"].segments)
    ]


def test_congestion_onset_changes_and_end_are_published(street, ties):
    bulletin = Bulletin(street.roads)
    bulletin.follow([infer_variable("lane:speed")], ties.tied)
    speeds = [(0, 45), (10, None), (20, 9), (40, 10), (60, 5), (400, 5), (420, 45), (440, 45)]
    published = [
        (t, round(forecast.travel_s))
        for t, speed in speeds
        for forecast in get_due_forecasts(bulletin, t, s600=speed)
    ]
    assert published == [(20, 200), (60, 360), (400, 360), (420, 50)]  # never faster than free flow
