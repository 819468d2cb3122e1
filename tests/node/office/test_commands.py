import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.office import OfficeFixture, run_command
from support.vehicle_fixture import ROADS

from roadword.node.cli.fleet.office import enroll, manifest, revoke
from roadword.node.daemon.config import find_paths
from roadword.node.daemon.fleet.credentials import read_current_keys
from roadword.node.daemon.fleet.update_files import hash_file
from roadword.node.roads.mapfile import save_map


@pytest.fixture
def office(tmp_path):
    return OfficeFixture(tmp_path / "office")


def test_an_enrollment_gives_a_new_node_its_key_and_map_but_not_the_office_secret(tmp_path, office):
    save_map(ROADS, tmp_path / "ring.map")
    office.run("update", "--map", tmp_path / "ring.map")
    text = office.run("enroll", "van-7", "-o", "-")
    run_command("init", node := tmp_path / "node", "--interface", "lo", "--enrollment", "-", input=text)
    assert (node / "city.map").read_bytes() == (tmp_path / "ring.map").read_bytes()
    assert read_current_keys(find_paths(node / "roadword.toml")) == [office.registry.fleet_key]
    assert json.loads((office.directory / "secrets/registry.json").read_text())["seed"] not in text
    for secret in (
        office.enroll("van-8"),
        node / "secrets/enrollment",
        office.directory / "secrets/registry.json",
    ):
        assert secret.stat().st_mode & 0o077 == 0
    assert "fleet rotate" in run_command("key", "add", node, exit_code=1)


def test_a_new_node_needs_only_its_enrollment(tmp_path, office):
    assert "interface wlan0" in run_command("init", tmp_path / "node", "--enrollment", office.enroll("van"))
    assert 'interface = "wlan0"' in (tmp_path / "node/roadword.toml").read_text()


def test_a_revoked_name_can_be_enrolled_again_without_reviving_the_old_enrollment(tmp_path, office):
    run_command("init", node := tmp_path / "node", "--interface", "lo", "--enrollment", office.enroll("van"))
    office.run("revoke", "van")
    assert "Already revoked" in office.run("revoke", "van") and office.registry.version == 2
    run_command("init", node, "--enrollment", office.enroll("van"))
    assert read_current_keys(find_paths(node / "roadword.toml")) == [office.registry.fleet_key]
    devices = json.loads(office.run("list", "--json"))["devices"]
    assert [bool(device["revoked"]) for device in devices] == [True, False]


def test_concurrent_enrollments_are_all_recorded(tmp_path, office):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda index: enroll.callback(office.directory, f"v{index}", tmp_path / f"{index}"), range(12)
            )
        )
    assert len({device.name for device in office.registry.devices}) == 12


def test_a_revocation_does_not_wait_for_a_map_build(tmp_path, office, monkeypatch):
    office.enroll("van-7")
    office.enroll("van-8")
    save_map(ROADS, source := tmp_path / "ring.map")
    with ThreadPoolExecutor(1) as pool:

        def revoke_during_build(source, output):
            pool.submit(revoke.callback, office.directory, ("van-7",)).result(10)
            return source

        monkeypatch.setattr("roadword.node.office.rollout._build_map", revoke_during_build)
        office.run("update", "--map", source, "--device", "van-8")
    document = json.loads(office.run("list", "--json"))
    assert document["manifest_version"] == 3 and document["devices"][0]["revoked"]
    assert (document["files"], document["canary_devices"]) == ({}, ["van-8"])
    assert document["canary_files"] == {"map": hash_file(source)}


def test_an_enrollment_file_is_private_from_its_creation(office, monkeypatch):
    modes, open_file = [], Path.open

    def record_mode(path, *arguments, **options):
        file = open_file(path, *arguments, **options)
        if "van-7" in path.name:
            modes.append(path.stat().st_mode & 0o777)
        return file

    monkeypatch.setattr(Path, "open", record_mode)
    previous_umask = os.umask(0)
    try:
        office.enroll("van-7")
    finally:
        os.umask(previous_umask)
    assert modes == [0o600]


def test_the_manifest_can_be_piped(office, capsysbinary):
    manifest.callback(office.directory, Path("-"))
    assert capsysbinary.readouterr().out == office.registry.manifest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("create", "an office already"),
        ("enroll VAN-7 -o out", "van-7 is enrolled already"),
        ("enroll ../van -o out", "NAME must be"),
        ("enroll van-8 -o missing/out", "cannot write"),
        ("manifest -o office/secrets/registry.json", "office's own"),
        ("enroll van-8 -o office/secrets/mqtt.password", "office's own"),
        ("enroll van-7 -o out", "excludes every node that is not enrolled"),
        ("revoke van-7 van7", "did you mean van-7"),
        ("update", "expected one of"),
        ("update --promote", "no canary"),
        ("update --device van-7", "differs"),
        ("update --map text", "text"),
        ("update --model text", "text"),
        ("update --settings text", "text: radio: unknown key"),
        ("publish", "no [mqtt]"),
    ],
)
def test_a_refused_command_changes_nothing(tmp_path, office, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("[radio]\n")
    office.enroll("van-7")
    registry = office.registry
    assert expected in office.run(*arguments.split(), exit_code=1)
    assert office.registry == registry and not (tmp_path / "out").exists()
