import getpass
import json
import os
import shutil
import socket
import subprocess
from contextlib import closing, suppress

import pytest

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.harness.experiments.execution import Execution
from roadword.harness.experiments.experiment import run_experiment
from roadword.harness.fleets import mqtt
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.fleets.processes import ProcessFleet
from roadword.harness.job import Job
from roadword.harness.output.json_export import summarize_experiment
from roadword.harness.scenario import Scenario, load_scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError


@pytest.fixture
def mosquitto(tmp_path):
    program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
    if not (program and shutil.which("mosquitto_passwd")):
        pytest.skip("Mosquitto is not installed")
    port = find_free_port()
    passwords, rules, config_file = tmp_path / "passwords", tmp_path / "acl", tmp_path / "conf"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "lab", "s3cret@word"], check=True)
    rules.write_text("user lab\ntopic readwrite roadword/#\n")
    config_file.write_text(
        f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\npassword_file {passwords}\nacl_file {rules}\n"
    )

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-c", config_file], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def test_broker_restart_does_not_change_the_result(router):
    scenario = load_scenario("accident", vehicles=6, minutes=1, faults={"broker_outage": [[0.5, 0.7]]})
    broker_pids = set()
    inline = run_job(router, Job(scenario, "paper", 1))
    actual = run_job(
        router,
        Job(scenario, "paper", 1, "processes", bus="mqtt"),
        before_step=lambda simulation, fleet: broker_pids.add(fleet.broker.pid),
    )
    assert (actual.metrics, actual.counts) == (inline.metrics, inline.counts)
    assert len(broker_pids) == 2
    for pid in broker_pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_external_broker_carries_concurrent_runs_and_results_omit_the_password(mosquitto, router):
    url = f"mqtt://lab:s3cret%40word@{mosquitto}"
    scenario = load_scenario("accident", vehicles=6, minutes=1, seeds=1, policies=["paper"])
    with closing(ProcessFleet(FleetConfig(router.roads, "age", Scenario(vehicles=2), 9), url)) as other:
        actual = summarize_experiment(
            run_experiment(scenario, execution=Execution.from_options(None, url, None))
        )
        assert other.get_estimates_s({1: [0] * 50_000}) == {1: [router.roads.free_flow_s[0]] * 50_000}
    assert actual["policies"] == summarize_experiment(run_experiment(scenario))["policies"]
    assert (actual["runs"][0]["fleet"], actual["runs"][0]["bus"]) == ("processes", "mqtt")
    assert "s3cret" not in json.dumps(actual)


def test_unusable_broker_fails_at_startup(mosquitto, router, monkeypatch):
    config = FleetConfig(router.roads, "age", Scenario(vehicles=1), 1)
    with pytest.raises(RoadwordError, match=f"^broker {mosquitto}: connection rejected: Not authorized$"):
        ProcessFleet(config, f"mqtt://lab:wrong@{mosquitto}")
    with socket.socket() as closed, pytest.raises(RoadwordError, match="Connection refused"):
        closed.bind(("127.0.0.1", 0))
        ProcessFleet(config, f"mqtt://127.0.0.1:{closed.getsockname()[1]}")
    monkeypatch.setattr(mqtt, "HANDSHAKE_TIMEOUT_S", 3)
    monkeypatch.setenv("ROADWORD_MQTT_PASSWORD", "s3cret@word")
    with pytest.raises(RoadwordError, match="drops elsewhere/#"):
        ProcessFleet(config, f"mqtt://lab@{mosquitto}/elsewhere")
