"""Replays the samples, which have real devices' layouts and invented values."""

import json
import random
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from roadword.node.cli.main import main

SAMPLES = Path(__file__).with_name("samples")


def run_replay(path, *options):
    result = CliRunner().invoke(main, ["replay", str(SAMPLES / path), *options, "--json"])
    return json.loads(result.stdout) if result.exit_code == 0 else result.stderr


@pytest.mark.parametrize(
    ("arguments", "vehicles", "fixes", "last_time"),
    [
        (["fleet_taxi_id.csv"], 2, 88, "05-13T08:03:39"),
        (["trace_bus_id.csv"], 2, 10, "05-16T08:00:04"),
        (["trace_hash_vehicle.csv"], 2, 3, "05-16T08:00:01"),
        (["trace_cp1252.csv", "--encoding", "cp1252"], 2, 10, "05-16T08:00:04"),
        (["trace_utf16.csv", "--encoding", "utf-16"], 2, 10, "05-16T08:00:04"),
        (["compact_times.csv"], 1, 5, "03-15T08:04:00"),
        (["nmea_with_json_comment.log"], 1, 5, "05-13T08:00:04"),
        (["logger_no_fix.csv"], 1, 200, "05-13T08:03:39"),
        (["traccar.csv"], 2, 88, "05-13T08:03:35"),
        (["logger_hhmmss.csv"], 1, 30, "05-13T08:00:29"),
        (["gpx_unclosed.gpx"], 1, 30, "05-13T08:00:29"),
    ],
)
def test_every_fix_is_read(arguments, vehicles, fixes, last_time):
    summary = run_replay(*arguments)
    assert (summary["vehicles"], summary["fixes"]) == (vehicles, fixes)
    assert summary["last_fix"]["time"] == f"2024-{last_time}.000Z"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("trace_cp1252.csv", "--encoding"), ("trace_utf16.csv", "--encoding"), ("porto.csv", "'POLYLINE'")],
)
def test_a_refusal_names_its_cause(name, cause):
    assert cause in run_replay(name)


def test_skipped_rows_and_long_gaps_are_reported():
    assert run_replay("logger_no_fix.csv")["skipped"] == {"no_fix": 20}
    assert "typically 60 s apart" in run_replay("sparse_60s.csv")["notes"][0]


def test_the_map_or_a_schema_orders_unnamed_coordinates(tmp_path):
    assert "--schema" in run_replay("tdrive.txt")
    (tmp_path / "schema.toml").write_text("columns = {lat = 4, lon = 3}")
    for options in ("--map", str(SAMPLES / "road.osm")), ("--schema", str(tmp_path / "schema.toml")):
        summary = run_replay("tdrive.txt", *options)
        assert (summary["fixes"], summary["last_fix"]["lat"]) == (22, 10)


@pytest.mark.parametrize("seed", range(10))
def test_two_vehicles_never_become_one(tmp_path, seed):
    generator = random.Random(seed)
    names = generator.choice([("7", "8"), ("red", "blue")])
    delay_s, offset = generator.choice([(0, 0), (0, 0.0001), (0, 0.1), (2, 0.1)])
    rows = [
        f"{name},{1_715_587_200 + 5 * step + index * delay_s},{10 + index * offset},{20 + step / 2000}"
        for index, name in enumerate(names)
        for step in range(20)
    ]
    generator.shuffle(rows)
    (tmp_path / "in.csv").write_text("\n".join(["Wagen,time,lat,lon", *rows]))
    assert "pass --vehicle-column 'Wagen'" in run_replay(tmp_path / "in.csv")
    summary = run_replay(tmp_path / "in.csv", "--vehicle-column", "Wagen")
    assert (summary["vehicles"], summary["fixes"]) == (2, 40)


def test_a_receiver_without_a_fix_is_a_result_with_a_note(tmp_path):
    (tmp_path / "in.log").write_text("$GPRMC,,V,,,,,,,,,,N*53\n")
    summary = run_replay(tmp_path / "in.log")
    assert (summary["last_fix"], summary["notes"]) == (None, ["the receiver never had a fix"])


@pytest.mark.parametrize(
    ("heading", "offset_s", "expected"), [("fleet_id", 2, 2), ("fleet_id", 7200, 2), ("stop_id", 100, 1)]
)
def test_an_identifier_separates_vehicles_whose_rows_do_not_conflict(tmp_path, heading, offset_s, expected):
    rows = [
        f"{key},{1_715_583_600 + 5 * index + key * offset_s},40.75{index:02},-73.9"
        for key in (0, 1)
        for index in range(20)
    ]
    (tmp_path / "in.csv").write_text("\n".join([f"{heading},time,lat,lon", *rows]))
    assert run_replay(tmp_path / "in.csv")["vehicles"] == expected


def test_an_assumed_date_order_is_reported_and_can_be_stated(tmp_path):
    (tmp_path / "in.csv").write_text("date,time,lat,lon\n130524,080000,48.1,11.5\n130524,080001,48.1,11.5")
    assert "--date-order" in run_replay(tmp_path / "in.csv")["notes"][0]
    assert run_replay(tmp_path / "in.csv", "--date-order", "dmy")["last_fix"]["time"].startswith("2024-05-13")


def test_without_arrow_a_log_is_read_and_a_table_gives_a_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "roadword.node.common.tabular.reader", raising=False)
    assert run_replay("nmea_with_json_comment.log")["fixes"] == 5
    assert "a table needs pyarrow" in run_replay("traccar.csv")
