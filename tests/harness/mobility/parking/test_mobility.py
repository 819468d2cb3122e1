import json

import pytest
from click.testing import CliRunner

from roadword.harness.cli.simulate import simulate
from roadword.harness.job import Job
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.models.cli import train
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import POLICIES
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import sketch_map

CITY = Router(generate_city(blocks=12))


def run_parking(policy="roadword", fleet="inline", router=CITY, **options):
    scenario = load_scenario("parking", **{"vehicles": 4, "minutes": 1} | options)
    return run_job(router, Job(scenario, policy, 1, fleet))


@pytest.mark.parametrize("policy", POLICIES)
def test_every_node_policy_parks(policy):
    assert 0 < run_parking(policy).metrics["parking_search_s"] < 600


def test_both_fleets_give_identical_metrics():
    assert run_parking(fleet="processes").metrics == run_parking().metrics


def test_search_without_a_free_space_counts_as_the_cap():
    ring = sketch_map({1: (0, 0), 2: (100, 0), 3: (0, 100)}, one_way=[(1, 2, 3, 1)])
    result = run_parking(router=Router(ring), parking={"spaces_per_km": 1e-6, "max_search_s": 90})
    assert result.metrics["parking_search_s"] == 90
    assert result.counts["parking_abandoned"] == result.counts["trips"]


def test_drivers_park_despite_gps_noise_and_crashes():
    faults = {"crashes_per_hour": 60, "gps_outages_per_hour": 30}
    result = run_parking(gps={"noise_m": 5}, faults=faults, roadside={"count": 1})
    assert result.counts["parking_abandoned"] < result.counts["trips"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "oracle"}, "oracle runs no applications"),
        ({"mobility": "sumo"}, "SUMO is not supported"),
        ({"node": {}}, "needs the application"),
    ],
)
def test_unsupported_combination_is_an_error(options, message):
    with pytest.raises(RoadwordError, match=message):
        run_parking(**options)


def test_commands_report_search_time_and_train_a_ranker(tmp_path):
    save_map(CITY.roads, tmp_path / "city.map")
    examples, model = str(tmp_path / "examples.csv"), str(tmp_path / "mine.onnx")
    common = ["parking", "--map", str(tmp_path / "city.map"), "--jobs", "1"]
    common += ["--vehicles", "12", "--minutes", "1", "--seeds", "1"]

    def invoke_command(command, *arguments):
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    options = ["--policy", "roadword", "--examples", examples, "--out", str(tmp_path / "first")]
    assert "Search" in invoke_command(simulate, *common, *options)
    invoke_command(
        train, examples, "-o", model, "--model", "logistic", "--features", "age_s,parking.available"
    )
    options = ["--policy", f"roadword:{model}", "--json", "--out", str(tmp_path / "second")]
    [metrics] = json.loads(invoke_command(simulate, *common, *options))["policies"].values()
    assert metrics["parking_search_s"] > 0
    assert "parking_search_s" in (tmp_path / "second" / "results.csv").read_text()
    assert "Time to find parking" in next((tmp_path / "second").glob("*.html")).read_text()
