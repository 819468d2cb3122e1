import csv
import json
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from support.sweeps import RANKER, write_sweep_file

from roadword.harness.cli.simulate import simulate
from roadword.harness.experiments.execution import Execution
from roadword.harness.experiments.sweeps.grid import load_grid
from roadword.harness.experiments.sweeps.runner import run_sweep
from roadword.node.common import dask_client
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map

SERIAL_EXECUTION = Execution(jobs=1)


@pytest.fixture
def scenario_file(tmp_path):
    return write_sweep_file(tmp_path)


def run_file(scenario_file, out="out", execution=SERIAL_EXECUTION, progress=float, **options):
    return run_sweep(load_grid(scenario_file, **options), scenario_file.parent / out, execution, progress)


def list_metrics(sweep):
    return [
        (values, run.policy, run.seed, run.metrics)
        for values, experiment in sweep.points
        for run in experiment.runs
    ]


def test_an_interrupted_sweep_resumes_to_the_same_result(scenario_file):
    def interrupt(fraction):
        if fraction > 3 / 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_file(scenario_file, progress=interrupt)
    run_files = sorted(scenario_file.parent.glob("out/runs/*"))
    assert len(run_files) == 3
    run_files[0].write_text('{"format": 1, "ru')
    resumed = run_file(scenario_file, execution=Execution(jobs=2))
    assert (resumed.reused_count, run_file(scenario_file).reused_count) == (2, 8)
    assert list_metrics(resumed) == list_metrics(run_file(scenario_file, "fresh"))


def test_runs_are_reused_only_if_their_inputs_are_unchanged(scenario_file):
    run_file(scenario_file)
    assert run_file(scenario_file, seeds=3, vehicles=[5, 4]).reused_count == 4
    assert run_file(scenario_file, accident={"slowdown": 4}).reused_count == 0
    scenario_file.with_name("mine.py").write_text(RANKER.replace("-candidates", "1 / 0 * candidates"))
    with pytest.raises(RoadwordError, match="ZeroDivisionError"):
        run_file(scenario_file)
    scenario_file.with_name("mine.py").write_text(RANKER)
    assert run_file(scenario_file).reused_count == 8
    save_map(generate_city(blocks=7), scenario_file.with_name("town.map"))
    assert run_file(scenario_file).reused_count == 0


def test_ranker_modified_during_a_sweep_raises(scenario_file):
    with pytest.raises(RoadwordError, match="changed during the experiment"):
        run_file(
            scenario_file,
            progress=lambda fraction: scenario_file.with_name("mine.py").write_text(RANKER + "# edited"),
        )


def test_dask_cluster_gives_the_same_result_and_propagates_errors(scenario_file):
    with LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        on_cluster = Execution(scheduler=cluster.scheduler_address)
        options = ["--scheduler", cluster.scheduler_address, "--out", str(scenario_file.with_name("cluster"))]
        assert CliRunner().invoke(simulate, [str(scenario_file), *options]).exit_code == 0
        resumed = run_file(scenario_file, "cluster")
        assert (resumed.reused_count, list_metrics(resumed)) == (8, list_metrics(run_file(scenario_file)))
        scenario_file.with_name("mine.py").write_text(RANKER.replace("-candidates", "1 / 0 * candidates"))
        with pytest.raises(RoadwordError, match="ZeroDivisionError"):
            run_file(scenario_file, "cluster", on_cluster)


def test_unreachable_scheduler_raises(scenario_file, monkeypatch):
    monkeypatch.setattr(dask_client, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as closed, pytest.raises(RoadwordError, match="no Dask scheduler at"):
        closed.bind(("127.0.0.1", 0))
        run_file(scenario_file, execution=Execution(scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}"))


def test_command_writes_a_csv_and_resumes_in_the_same_directory(scenario_file, monkeypatch):
    (working_directory := scenario_file.parent / "working_directory").mkdir()
    monkeypatch.chdir(working_directory)
    first, second = (
        CliRunner().invoke(simulate, [str(scenario_file), "--jobs", "1", *arguments])
        for arguments in ([], ["--json"])
    )
    assert "Equipped" in first.stdout
    document = json.loads(second.stdout)
    assert (document["axes"], document["reused_runs"]) == (["vehicles"], 8)
    with Path("roadword-results/fleet-sweep/results.csv").open() as text:
        rows = list(csv.DictReader(text))
    assert [list(row.values())[:3] for row in rows] == [
        [vehicles, policy, seed]
        for vehicles in "35"
        for seed in "12"
        for policy in ("none", "paper:mine.py:Newest")
    ]
    assert float(rows[-1]["trip_s"]) == document["points"][1]["runs"][-1]["metrics"]["trip_s"]
