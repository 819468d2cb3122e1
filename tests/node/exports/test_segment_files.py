import json

import numpy as np
import pytest
from support.office import run_command
from support.stored_times import store_measurements, write_times_file

from roadword.node.exports.times_source import read_times

REPORT_S = 1_799_650_800  # 2027-01-11T07:00Z


def test_a_nodes_csv_export_is_a_source_with_the_same_times(bypass, tmp_path):
    node = store_measurements(tmp_path / "node", bypass.roads, reported=[(REPORT_S, bypass.jam, 600)])
    counts = bypass.export("csv", node, output := tmp_path / "live.csv", "--at", "2027-01-11T07:00Z")
    expected, actual = read_times(node, bypass.roads, REPORT_S), read_times(output, bypass.roads)
    assert output.read_text().startswith("segment_id,travel_time_s\n")
    assert (actual.is_measured == expected.is_measured).all() and counts[
        "segments"
    ] == actual.is_measured.sum()
    assert actual.times_s[bypass.jam] > 400
    np.testing.assert_allclose(actual.times_s, expected.times_s, rtol=1e-5)
    assert bypass.export("csv", node, output, "--typical", "--at", "2027-01-11T07:00Z")["segments"] == 0
    assert bypass.export("csv", node, output, "--all")["segments"] == len(bypass.roads)


def test_geojson_has_the_shape_the_street_and_the_speed(bypass, tmp_path):
    bypass.export("geojson", {bypass.jam: 216}, output := tmp_path / "times.geojson")
    [feature] = json.loads(output.read_text())["features"]
    assert feature["geometry"]["coordinates"] == bypass.roads.get_shape(bypass.jam).tolist()
    expected = {"id": f"{bypass.roads.ids[bypass.jam]:016x}", "street": "Main Street", "travel_time_s": 216}
    assert feature["properties"].items() >= (expected | {"speed_kmh": 20.04}).items()


@pytest.mark.parametrize(("at", "has_jam"), [("08:01", True), ("07:01Z", True), ("07:01", False)])
def test_a_time_without_an_offset_is_in_the_maps_time_zone(bypass, tmp_path, at, has_jam):
    node = store_measurements(tmp_path / "node", bypass.roads, reported=[(REPORT_S, bypass.jam, 600)])
    counts = bypass.export("csv", node, tmp_path / "live.csv", "--at", f"2027-01-11 {at}")
    assert bool(counts["segments"]) == has_jam


def test_the_summary_counts_unknown_segments(bypass, tmp_path):
    source = write_times_file(tmp_path / "times.csv", bypass.roads, {bypass.jam: 216})
    source.write_text(source.read_text() + "00000000000000ab,5\n")
    output = run_command("export", "csv", "--map", bypass.path, "--times", source, "-o", tmp_path / "out.csv")
    assert "1  unmatched: in the source, but not on the map" in output


def test_an_input_as_the_output_and_an_invalid_time_are_rejected(bypass, tmp_path):
    source = write_times_file(tmp_path / "times.csv", bypass.roads, {bypass.jam: 216})
    for output in source, bypass.path:
        assert "would overwrite an input" in bypass.get_error("osrm", source, output)
    assert "is not a time" in bypass.get_error("csv", source, tmp_path / "out.csv", "--at", "11/01/2027")
