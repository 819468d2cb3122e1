import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from roadword.harness.reproduce.claim_checks import NOT_REPRODUCED, REPRODUCED, UNCLEAR, check_claims
from roadword.harness.reproduce.experiment import Reproduction
from roadword.harness.reproduce.learning import (
    AS_DESCRIBED,
    ESTIMATOR_PARAMETERS,
    LARGER,
    SMALLER,
    LearningResults,
    Percentiles,
)
from roadword.harness.results import Experiment, RunResult
from roadword.node.cli.main import main
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map


def run_reproduce(*options):
    return CliRunner().invoke(main, ["reproduce", *map(str, options)])


def test_writes_html_and_json_reports(tmp_path):
    small, large = tmp_path / "<i>small.map", tmp_path / "large.map"
    save_map(generate_city(blocks=8), small)
    save_map(generate_city(blocks=10), large)
    sizes = ["--epochs", 2, "--draws", 3, "--seeds", 2, "--vehicles", 5, "--minutes", 2, "--jobs", 1]
    result = run_reproduce("--map", large, "--map", small, *sizes, "--out", tmp_path, "--json")
    document = json.loads(result.stdout)
    assert document == json.loads((tmp_path / "results.json").read_text())
    regions = [(region["name"], region["vehicles"]) for region in document["regions"]]
    assert regions == [(small.name, 100), (large.name, 250)]
    assert document["learning"]["examples"] == 2 * 350 * 101
    tree = document["learning"]["accuracy"]["tree"]
    assert tree["shuffled"] > tree["grouped"] + 0.1
    assert document["dissemination"]["map"]["name"] == small.name
    assert list(document["dissemination"]["policies"]) == ["paper", "trafficinfo", "random"]
    assert len(list(tmp_path.glob("runs/*"))) == 6  # cached runs, for resuming
    page = (tmp_path / "report.html").read_text()
    assert "&lt;i&gt;small.map" in page and small.name not in page
    assert f"{tree['grouped']:.1%}" in page and "96.22%" in page


def test_unusable_maps_are_rejected(tmp_path):
    ring = tmp_path / "ring.map"
    save_map(sketch_map({1: (0, 0), 2: (100, 0), 3: (0, 100)}, one_way=[(1, 2, 3, 1)]), ring)
    assert "--map must be passed twice" in run_reproduce("--map", ring).stderr
    result = run_reproduce("--map", ring, "--map", ring, "--epochs", 1, "--draws", 1, "--out", tmp_path)
    assert "in which a report changes the route" in result.stderr


@pytest.fixture
def published_results():
    values = {"age_periods": -0.0322, "distance_s": -0.02, "highway": 0.777, "intercept": 4.5168}
    values |= {"accuracy": 0.83, "positives": 7677}
    percentiles = {key: Percentiles(value, value - 0.001, value + 0.001, 9) for key, value in values.items()}
    accuracy = {
        kind: {"shuffled": 0.96 if kind == "tree" else 0.83, "grouped": 0.8} for kind in ESTIMATOR_PARAMETERS
    }
    variants = {name: dict(percentiles) for name in (AS_DESCRIBED, SMALLER, LARGER)}
    return Reproduction([], [], 25, 9, 1, LearningResults(883_750, 7677, 150, accuracy, variants), None)


def test_verdicts_depend_on_results(published_results):
    assert {check.verdict for check in check_claims(published_results)} == {REPRODUCED}
    assert [check.verdict for check in check_claims(replace(published_results, epochs=5))].count(UNCLEAR) == 1
    published_results.learning.accuracy["svm"]["shuffled"] = 0.72
    published_results.learning.variants[AS_DESCRIBED] |= {
        "intercept": Percentiles(3, 2, 4, 41),
        "highway": None,
    }
    published_results.learning.variants[AS_DESCRIBED] |= {
        "distance_s": Percentiles(-0.012, -0.019, -0.011, 5)
    }
    assert {
        check.claim: check.verdict for check in check_claims(published_results) if check.verdict != REPRODUCED
    } == {
        "Four learners score 83-84%": NOT_REPRODUCED,
        "Those four score alike": NOT_REPRODUCED,
        "Distance has the coefficient -0.02": UNCLEAR,
        "Highway has the coefficient 0.777": UNCLEAR,
        "Intercept has the coefficient 4.5168": NOT_REPRODUCED,
    }


def test_win_requires_interval_that_excludes_zero(published_results):
    times_s = {"paper": [10, 20, 30], "slower": [15, 25, 36], "faster": [5, 15, 24], "noisy": [30, 10, 40]}
    runs = [
        RunResult(
            policy,
            seed,
            "inline",
            None,
            {"trip_s": time_s, "path_difference_s": time_s},
            {},
            1,
            1,
            1,
            None,
            [],
        )
        for policy, values in times_s.items()
        for seed, time_s in enumerate(values)
    ]
    experiment = Experiment("accident", {}, "map", None, dict.fromkeys(times_s, ""), runs, 1)
    verdicts = [
        check.verdict for check in check_claims(replace(published_results, experiment=experiment))[-6:]
    ]
    assert verdicts == [REPRODUCED, REPRODUCED, NOT_REPRODUCED, NOT_REPRODUCED, UNCLEAR, UNCLEAR]
