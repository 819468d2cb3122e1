import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from roadword.harness.bench.polling import wait_until
from roadword.harness.cli.simulate import simulate
from roadword.harness.experiments.sweeps.grid import PRESETS
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.results import METRICS
from roadword.harness.scenario import BUILT_IN
from roadword.node.cli.main import main
from roadword.node.plugins.policy_registry import POLICIES
from roadword.node.roads.mapfile import save_map
from roadword.node.training_data import read_examples

ROADWORD = str(Path(sys.executable).with_name("roadword"))
SMALL_RUN = shlex.split("simulate incidents --vehicles 8 --minutes 2 --policy Paper --policy oracle")


def run_command(*arguments, cwd):
    return subprocess.run([ROADWORD, *arguments], cwd=cwd, capture_output=True, text=True, timeout=120)


def test_json_output_is_independent_of_the_job_count(tmp_path):
    serial, parallel = (
        json.loads(run_command(*SMALL_RUN, "--seeds", "2", "--jobs", jobs, "--json", cwd=tmp_path).stdout)
        for jobs in "12"
    )
    assert serial["policies"] == parallel["policies"]
    assert set(serial["policies"]["paper"]) >= set(METRICS)
    reports = [
        sorted(file.name for file in directory.iterdir()) for directory in tmp_path.glob("roadword-results/*")
    ]
    assert len(reports) == 2 and reports[0] == reports[1]
    assert {"report.html", "results.csv", "results.json", "trips.csv", "delivery.csv"} < set(reports[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["acident"], "acident: no such file or built-in scenario"),
        (["--map", "none.osm"], "none.osm: No such file"),
        (["--policy", "best"], "unknown policy 'best'"),
        (["--policy", "mine.py:Mine"], "mine.py:Mine cannot be loaded"),
        (["--vehicles", "0"], "vehicles: expected a"),
    ],
)
def test_invalid_input_prints_a_one_line_error(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["simulate", *arguments])
    [line] = result.stderr.splitlines()
    assert message in line
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (1, "", [])


def test_examples_use_the_requested_label_function_and_seed(router, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_map(router.roads, Path("town.map"))
    arguments = (
        "simulate --map town.map --policy age --vehicles 8 --minutes 1 --seeds 1 --first-seed 7 --json"
    )
    result = CliRunner().invoke(main, f"{arguments} --examples e.csv --goal path-change")
    examples = read_examples([Path("e.csv")])
    assert (json.loads(result.stdout)["seeds"], examples.goal) == ([7], "path-change")
    assert len(examples) > 0
    assert f"Added {len(examples):,} examples" in result.stderr


def test_the_help_names_every_scenario_sweep_and_policy():
    assert {*BUILT_IN, *PRESETS, *POLICIES, *REFERENCE_POLICIES} <= set(re.findall(r"[\w-]+", simulate.help))


def list_processes_in(directory):
    """Return the /proc links of the processes whose working directory is `directory`."""
    return [link for link in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(link) == str(directory)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("jobs", "signal_number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)]
)
def test_interrupted_run_leaves_no_processes_or_files(tmp_path, jobs, signal_number):
    command = [ROADWORD, *f"simulate --fleet processes --vehicles 5 --minutes 600 --jobs {jobs}".split()]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(list(tmp_path.glob("roadword-*/*.sqlite"))) == 5 * jobs)
        (os.killpg if signal_number == signal.SIGINT else os.kill)(
            process.pid, signal_number
        )  # a terminal signals the whole group
        _, stderr = process.communicate(timeout=60)
    wait_until(lambda: not list_processes_in(tmp_path))
    assert not list(tmp_path.glob("roadword-*"))
    assert "Traceback" not in stderr
    if signal_number == signal.SIGINT:
        assert (process.returncode, stderr.splitlines()[-1]) == (130, "Interrupted.")
