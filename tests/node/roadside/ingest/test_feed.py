"""Parsing of feed messages."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.advisor.history import SensorLocation, Site, TimeGrid
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import DeviceClock
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.config import SiteConfig
from roadword.node.roadside.ingest.feed import Record, read_message
from roadword.node.roadside.ingest.history_writer import HistoryWriter
from roadword.node.roadside.ties import Ties

NOW_S = 1_710_317_700  # 2024-03-13 08:15 UTC
GRID = TimeGrid(0, 300, 0, "Europe/Copenhagen")


def parse_content(content, sensor=""):
    payload = content if isinstance(content, bytes) else json.dumps(content).encode()
    return list(read_message(payload, sensor, GRID, NOW_S))


@pytest.mark.parametrize(
    "fields",
    [
        {"sensor": "7", "time": NOW_S, "speed": 48},
        {"Sensor": 7, "Timestamp": 1000 * NOW_S, " speed ": "48.0"},
        {"sensor_id": " 7", "time": "2024-03-13 09:15", "speed": 48, "count": -1, "queue": None},
        {"time": NOW_S, "speed": 48, "count": float("nan"), "queue": float("inf")},
        {"time": "2024-03-13T08:15:00Z", "speed": 48, "flow": "NA", "temp": -999, "occupancy": "nan"},
    ],
)
def test_equivalent_encodings_parse_identically(fields):
    expected = [Record("7", NOW_S, {"7:speed": 48}, None)]
    assert parse_content(fields, "7") == parse_content([fields], "7") == expected
    assert parse_content(b"\xef\xbb\xbf" + json.dumps(fields).encode(), "7") == expected


@pytest.mark.parametrize("expected_s", [1_729_989_000, 1_729_992_600])
def test_ambiguous_local_time_resolves_to_latest_past_occurrence(expected_s):
    (record,) = read_message(b'{"time": "2024-10-27 02:30", "speed": 48}', "A", GRID, expected_s + 5)
    assert record.time_s == expected_s


def test_speed_with_zero_count_is_dropped():
    (record,) = parse_content({"time": NOW_S, "speed": 48, "count": 0, "speed lane 2": 30}, "A")
    assert record.values == {"A:count": 0, "A:speed lane 2": 30}


async def test_names_are_case_insensitive(tmp_path, street):
    clock = DeviceClock(lambda: True)
    writer = HistoryWriter(tmp_path / "site", tmp_path, SiteConfig(), Ties(street.roads), clock, Health())
    now_s = time.time()
    for sensor, fields in [
        ("Ring", {"time": now_s, "speed": 48}),
        ("RING", {"time": now_s, "Speed": 48, "count": 3}),
        ("ring", {"lat": 1, "lon": 2}),
    ]:
        writer.receive_message(sensor, json.dumps(fields).encode())
    await writer.close()
    site = Site(tmp_path / "site")
    assert ([v.name for v in site.variables], list(site.places)) == (["Ring:speed", "Ring:count"], ["Ring"])


def test_site_wide_and_position_only_records():
    weather, located = parse_content(
        [{"time": NOW_S, "weather": "rain", "temp": -1}, {"sensor": "A", "lat": 1, "lon": 2}]
    )
    assert weather.values == {"weather": "rain", "temp": -1} and located.location == SensorLocation(1, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"speed": 1}, 'needs a "time"'),
        ({"time": "13/03/2024", "speed": 1}, "not a time"),
        ({"time": NOW_S + 3600, "speed": 1}, "clock and zone"),
        ({"time": 12, "speed": 1}, "clock and zone"),
        ({"time": NOW_S, "speed": "fast"}, "not a number"),
        ({"time": NOW_S, "lanes": [1, 2]}, "not a number"),
        ({"sensor": None, "time": NOW_S, "speed": 1}, "must be text"),
        ({"sensor": "A", "lat": 91, "lon": 0}, "in degrees"),
        ({"sensor": "\ud800", "time": NOW_S, "speed": 1}, "not Unicode"),
        (48, "is an object"),
    ],
)
def test_invalid_record_yields_error_and_parsing_continues(fields, message):
    error, record = parse_content([fields, {"time": NOW_S, "speed": 1}])
    assert message in str(error) and record.values == {"speed": 1}


KEYS = st.sampled_from(["sensor", "time", "speed", "lat", "lon", "end_lat", "end_lon", "bearing", "", ":"])
VALUES = st.sampled_from([NOW_S, 10**400, "0001-01-01", [], {}, None, True]) | st.floats() | st.text()


@given(st.binary() | st.dictionaries(KEYS, VALUES))
def test_any_payload_yields_records_or_errors(content):
    assert all(isinstance(result, Record | RoadwordError) for result in parse_content(content))
