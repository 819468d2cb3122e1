from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.forecast import Forecaster
from roadword.node.advisor.frame_import import import_frame
from roadword.node.advisor.history import Event, Reading, Site
from roadword.node.common.errors import RoadwordError

ZONE = "Europe/Copenhagen"


@pytest.fixture
def frame(factory):
    """Ten days that include the end of daylight saving time."""
    index = pd.date_range("2024-10-20", periods=960, freq="15min", tz=ZONE)
    series = factory.generate_series(days=10, sensors=1)
    return pd.DataFrame(series, index).round(1).assign(weather=["rain", "sun"] * 480)


def test_readings_round_trip(frame, tmp_path):
    imported = import_frame(frame, tmp_path / "imported")
    appended = Site.create(tmp_path / "appended", 900, ZONE)
    assert appended.append(frame) == frame.size
    for site in (imported, appended):
        assert site.grid.timezone == ZONE
        result = site.to_frame()
        assert result.index.tolist() == frame.index.tolist()
        assert result["weather"].tolist() == frame["weather"].tolist()
        np.testing.assert_allclose(result["s0:speed"], frame["s0:speed"], rtol=1e-6)
    assert (
        imported.to_frame("2024-10-21", datetime(2024, 10, 21, 1)).index.tolist()
        == frame.index[96:101].tolist()
    )


def test_time_types_are_equivalent(tmp_path):
    site, text = Site.create(tmp_path / "site", timezone=ZONE), "2024-07-01 08:00"
    utc = datetime(2024, 7, 1, 6, tzinfo=UTC)
    times = (
        text,
        datetime(2024, 7, 1, 8),
        utc,
        pd.Timestamp(text),
        pd.Timestamp(utc),
        np.datetime64(text, "ns"),
    )
    assert set(map(site.resolve_time_s, times)) == {utc.timestamp()}
    for invalid in (pd.NaT, float("nan"), "soon"):
        with pytest.raises(RoadwordError, match="not a time"):
            site.resolve_time_s(invalid)


def test_frame_without_times_is_rejected(tmp_path):
    frame = pd.DataFrame({"speed": [50.0, 60.0]})
    with pytest.raises(RoadwordError, match="index of times"):
        Site.create(tmp_path / "site").append(frame)
    with pytest.raises(RoadwordError, match=r"^the DataFrame: no column has dates"):
        Forecaster(frame)


def test_backtest_frame_agrees_with_forecast_frame(frame):
    forecaster, origin = Forecaster(frame), frame.index[900]
    horizons = [timedelta(minutes=15), "1h"]
    live, past = (
        forecaster.forecast(origin, horizons).to_frame(),
        forecaster.backtest(origin, origin, horizons),
    )
    shared = ["time", "variable", "horizon_min", "target_time", "forecast", "low", "high"]
    pd.testing.assert_frame_equal(live[shared], past[shared], rtol=1e-5)
    assert past["target_time"][1] == frame.index[904]
    assert past.loc[1, ["actual", "persistence"]].tolist() == pytest.approx(
        frame["s0:speed"].iloc[[904, 900]].tolist()
    )
    assert past.attrs["errors"][0]["error"] == pytest.approx(abs(past["forecast"] - past["actual"])[0])
    directory = forecaster.site.directory
    del forecaster
    assert not directory.exists()


def test_default_origin_is_last_traffic_reading(frame):
    frame.iloc[-20:, :2] = np.nan
    result = Forecaster(frame.assign(temp=5.0)).forecast().to_frame()
    assert set(result["time"]) == {frame.index[-21]}
    assert set(result["variable"]) == {"s0:speed", "s0:count"}
    assert result["reason"].isna().all()


def test_advice_as_frames(frame):
    frame.iloc[-4:, 0] = [6, 5, 7, 4]
    advisor = Advisor(frame)
    problems, sensors = advisor.to_frames(frame.index[-1])
    assert problems["id"].tolist() == [problem["id"] for problem in advisor.advise("last")["problems"]]
    assert frame.index[-5] < problems["start"][0] <= frame.index[-1]
    assert sensors[["sensor", "state", "status"]].to_numpy().tolist() == [["s0", "congested", "ok"]]
    advisor.site.save_map_street_names({"s0": "Oak St"})
    problems, sensors = advisor.to_frames("last")
    assert (problems["streets"][0], sensors["street"][0]) == (["Oak St"], "Oak St")
    assert advisor.to_frames("2020-01-01")[0].attrs["status"] == "too little data"


@pytest.fixture
def long_frame():
    times = pd.to_datetime(["2024-07-01 08:00+02:00", "2024-07-01 08:05+02:00"]).repeat(2)
    return pd.DataFrame({"time": times, "sensor": ["A", "B"] * 2, "speed": [50.0, 10.0, 51.0, 11.0]})


@pytest.mark.parametrize(
    "reshape",
    [
        lambda frame: frame.set_index("time", drop=False),
        lambda frame: frame.set_index(["time", "sensor"]),
        lambda frame: frame.pivot(index="time", columns="sensor"),
        lambda frame: frame.pivot(index="time", columns="sensor").swaplevel(axis="columns"),
        lambda frame: frame.pivot(index="time", columns="sensor").reset_index(),
    ],
    ids=["index and column", "two index levels", "pivot", "sensor level first", "pivot with a time column"],
)
def test_reshaped_frame_keeps_its_sensors_and_offset(long_frame, tmp_path, reshape):
    result = import_frame(reshape(long_frame), tmp_path / "site").to_frame()
    assert result.to_dict("list") == {"A:speed": [50, 51], "B:speed": [10, 11]}
    assert result.index[0].isoformat() == "2024-07-01T08:00:00+02:00"


def test_append_rejects_a_long_frame_and_accepts_its_pivot(long_frame, tmp_path):
    site = Site.create(tmp_path / "site")
    for frame in (
        long_frame[1:3],
        long_frame.rename(columns={"sensor": "where"}),
        long_frame.set_index(["time", "sensor"]),
    ):
        with pytest.raises(RoadwordError, match="use import_frame"):
            site.append(frame)
    assert not site.variables
    site.append(long_frame.pivot(index="time", columns="sensor"))
    site.append(site.to_frame()["A:speed"] + 1)
    assert site.to_frame().to_dict("list") == {"A:speed": [51, 52], "B:speed": [10, 11]}


@pytest.mark.parametrize("convert", [str, datetime.fromisoformat, pd.Timestamp, np.datetime64])
def test_readings_and_events_accept_clock_times(tmp_path, convert):
    site, time = Site.create(tmp_path / "site", timezone=ZONE), convert("2024-07-01T08:00")
    site.append([Reading(time, "A:speed", 50)])
    event = site.record(Event(time, time, "crash"))
    assert site.grid.end_s == event.start_s == event.end_s == datetime(2024, 7, 1, 6, tzinfo=UTC).timestamp()


def test_import_frame_omits_the_empty_column_of_a_trailing_separator(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("time,count,\n2024-03-01 08:00,5,\n2024-03-01 08:05,7,\n2024-03-01 08:10,6,\n")
    site = import_frame(pd.read_csv(path), tmp_path / "town", timezone="UTC")
    assert site.to_frame().to_dict("list") == {"count": [5, 7, 6]}
