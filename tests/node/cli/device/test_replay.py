import json

import pytest
from click.testing import CliRunner

from roadword.node.cli.main import main
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map, to_lon_lat


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Write a street with a junction every 200 m, and a drive along it from 50 m to 1250 m."""
    monkeypatch.chdir(tmp_path)
    save_map(sketch_map({n: (200 * n, 0) for n in range(8)}, two_way=[range(8)]), tmp_path / "street.map")
    rows = [
        "{},{},{}".format(1_773_576_000 + second, *to_lon_lat((50 + 10 * second, 3))) for second in range(121)
    ]
    (tmp_path / "drive.csv").write_text("\n".join(["t,lon,lat", *rows]))


def run_replay(*arguments):
    return CliRunner().invoke(main, ["replay", *arguments])


def test_trace_is_only_parsed_without_map():
    summary = json.loads(run_replay("drive.csv", "--json").stdout)
    lon, lat = to_lon_lat((1250, 3))
    assert (summary["fixes"], summary["reports"]) == (121, 0)
    assert summary["last_fix"] == {"time": "2026-03-15T12:02:00.000Z", "lat": lat, "lon": lon}


def test_route_includes_start_that_reports_omit(tmp_path):
    result = run_replay(
        "drive.csv", "--map", "street.map", "--route", "out.geojson", "--policy", "paper", "--json"
    )
    assert json.loads(result.stdout)["reports"] == 4
    lines = [
        feature["geometry"] for feature in json.loads((tmp_path / "out.geojson").read_text())["features"]
    ]
    assert [line["coordinates"][0] for line in lines] == [
        pytest.approx(to_lon_lat((200 * n, 0))) for n in range(7)
    ]


def test_multiple_traces_replay_as_fleet():
    result = run_replay("drive.csv", "drive.csv", "--map", "street.map", "--policy", "paper", "--json")
    summary = json.loads(result.stdout)
    assert (summary["vehicles"], summary["reports"]) == (2, 8) and summary["frames_delivered"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.gpx"], "missing.gpx: No such file"),
        (["drive.csv", "--route", "out.geojson"], "--route needs --map"),
        (["drive.csv", "--map", "street.map", "--route", "drive.csv"], "would overwrite an input"),
    ],
)
def test_invalid_arguments_print_one_line_error(arguments, cause):
    result = run_replay(*arguments)
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1
