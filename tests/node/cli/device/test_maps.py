import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from roadword.node.cli.main import main
from roadword.node.roads.sources import open_map

VILLAGE = Path(__file__).parents[2] / "roads" / "samples" / "village.osm"


def run_map_command(*arguments):
    return CliRunner().invoke(main, ["map", *map(str, arguments)], catch_exceptions=False)


def test_build_prints_summary_and_dropped_counts(tmp_path):
    result = run_map_command("build", VILLAGE, "-o", tmp_path / "village.map")
    assert result.exit_code == 0
    assert "7 (1 on highways)" in result.stdout
    assert "1  paths and other ways" in result.stdout


def test_info_is_the_same_for_a_source_and_its_map(tmp_path):
    summary = json.loads(run_map_command("build", VILLAGE, "-o", tmp_path / "village.map", "--json").stdout)
    assert json.loads(run_map_command("info", VILLAGE, "--json").stdout) == summary
    assert json.loads(run_map_command("info", tmp_path / "village.map", "--json").stdout) == summary | {
        "dropped": {}
    }
    assert (summary["segments"], summary["highway_segments"]) == (7, 1)
    assert summary["length_km"] == pytest.approx(1.731, abs=0.001)


def test_export_writes_a_line_per_directed_segment(tmp_path):
    assert run_map_command("export", VILLAGE, "-o", tmp_path / "out.geojson").exit_code == 0
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert [feature["properties"].pop("id") for feature in features] == [
        f"{segment:016x}" for segment in open_map(VILLAGE).ids.tolist()
    ]
    assert features[0] == {
        "type": "Feature",
        "geometry": {"type": "LineString", "coordinates": [[8, 50], [8.002, 50]]},
        "properties": {"length_m": 142.95, "free_flow_s": 10.659, "road_type": "primary"},
    }


@pytest.mark.parametrize("command", ["build", "export"])
def test_the_input_is_never_overwritten(tmp_path, command):
    source = Path(shutil.copy(VILLAGE, tmp_path))
    (tmp_path / "alias").symlink_to(source)
    result = run_map_command(command, tmp_path / "alias", "-o", source)
    assert result.exit_code == 1
    assert "would overwrite the input" in result.stderr
    assert source.read_bytes() == VILLAGE.read_bytes()


def test_failure_prints_one_line_and_writes_nothing(tmp_path):
    (tmp_path / "cut.osm").write_bytes(VILLAGE.read_bytes()[:500])
    for source, output, cause in [
        (tmp_path / "cut.osm", tmp_path / "out.map", "cut.osm: invalid OSM data"),
        (VILLAGE, tmp_path / "nowhere" / "out.map", "out.map: cannot write it"),
    ]:
        result = run_map_command("build", source, "-o", output, "--json")
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert cause in result.stderr
        assert not output.exists()


def test_help_needs_no_heavy_import():
    script = "import sys, roadword.node.cli.device.maps; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
