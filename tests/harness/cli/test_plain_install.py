"""Tests a plain `pip install .`, by blocking the imports of every extra in all processes."""

import json
import os
import subprocess

import pytest

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND

EXTRA_MODULES = (
    "amqtt dask distributed duckdb libsumo llvmlite networkx numba onnx pymoo shapely sklearn sumo"
)
SMALL_RUN = "--vehicles", "3", "--minutes", "1", "--seeds", "1"


@pytest.fixture
def run_command(tmp_path):
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({EXTRA_MODULES.split()}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    return lambda *arguments: subprocess.run(
        [*ROADWORD_COMMAND, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize("arguments", [("rough", "--jobs", "2"), ("accident", "--fleet", "processes")])
def test_simulate_needs_no_extra(run_command, arguments):
    result = run_command("simulate", *arguments, *SMALL_RUN, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["policies"]["roadword"]["trip_s"] > 0


def test_command_names_its_missing_extra(run_command):
    assert "needs the 'train' extra" in run_command("reproduce").stderr
