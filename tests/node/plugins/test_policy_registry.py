import os
import subprocess
import sys

import numpy as np
import pytest

from roadword.node.application import RoadRankingContext
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import ROW_DTYPE, Candidates
from roadword.node.plugins.policy_registry import POLICIES, list_user_code, load_policy
from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.network import RoadType
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.settings import NodeSettings
from roadword.node.traffic.features import FEATURES


@pytest.fixture
def candidates():
    """A street 20 s ahead, measured now; a highway 50 s ahead, measured 10 minutes ago."""
    junctions = {1: (0, 0), 2: (100, 0), 3: (300, 0), 4: (600, 0), 5: (900, 0)}
    highway = Road((4, 5), road_type=RoadType.MOTORWAY, backward_kph=0)
    roads = sketch_map(junctions, one_way=[(1, 2, 3, 4)], roads=[highway])
    now_s = 1_700_000_000
    rows = [
        (1, 0, now_s, 1, 0, 0, find_segment_between(roads, 3, 4), 0, 0, 0, 0, 0),
        (2, 0, now_s - 600, 1, 0, 0, find_segment_between(roads, 4, 5), 0, 0, 0, 0, 0),
    ]
    return Candidates(
        np.array(rows, ROW_DTYPE),
        RoadRankingContext(now_s, 7, 10, FEATURES, Router(roads), find_segment_between(roads, 1, 2)),
    )


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("age", [1, 1 / 600]),
        ("trafficinfo", [1 / 21, 1 / 650]),
        ("paper", [-0.02 * 20 - 0.3885 + 4.9053, -0.0322 * 2 - 0.02 * 50 + 0.3885 + 4.9053]),
    ],
)
def test_built_in_rankers_match_their_formulas(candidates, name, scores):
    assert load_policy(name).ranker.score(candidates) == pytest.approx(scores, rel=1e-6)


def test_random_ranker_is_unbiased(candidates):
    ranker, win_count = load_policy("random").ranker, 0
    for candidates.viewpoint.salt in np.random.default_rng(0).integers(2**63, size=400).tolist():
        win_count += ranker.score(candidates).argmax()
    assert 160 < win_count < 240


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    code = """
import os, sys
def audit_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(audit_import)
import roadword.node.plugins.policy_registry
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"


@pytest.mark.parametrize("name", POLICIES)
def test_built_in_policies_load_by_name_without_user_code(name):
    assert load_policy(f" {name.upper()} ").radio == (name not in ("none", "solo"))
    assert list_user_code(name, NodeSettings()) == []


@pytest.mark.parametrize(
    ("spec", "estimator", "ranker"),
    [
        ("user_plugins.py:Eager", "TravelTimeEstimator", "OnnxRanker"),
        ("user_plugins:Eager:age", "TravelTimeEstimator", "AgeRanker"),
        ("user_plugins:PROTOCOL", "NewestEstimator", "RandomRanker"),
        ("user_plugins.py:PROTOCOL:age", "NewestEstimator", "AgeRanker"),
    ],
)
def test_strategies_and_protocols_load_from_a_module_or_a_file(
    network, write_plugin, spec, estimator, ranker
):
    policy = load_policy(spec)
    assert (policy.estimator.__name__, type(policy.ranker).__name__) == (estimator, ranker)
    assert list_user_code(spec, NodeSettings()) == [spec.removesuffix(":age")]
    sender, receiver = (network.create_node(name, policy) for name in "ab")
    network.drive_segment(sender, network.short, -319, 1)
    network.exchange_frames([sender, receiver], 1, 3)
    assert receiver.travel_times_s[network.short] > 200


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("best", "unknown policy 'best'; choose from roadword, solo"),
        ("solo:age", "unknown policy 'solo:age'"),
        ("user_plugins.py", "unknown policy .* file.py:Strategy"),
        ("user_plugins.py:Absent", "cannot be loaded: user_plugins.py defines no Absent"),
        ("absent.py:Eager", "cannot be loaded: FileNotFoundError"),
        ("absent:Eager", "cannot be loaded: .*No module named 'absent'"),
        ("user_plugins.py:Hazards", r"must be a subclass of .*\.DisseminationStrategy"),
        ("user_plugins.py:Eager:best", "unknown ranker 'best'"),
    ],
)
def test_invalid_policy_is_rejected_in_one_line(write_plugin, spec, message):
    with pytest.raises(RoadwordError, match=rf"\A.*{message}.*\Z"):
        load_policy(spec)


def test_exception_in_a_strategy_is_one_line_with_its_location(network, write_plugin):
    spec = write_plugin("Eager", "def should_flood(self, *_): raise ValueError('two\\nlines')")
    node = network.create_node(policy=load_policy(spec))
    with pytest.raises(RoadwordError, match=rf"^policy {spec} failed at line \d+: ValueError: two lines$"):
        network.drive_segment(node, network.short, -319, 1)
