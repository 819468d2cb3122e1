import json

import pytest
from click.testing import CliRunner
from support.osm import format_node, format_way
from support.town import build_town, get_east_north, get_lat_lon

from roadword.node.cli.main import main
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import find_segment_between

ROADS = build_town(format_node(30, 0, -200), format_way(30, (1, 30), name="Back Lane"), hgv="no")


def format_point(east_m, north_m):
    return ",".join(map(str, get_lat_lon(east_m, north_m)))


@pytest.fixture
def run_route(tmp_path):
    save_map(ROADS, path := tmp_path / "town.map")
    command = ["route", str(path), "--from", format_point(100, 10), "--to"]
    return lambda *arguments: CliRunner().invoke(
        main, [*command, *map(str, arguments)], catch_exceptions=False
    )


def test_json(run_route):
    route = json.loads(run_route(format_point(1500, -20), "--json").stdout)
    assert (route["distance_m"], route["duration_s"]) == pytest.approx((1400, 168), abs=0.2)
    assert route["earliest_s"] < route["expected_s"] < route["latest_s"]
    assert route["earliest_arrival"] < route["arrival"] < route["latest_arrival"]
    assert [(step["instruction"], step["street"], round(step["distance_m"])) for step in route["steps"]] == [
        ("Head east on High Street", "High Street", 1400),
        ("Arrive on High Street", "High Street", 0),
    ]
    assert route["geometry"]["type"] == "LineString"
    assert [round(get_east_north(point)[0]) for point in route["geometry"]["coordinates"]] == [
        100,
        500,
        1000,
        1100,
        1500,
    ]


def test_text_for_a_crossing(run_route):
    lines = run_route("park lane & sao joao", "--profile", "truck").stdout.splitlines()
    assert lines[1:3] == ["  2. Turn left onto Mill Road (200 m)", "  3. Turn right onto Park Lane (500 m)"]
    assert lines[5].startswith("1.1 km, 3 min. Arrive ") and "90% interval" in lines[5]


def test_profile_and_times_change_the_route(run_route, tmp_path):
    times = tmp_path / "times.csv"
    times.write_text(f"segment_id,travel_time_s\n{ROADS.ids[find_segment_between(ROADS, 2, 3)]:016x},500\n")
    for options in ("--profile", "truck"), ("--times", times):
        route = json.loads(run_route(format_point(1500, 0), "--json", *options).stdout)
        assert route["distance_m"] == pytest.approx(1800, abs=0.3)


def test_expected_time_adds_usual_delays_to_unmeasured_segments_only(run_route, tmp_path):
    default = json.loads(run_route(format_point(1500, 0), "--json").stdout)
    assert 1.2 * 168 < default["expected_s"] < 1.4 * 168 and default["latest_s"] > 1.6 * 168
    rows = map("{:016x},{}\n".format, ROADS.ids.tolist(), ROADS.free_flow_s.tolist(), strict=True)
    (times := tmp_path / "times.csv").write_text("segment_id,travel_time_s\n" + "".join(rows))
    measured = json.loads(run_route(format_point(1500, 0), "--json", "--times", times).stdout)
    assert measured["expected_s"] == measured["duration_s"] == default["duration_s"]


@pytest.mark.parametrize(("time_s", "expected_s"), [("1e-300", 0), ("1e12", 86_400 * 2.2)])
def test_extreme_times_are_clipped(run_route, tmp_path, time_s, expected_s):
    rows = (f"{segment_id:016x},{time_s}\n" for segment_id in ROADS.ids.tolist())
    (times := tmp_path / "times.csv").write_text("segment_id,travel_time_s\n" + "".join(rows))
    route = json.loads(run_route(format_point(1500, 0), "--json", "--times", times).stdout)
    assert route["duration_s"] == pytest.approx(expected_s, rel=0.1)


@pytest.mark.parametrize("text", ["(50, 8.01)", "50;8.01", "50 8.01"])
def test_spellings_of_a_point(run_route, text):
    assert json.loads(run_route(text, "--json").stdout)["distance_m"] == pytest.approx(615, abs=1)


def test_nan_dimension_is_rejected(run_route):
    assert "height_m must be 0 or more, not nan" in run_route("Mill Road", "--height-m", "nan").stderr


def test_destination_on_a_closed_road_moves_and_is_reported(run_route):
    assert not run_route(format_point(620, 0)).stderr
    result = run_route(format_point(620, 0), "--profile", "truck")
    assert result.stderr == "--to: the nearest road that this truck can use is 120 m away\n"


def test_origin_equal_to_the_destination(run_route):
    assert json.loads(run_route(format_point(100, 10), "--json").stdout)["distance_m"] == 0


@pytest.mark.parametrize(
    ("destination", "message"),
    [
        ("8,50", "within 500 m of the destination, 8.00000,50.00000; the map covers latitude 49.9982"),
        ("91,8", "is not LAT,LON in degrees"),
        ("12 Mill Road", "omit any house number"),
        ("Mill Rooad", "no street is named"),
        ("lane", "is ambiguous; it matches"),
    ],
)
def test_errors(run_route, destination, message):
    result = run_route(destination, "--json")
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr
