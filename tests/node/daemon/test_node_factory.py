"""A user's application and strategy on a device."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.osm import format_osm, format_town

from roadword.harness.bench.polling import wait_until
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Config, load_config
from roadword.node.daemon.node_factory import load_node_factory
from roadword.node.daemon.storage.snapshot_store import read_snapshot
from roadword.node.replay.recording_player import replay_recording
from roadword.node.roads.access import PROFILES

URL = "/api/applications/hazards"
USER_CODE = """
from roadword.node.application import VehicleApplication
from roadword.node.plugins.newest import NewestStrategy

class Strategy(NewestStrategy):
    pass

class Hazards(VehicleApplication):
    name, kinds, input_type = "hazards", frozenset({40}), int

    def initialize_state(self):
        self.values, self.last_input = [], b""

    def handle_input(self, now, data):
        self.last_input = b"%d" % data
        self.vehicle.create_report(now, 0, 40, 100 // data)

    def apply_report(self, report, *arguments, **options):
        self.values.append(report.travel_ds)
        return 30.0

    def get_output(self, now):
        return {"version": 1, "values": self.values, "last_input": int(self.last_input or 0)}

    def dump_state(self):
        return self.last_input

    def load_state(self, state):
        self.last_input = state
"""


@pytest.fixture
def node(create_vehicle):
    node = create_vehicle(policy="user.py:Strategy", record={"enabled": True})
    node.configure(node={"applications": {'"user.py:Hazards"': {}}})
    node.configure(position={"source": "fixed", **node.get_point(3, 50)})
    write_user_code(node)
    return node


def write_user_code(node, old="", new=""):
    node.file.with_name("user.py").write_text(USER_CODE.replace(old, new))


def invoke_command(node, command, *options):
    return CliRunner().invoke(main, [command, str(node.file), *options])


def test_application_survives_reload_and_restart_and_replays(node, monkeypatch):
    assert "application hazards" in invoke_command(node, "check").output
    recording = Path(node.start().get_status()["recording"])
    assert "hazards" in invoke_command(node, "status").output
    assert node.request("POST", URL, "4") == (200, {})
    expected = {"version": 1, "values": [25], "last_input": 4}
    assert node.get(URL) == expected
    [feature] = node.get("/api/reports")["features"]
    assert feature["properties"].items() >= {"kind": "hazards", "kind_id": 40, "value": 25}.items()
    wait_until(lambda: node.get_counter("frames_sent"))

    write_user_code(node, '"version": 1', '"version": 2')
    assert json.loads(invoke_command(node, "reload", "--json").stdout)["applications"] == ["hazards"]
    assert node.get(URL) == expected | {"version": 2}
    assert node.stop() == 0
    assert node.start().get(URL) == expected | {"version": 2}

    monkeypatch.chdir(node.file.parent)
    monkeypatch.setenv("ROADWORD_TRUST_RECORDING", "1")
    summary = replay_recording(recording)
    assert summary["same_outputs"] and summary["reports"] == 1


def test_invalid_requests_are_rejected(node):
    node.start()
    for status, body, headers in [
        (400, "{", {}),
        (400, b'"\xff"', {}),
        (400, "9" * 30, {}),
        (422, '"text"', {}),
        (422, "0", {}),  # raises in the application
        (403, "4", {"origin": "null"}),
        (413, None, {"content_length": "999999"}),
    ]:
        assert node.request("POST", URL, body, **headers)[0] == status, body
    assert node.request("GET", f"{URL}x")[0] == node.request("POST", f"{URL}x", "4")[0] == 404
    assert node.get(URL)["values"] == [] and "Traceback" not in node.log


def test_exception_in_user_code_does_not_lose_database(node):
    node.start().request("POST", URL, "4")
    write_user_code(node, "self.last_input = state", "1 / 0")
    assert invoke_command(node, "reload").exit_code == 1
    assert "ZeroDivisionError" in node.get_status()["warnings"]["reload"] and node.get(URL)["values"] == [25]
    assert node.stop() == 0
    expected = read_snapshot(node.paths.database)
    assert len(expected.reports) == 1

    node.launch()
    assert node.process.wait(60) == 1
    write_user_code(
        node,
        "def dump_state(self):",
        "def handle_timer(self, now):\n        1 / 0\n    def dump_state(self):\n        1 / 0",
    )
    node.launch()
    assert node.process.wait(60) == 1
    assert read_snapshot(node.paths.database) == expected and "Traceback" not in node.log

    write_user_code(node, 'self.values, self.last_input = [], b""', "1 / 0")
    result = invoke_command(node, "check")
    assert result.exit_code == 1 and "ZeroDivisionError" in result.output


def test_profile_sets_the_vehicle_and_needs_a_map_with_its_limits(tmp_path):
    def load_factory(map_name, vehicle, previous=None):
        (file := tmp_path / "roadword.toml").write_text(
            f'map = "{map_name}"\npolicy = "none"\n[radio]\ninterface = "lo"\n[vehicle]\n{vehicle}'
        )
        return load_node_factory(*load_config(file, Config), previous)

    (tmp_path / "town.osm").write_text(format_osm(format_town("hgv=no")))
    truck = load_factory("town.osm", 'profile = "Truck"\nweight_t = 7.5')
    assert truck.router.vehicle == truck.spec.create_router(truck.roads).vehicle
    assert truck.router.vehicle == ("truck", 4, 7.5, 2.55, 16.5, 7.5)
    assert load_factory("town.osm", "", truck).router.vehicle == PROFILES["car"]
    with pytest.raises(RoadwordError, match="profile"):
        load_factory("town.osm", 'profile = "lorry"')
    with pytest.raises(RoadwordError, match=r"village\.graphml: the map has no maxheight data"):
        load_factory(Path(__file__).parents[1] / "roads/samples/village.graphml", "height_m = 3")
