import pytest
from support.sweeps import write_sweep_file

from roadword.harness import api
from roadword.node.common.errors import RoadwordError


@pytest.fixture
def scenario_file(tmp_path):
    return write_sweep_file(tmp_path)


class Newest:
    def score(self, candidates):
        return -candidates["age_s"]


def test_simulate_accepts_every_ranker_form(scenario_file):
    batch_sizes = []
    rankers = {
        "class": Newest,
        "object": Newest(),
        "function": lambda candidates: -candidates["age_s"],
        "file": f"{scenario_file.with_name('mine.py')}:Newest",
        "Oldest": lambda candidates: batch_sizes.append(len(candidates)) or candidates["age_s"],
    }
    options = {"vehicles": 12, "minutes": 3, "seeds": 1, "node": {"broadcast_reports": 1}}
    means = api.simulate(
        scenario_file, rankers=rankers, protocol="paper", out=scenario_file.parent, **options
    )["policies"]
    assert list(means) == ["none", "paper:mine.py:Newest", *rankers]
    assert means["class"] == means["object"] == means["function"] == means["file"] != means["none"]
    assert max(batch_sizes) > 1
    assert scenario_file.with_name("report.html").exists()
    with pytest.raises(RoadwordError, match="in a file"):
        api.simulate(rankers=rankers, fleet="processes")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vehicels": 3}, "options: vehicels: unknown key"),
        ({"map": 3}, "options: map: expected"),
        ({"seeds": range(3)}, "options: seeds: cannot be swept"),
        ({"lines": [{"buses": 2}]}, r"options: lines\[0\]: "),
        ({"rankers": [Newest]}, "rankers: expected a dict"),
        ({"rankers": {"own": Newest}, "protocol": "gossip"}, "unknown protocol 'gossip'"),
        ({"jobs": "2"}, "jobs: expected an integer"),
        ({"scenario": "."}, "no such file or built-in scenario"),
        ({"out": __file__}, "File exists"),
    ],
)
def test_simulate_names_the_invalid_argument(arguments, message):
    with pytest.raises(RoadwordError, match=message):
        api.simulate(**arguments)


def test_sweep_stores_no_runs_of_an_in_memory_ranker(scenario_file):
    out = scenario_file.parent / "out"
    rows = api.sweep(
        scenario_file,
        rankers={"own": Newest},
        policies=["none"],
        seeds=1,
        node={"range_m": [50, 90]},
        out=out,
    )
    assert [(row["vehicles"], row["node.range_m"], row["policy"]) for row in rows] == [
        (vehicles, range_m, policy)
        for vehicles in (3, 5)
        for range_m in (50, 90)
        for policy in ("none", "own")
    ]
    assert (out / "results.json").exists() and not (out / "runs").exists()


def test_simulate_runs_a_ranker_alone_and_names_it_on_failure(scenario_file):
    with pytest.raises(RoadwordError, match=r":wet failed: KeyError: 'rain'"):
        api.simulate(
            scenario_file,
            rankers={"wet": lambda candidates: candidates["rain"]},
            protocol="paper",
            policies=[],
            vehicles=3,
        )
