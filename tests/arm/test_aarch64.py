"""Results on 64-bit ARM equal the host's."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
from support.vehicle_fixture import RING, ROADS, encode_rmc

from roadword.harness.bench.daemon.load_generator import interpolate_fixes
from roadword.node.aura import Memory
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import find_segment_between

MAIN_SCRIPT = "from roadword.node.cli.main import main; main()"
SEARCH_SCRIPT = """
import pickle, sys
from roadword.node.aura import VECTOR_PATH
results = [memory.search(**options) for memory, options in pickle.load(sys.stdin.buffer)]
pickle.dump((VECTOR_PATH, results), sys.stdout.buffer)
"""


def test_replay_equals_the_hosts(run_python, tmp_path):
    save_map(ROADS, tmp_path / "ring.map")
    segments = [find_segment_between(ROADS, *ends) for ends in pairwise(RING)]
    trace_paths = [tmp_path / f"van-{index}.nmea" for index in range(2)]
    for path, speed_mps in zip(trace_paths, (10, 8), strict=True):
        fixes = interpolate_fixes(ROADS, segments, speed_mps)
        path.write_bytes(b"".join(encode_rmc(fix, utc_s) for utc_s, fix in enumerate(fixes, 1_790_000_000)))
    arguments = "-c", MAIN_SCRIPT, "replay", *trace_paths, "--map", tmp_path / "ring.map", "--json"
    arm_result, host_result = (json.loads(run_python(machine, *arguments)) for machine in ("arm", "host"))
    assert arm_result == host_result
    assert arm_result["reports"] > 0 and arm_result["frames_delivered"] > 0


def test_simulation_equals_the_hosts(run_python, tmp_path):
    options = "--vehicles 20 --minutes 3 --seeds 1 --jobs 1 --policy paper --policy roadword --json"
    results = {}
    for machine in "arm", "host":
        output = run_python(
            machine, "-c", MAIN_SCRIPT, "simulate", *options.split(), "--out", tmp_path / machine
        )
        results[machine] = json.loads(output)["runs"]
    assert [run["counts"]["frames_delivered"] > 0 for run in results["arm"]] == [True, True]
    for arm_run, host_run in zip(results["arm"], results["host"], strict=True):
        assert arm_run["counts"] == host_run["counts"]
        assert arm_run["metrics"] == pytest.approx(host_run["metrics"], rel=1e-6)  # float32 rounding differs


def test_neon_search_equals_the_matrix_product(run_python):
    rng = np.random.default_rng(0)
    records = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 21)) / 3
    records[rng.random(records.shape) < 0.02] = np.nan
    cases = [
        (Memory(bins).fit(records[30:]), {"queries": records[:30], **options})
        for bins in (15, 32, 255)
        for options in ({}, {"mask": rng.random(21) < 0.3}, {"weights": rng.integers(256, size=21)})
    ]
    vector_path, results = pickle.loads(run_python("arm", "-c", SEARCH_SCRIPT, stdin=pickle.dumps(cases)))
    assert vector_path == "NEON"
    for (memory, options), (scores, ids) in zip(cases, results, strict=True):
        sums = memory.query_vector(options.pop("queries"), **options).astype(float) @ memory.matrix()
        np.testing.assert_array_equal(ids, np.argsort(-sums, kind="stable")[:, :10])
        np.testing.assert_array_equal(scores, np.take_along_axis(sums, ids, 1))
