"""Revocation, updates and the office, through a real Mosquitto with the documented ACL."""

import asyncio
import json
import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from support.browser import expect_text, launch_browser, open_page
from support.mosquitto import Mosquitto
from support.office import OfficeFixture, run_command
from support.vehicle_fixture import JUNCTIONS, RING, ROADS

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND, find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.node.daemon.fleet.update_files import hash_file
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.daemon.mqtt.endpoint import Endpoint
from roadword.node.daemon.mqtt.file_transfer import CHUNK_BYTES, download_file, upload_file
from roadword.node.office.config import load_office
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map
from roadword.node.security.encryption import Keyring
from roadword.node.security.keys import write_secret

ACL = re.search(r"```\n(pattern .*?)```", (Path(__file__).parents[4] / "docs/mqtt.md").read_text(), re.S)[1]


@pytest.fixture
def broker(tmp_path, certificate, start_program):
    return Mosquitto(tmp_path, certificate, start_program, ACL, ["office", "a", "b"])


def get_mqtt_table(broker, name):
    table = {"host": "127.0.0.1", "port": broker.port, "ca_file": str(broker.certificate)}
    return table | {"name": name, "username": name}


@pytest.fixture
def office(tmp_path, broker):
    office = OfficeFixture(tmp_path / "office")
    with (office.directory / "roadword.toml").open("a") as file:
        file.write("[mqtt]\n")
        file.writelines(
            f"{key} = {json.dumps(value)}\n" for key, value in get_mqtt_table(broker, "office").items()
        )
    write_secret(office.directory / "secrets/mqtt.password", "pass word")
    return office


@pytest.fixture
def create_node(create_vehicle, office, broker):
    def create(name, **settings):
        node = create_vehicle(name, mqtt=get_mqtt_table(broker, name) | settings)
        write_secret(node.paths.get_secret_path("mqtt.password"), "pass word")
        return office.enroll_node(node)

    return create


def get_fleet(node):
    return node.get_status()["fleet"]


def test_a_rollout_reaches_the_canary_first_and_a_failed_update_changes_nothing(
    tmp_path, office, create_node
):
    canary, other = create_node("a"), create_node("b")
    other.launch()
    canary.start()
    save_map(new_roads := sketch_map(JUNCTIONS, one_way=[RING]), new_map := tmp_path / "new.map")
    (settings := tmp_path / "settings.toml").write_text("[node]\ndatabase_reports = 1\n")
    model = SHIPPED_MODELS / "roadword.onnx"
    office.run("update", "--map", new_map, "--model", model, "--settings", settings, "--device", "a")
    wait_until(lambda: len(get_fleet(canary)["update"]["files"]) == 3)
    status = canary.get_status()
    assert (status["map"]["digest"], status["policy"]["model_sha256"]) == (new_roads.digest, hash_file(model))
    wait_until(other.poll_status)
    wait_until(lambda: get_fleet(other)["manifest_version"] == 2)
    assert other.get_status()["map"]["digest"] == ROADS.digest

    settings.write_text('[node]\ngoal = "no such goal"\n')
    office.run("update", "--settings", settings, "--device", "a")
    wait_until(lambda: get_fleet(canary)["update"]["state"] == "failed")
    assert "no such goal" in canary.get_status()["warnings"]["update"]
    assert get_fleet(canary)["update"]["files"] == status["fleet"]["update"]["files"]

    office.run("update", "--unset", "settings", "--device", "a")
    office.run("update", "--promote")
    expected = {"map": hash_file(new_map), "model": hash_file(model)}
    wait_until(lambda: all(get_fleet(node)["update"]["files"] == expected for node in (canary, other)))
    assert "update" not in canary.get_status()["warnings"]
    assert {path.name for path in (office.directory / "files").iterdir()} == set(expected.values())

    other.stop()
    office.run("revoke", "a")
    wait_until(lambda: get_fleet(canary)["revoked"])
    other.start()
    wait_until(lambda: get_fleet(other)["manifest_version"] == office.registry.version)
    wait_until(lambda: other.get_status()["map"]["digest"] == new_roads.digest)


async def test_a_download_resumes_with_the_first_incomplete_chunk(tmp_path, office):
    (source := tmp_path / "source").write_bytes(content := os.urandom(10 * CHUNK_BYTES + 5))
    file = office.registry.authority.describe_file(hash_file(source), len(content))
    (partial := tmp_path / "partial").write_bytes(content[: 7 * CHUNK_BYTES] + b"torn write")
    config, paths = load_office(office.directory)
    async with Endpoint(config.mqtt, paths).connect("test", persistent=False) as connection:
        await upload_file(connection, "roadword", file, source)
        await asyncio.wait_for(download_file(connection, "roadword", file, partial), 30)
        assert connection.received_count == 4
    assert partial.read_bytes() == content


def test_an_interrupted_deletion_of_chunks_is_finished_by_the_next_publication(tmp_path, office, monkeypatch):
    (settings := tmp_path / "settings.toml").write_text("[node]\nrange_m = 400\n")
    office.run("update", "--settings", settings)
    publish, deleted_topics = Connection.publish, []

    async def fail_first_deletion(connection, topic, payload, *options):
        if not payload:
            deleted_topics.append(topic)
            if len(deleted_topics) == 1:
                raise ConnectionError("the connection was lost")
        await publish(connection, topic, payload, *options)

    monkeypatch.setattr(Connection, "publish", fail_first_deletion)
    office.run("update", "--unset", "settings", exit_code=1)
    office.run("publish")
    assert deleted_topics == [f"roadword/files/{hash_file(settings)}/0"] * 2
    assert not any((office.directory / "files").iterdir())


def test_a_revocation_that_the_broker_drops_is_reported_and_stays_issued(office, monkeypatch):
    monkeypatch.setattr("roadword.node.office.publisher.READ_BACK_TIMEOUT_S", 0.3)
    file = office.directory / "roadword.toml"
    file.write_text(file.read_text().replace('\nusername = "office"', '\nusername = "a"'))
    office.enroll("b")
    assert "issued, but not published: the broker dropped" in office.run("revoke", "b", exit_code=1)
    assert office.registry.version == 2


def test_the_office_shows_devices_destinations_and_travel_times(tmp_path, office, broker, create_node):
    node = create_node("a", remote_destinations=True, publish_position=True)
    office.enroll("b")
    office.run("update", "--map", tmp_path / "ring.map")
    url = f"http://127.0.0.1:{find_free_port()}/"

    def fetch(path, **headers):
        with urlopen(Request(url + path, headers=headers), timeout=60) as response:
            return json.load(response) if path.startswith("api") else response.read().decode()

    def get_device():
        return next(device for device in fetch("api/devices")["devices"] if device["name"] == "a")

    with ExitStack() as stack:
        command = [*ROADWORD_COMMAND, "fleet", "serve", office.directory, "--listen", url[7:-1]]
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        stack.callback(server.terminate)
        node.start().drive(node.create_fixes(1, 2)[:3])
        assert any(b"ready" in line for line in server.stderr)
        wait_until(lambda: fetch("api/status")["mqtt_connected"])
        office.run("rotate")
        wait_until(lambda: (get_device()["manifest_version"], get_device()["update"]) == (3, "current"))
        assert (get_device()["map"], get_device()["state"]) == (ROADS.digest, "online")
        assert "position" not in get_device()

        assert "accepted" in run_command("mqtt", "go", "a", office.directory, "--nowhere", "--timeout", 60)
        wait_until(lambda: (get_device()["destination"] or {}).get("state") == "accepted")
        client = broker.connect_client([], "roadword/unused")
        stack.callback(client.loop_stop)
        stack.callback(client.disconnect)
        reports = node.create_frame(3, 4, 200).reports
        for key in office.registry.retired_keys[0].key, office.registry.fleet_key:
            payload = messages.seal_reports(Keyring([key]), "roadword/reports", reports, int(time.time()))
            client.publish("roadword/reports", payload, 1)
        [feature] = wait_until(lambda: fetch("api/travel-times")["features"])
        assert feature["properties"]["id"] == node.format_segment_id(3, 4)
        assert feature["properties"]["live_s"] > 2 * feature["properties"]["typical_s"]
        assert fetch("api/status")["counts"]["frame_bad_seal"] == 1

        assert 'roadword_fleet_device_manifest_version{device="a"} 3.0' in fetch("metrics")
        for headers in {"Origin": "http://example.org"}, {"Host": "example.org"}:
            with pytest.raises(HTTPError, match="403") as error:
                fetch("api/devices", **headers)
            error.value.close()
        with contextmanager(launch_browser)() as browser, open_page(browser, url) as page:
            expect_text(page, "#rows tr", "never")
            expect_text(page, "#segment", "1 measured segment")
            page.get_by_role("button", name="Online 1").click()
            expect_text(page, "#rows tr", "received")
    assert server.returncode == 0
    assert "lat" not in (office.directory / "state/devices.json").read_text()
