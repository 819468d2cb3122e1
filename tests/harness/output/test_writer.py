import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from support.experiments import INJECTION_TEXT, make_experiment

from roadword.harness import api
from roadword.harness.output.json_export import summarize_experiment
from roadword.harness.output.key_paths import flatten_dict
from roadword.harness.output.writer import write_report
from roadword.node.common.errors import RoadwordError

SAMPLES = Path(__file__).with_name("samples")


def read_json(directory):
    return json.loads((directory / "results.json").read_text("utf-8"), parse_constant=pytest.fail)


def read_csv(directory):
    with (directory / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_json_contains_the_documented_keys_and_provenance(tmp_path):
    experiment = make_experiment()
    directory = tmp_path / "new" / "directory"
    assert write_report(experiment, directory) == directory / "report.html"
    document = read_json(directory)
    assert document == summarize_experiment(experiment)
    assert document["wall_s"] == 2.5
    assert list(document["policies"]) == ["none", "paper", "oracle"]
    assert document["policies"]["paper"] == {
        "trip_s": 311,
        "regret_s": 11,
        "path_difference_s": 22,
        "air_bytes_per_vehicle_hour": 11_000,
    }
    assert document["map"]["sha256"] == experiment.roads.digest
    assert document["models"] == {"paper": "ab" * 32}
    assert document["scenario"]["radio"] == {"range_m": 250}
    assert [run["counts"] for run in document["runs"]] == [{"trips": 40}] * 9


@pytest.mark.parametrize("sample", ["study-1.json", "sweep-1.json", "reproduction-1.json"])
def test_format_1_is_replaced_and_newer_or_foreign_files_are_preserved(tmp_path, sample):
    experiment = make_experiment()
    path, released = tmp_path / "results.json", (SAMPLES / sample).read_text("utf-8")
    for text, message in (released.replace('"format": 1', '"format": 2'), "newer"), ("[1]", "did not write"):
        path.write_text(text, "utf-8")
        with pytest.raises(RoadwordError, match=message):
            write_report(experiment, tmp_path)
        assert (list(tmp_path.iterdir()), path.read_text("utf-8")) == ([path], text)
    path.write_text(released, "utf-8")
    write_report(experiment, tmp_path)
    assert read_json(tmp_path) == summarize_experiment(experiment)


def test_a_users_file_with_the_name_of_a_table_is_preserved(tmp_path):
    (path := tmp_path / "trips.csv").write_text("origin,destination,trips\n")
    with pytest.raises(RoadwordError, match=r"trips\.csv: Roadword did not write it"):
        write_report(make_experiment(), tmp_path)
    assert path.read_text() == "origin,destination,trips\n"


def test_results_contain_every_key_and_column_of_format_1(tmp_path):
    api.simulate(vehicles=3, minutes=1, seeds=2, policies=["none", "paper"], out=tmp_path)
    released, current = json.loads((SAMPLES / "study-1.json").read_text("utf-8")), read_json(tmp_path)
    for old, new in (released, current), (released["runs"][-1], current["runs"][-1]):
        types = {key: type(value) for key, value in flatten_dict(new).items()}
        assert {key: type(value) for key, value in flatten_dict(old).items()}.items() <= types.items()
    columns = (SAMPLES / "study-1.csv").read_text("utf-8").splitlines()[0].split(",")
    assert set(columns) <= set(read_csv(tmp_path)[0])


def test_differences_are_paired_by_seed_in_any_run_order():
    experiment = make_experiment()
    runs = experiment.runs
    document = summarize_experiment(replace(experiment, runs=[*runs[2::-1], *runs[3:]]))
    assert document["baseline"] == "paper"
    assert list(document["differences"]) == ["none", "oracle"]
    assert document["differences"]["none"]["regret_s"] == {
        "mean": 21,
        "interval": pytest.approx([21 - 2.484, 21 + 2.484], abs=1e-3),
    }


def test_first_policy_is_the_baseline_without_paper():
    document = summarize_experiment(make_experiment({"age": [9], "none": [30]}))
    assert document["baseline"] == "age"
    assert document["differences"]["none"]["regret_s"] == {"mean": 21, "interval": None}


def test_nan_is_written_as_null(tmp_path):
    write_report(make_experiment({"none": [math.nan, 1], "paper": [1, 2]}), tmp_path)
    document = read_json(tmp_path)
    assert document["policies"]["none"]["regret_s"] is None
    assert document["differences"]["none"]["regret_s"] == {"mean": None, "interval": None}


def test_csv_has_a_self_contained_row_per_run(tmp_path):
    experiment = make_experiment()
    write_report(experiment, tmp_path)
    rows = read_csv(tmp_path)
    assert len(rows) == 9
    expected = {
        "policy": "paper",
        "seed": "2",
        "regret_s": "11",
        "model_sha256": "ab" * 32,
        "node_pss_mb": "",
        "counts.trips": "40",
        "version": summarize_experiment(experiment)["version"],
        "map.sha256": experiment.roads.digest,
        "scenario.radio.range_m": "250.0",
        "scenario.lasts_s": "[600, 1200]",
    }
    assert {column: rows[4][column] for column in expected} == expected


def test_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    write_report(
        make_experiment({INJECTION_TEXT: [-1.5]}, name=INJECTION_TEXT, map_name="@map\nfile"), tmp_path
    )
    (row,) = read_csv(tmp_path)
    assert row["policy"] == row["name"] == row["scenario.note"] == f"'{INJECTION_TEXT}"
    assert row["map.name"] == "'@map\nfile"
    assert row["regret_s"] == "-1.5"


def test_map_name_with_surrogates_is_written(tmp_path):
    write_report(make_experiment({"paper": [1]}, map_name="caf\udce9.osm"), tmp_path)
    assert read_csv(tmp_path)[0]["map.name"] == "caf?.osm"


def test_openstreetmap_is_credited_unless_the_city_is_generated(tmp_path):
    def render_html(map_name):
        return write_report(make_experiment({"paper": [1]}, map_name=map_name), tmp_path).read_text("utf-8")

    assert "openstreetmap.org/copyright" in render_html("porto.osm.pbf")
    assert "If the SUMO network was made from" in render_html("bologna.net.xml")
    assert "openstreetmap.org" not in render_html("generated city")
