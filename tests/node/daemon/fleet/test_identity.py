"""Enrollment and revocation, with daemon processes that share a radio on loopback."""

import pytest
from support.office import OfficeFixture, run_command

from roadword.harness.bench.polling import wait_until
from roadword.node.daemon.fleet.credentials import get_manifest_path, read_credentials, read_current_keys
from roadword.node.daemon.fleet.identity import Identity
from roadword.node.daemon.monitoring.health import Health
from roadword.node.security.encryption import Keyring
from roadword.node.security.keys import compute_fingerprint


def connect_radios(node, *neighbours):
    peers = [f"127.0.0.1:{neighbour.config['radio']['port']}" for neighbour in neighbours]
    node.configure(radio={"peers": node.config["radio"]["peers"] + peers})


def get_version(node):
    return node.get_status()["fleet"]["manifest_version"]


def test_a_revocation_spreads_by_radio_survives_a_kill_and_reaches_a_parked_node(tmp_path, create_vehicle):
    office = OfficeFixture(tmp_path / "office")
    first, second, stolen, parked = (office.enroll_node(create_vehicle(name)) for name in "abcd")
    connect_radios(first, second)
    connect_radios(second, first, stolen, parked)
    connect_radios(stolen, second)
    connect_radios(parked, second)
    old_keyring = Keyring(read_current_keys(stolen.paths))
    for node in first, second, stolen:
        node.launch()
    for node in first, second, stolen:
        wait_until(node.poll_status)
    old_manifest = office.write_manifest()
    office.run("revoke", "C")
    manifest = office.write_manifest()
    assert "a switched to manifest 2" in run_command("fleet", "apply", manifest, first.file.parent)
    wait_until(lambda: get_version(second) == 2)
    second.process.kill()
    second.process.wait()
    second.start()
    assert [key["fingerprint"] for key in second.get_status()["keys"]] == [
        compute_fingerprint(office.registry.fleet_key)
    ]

    stolen.send_datagram(Keyring([office.registry.fleet_key]).seal(second.create_frame(1, 2, 90)))
    wait_until(lambda: stolen.get_status()["fleet"]["revoked"])
    assert stolen.get_status()["keys"] == [] and stolen.get_status()["reports"] == 0
    assert "c, manifest 2, revoked" in run_command("status", stolen.file)
    first.send_datagram(old_keyring.seal(first.create_frame(1, 2, 90)))
    wait_until(lambda: first.get_counter("frame_old_key"))
    assert first.get_status()["reports"] == 0

    assert "already has" in run_command("fleet", "apply", "-", first.file, input=manifest.read_bytes())
    assert "older" in run_command("fleet", "apply", old_manifest, first.file, exit_code=1)
    office.run("rotate")
    office.run("rotate")
    (truncated := tmp_path / "truncated").write_bytes(office.write_manifest().read_bytes()[:-1])
    assert "truncated" in run_command("fleet", "apply", truncated, first.file, exit_code=1)
    assert get_version(first) == 2
    parked.start()
    run_command("fleet", "apply", office.write_manifest(), first.file)
    wait_until(lambda: get_version(parked) == 4)
    first.send_datagram(Keyring([office.registry.fleet_key]).seal(first.create_frame(1, 2, 90)))
    wait_until(lambda: parked.get_status()["reports"] == 1)
    assert stolen.get_status()["reports"] == 0


def test_a_running_shared_key_node_enrolls_without_a_restart(tmp_path, create_vehicle):
    node = create_vehicle().start()
    office = OfficeFixture(tmp_path / "office", "--join", node.paths.fleet_key_file)
    assert "not enrolled" in run_command("fleet", "apply", office.write_manifest(), node.file, exit_code=1)
    office.enroll_node(node, keeps_shared_key=True)
    assert "a, manifest 1" in run_command("reload", node.file)
    node.deliver_frame(frame := node.create_frame(1, 2, 90))
    node.peer_socket.settimeout(30)
    while not (relayed := node.keyring.open(node.peer_socket.recv(2000))).manifest_version:
        pass
    assert relayed.reports == frame.reports
    office.run("rotate")
    run_command("fleet", "apply", office.write_manifest(), node.file)
    run_command("reload", node.file)  # must not bring back fleet.key
    node.send_datagram(node.create_frame(2, 3, 90))
    wait_until(lambda: node.get_counter("frame_old_key"))
    assert node.get_status()["reports"] == 1


def load_identity(node):
    return Identity(read_credentials(node.paths.get_secret_path), node.paths, health := Health()), health


def test_a_damaged_manifest_does_not_bring_back_the_old_key(tmp_path, create_vehicle):
    office = OfficeFixture(tmp_path / "office")
    node, old_key = office.enroll_node(create_vehicle()), office.registry.fleet_key
    office.run("rotate")
    node.paths.state.mkdir()
    load_identity(node)[0].install_file(manifest := office.registry.manifest)
    [stored] = node.paths.state.iterdir()
    stored.write_bytes(manifest[:100])
    identity, health = load_identity(node)
    identity.save_manifest()
    assert not identity.security.has_key and old_key not in identity.keyring.keys
    assert "unreadable" in health.warnings["manifest"]
    assert identity.install_file(manifest) and not health.warnings
    assert read_current_keys(node.paths) == [office.registry.fleet_key]


def test_a_node_that_cannot_store_the_manifest_switches_and_stores_it_later(tmp_path, create_vehicle):
    office = OfficeFixture(tmp_path / "office")
    identity, health = load_identity(node := office.enroll_node(create_vehicle()))
    office.run("rotate")
    identity.install_file(office.registry.manifest)
    assert (
        identity.keyring.keys == [office.registry.fleet_key] and "cannot write" in health.warnings["manifest"]
    )
    node.paths.state.mkdir()
    identity.save_manifest()
    assert read_current_keys(node.paths) == identity.keyring.keys and not health.warnings


@pytest.mark.parametrize("is_enrolled", [False, True])
def test_systemd_credentials_suffice_if_the_originals_are_inaccessible(
    tmp_path, create_vehicle, monkeypatch, is_enrolled
):
    node = create_vehicle()
    if is_enrolled:
        OfficeFixture(tmp_path / "office").enroll_node(node)
    expected = read_current_keys(node.paths)
    [secret] = (secrets := node.file.with_name("secrets")).iterdir()
    secret.rename(tmp_path / f"secrets_{secret.name}")
    secrets.rmdir()
    secrets.touch()  # unlike permissions, this also blocks root
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert read_current_keys(node.paths) == expected


def test_a_new_enrollment_clears_the_revocation_warning_at_once(tmp_path, create_vehicle):
    office = OfficeFixture(tmp_path / "office")
    identity, health = load_identity(node := office.enroll_node(create_vehicle()))
    node.paths.state.mkdir()
    office.run("revoke", "a")
    identity.install_file(office.registry.manifest)
    assert "revoked" in health.warnings["manifest"]
    office.enroll_node(node, keeps_shared_key=True)
    identity.set_credentials(read_credentials(node.paths.get_secret_path))
    assert identity.keyring.keys == [office.registry.fleet_key] and not health.warnings


def test_only_a_file_repairs_a_damaged_manifest_with_the_version_of_the_enrollment(tmp_path, create_vehicle):
    office = OfficeFixture(tmp_path / "office")
    node = office.enroll_node(create_vehicle())
    enrollment = read_credentials(node.paths.get_secret_path).enrollment
    node.paths.state.mkdir()
    get_manifest_path(node.paths, enrollment).write_bytes(b"damaged")
    identity, health = load_identity(node)
    identity.membership.add_page(enrollment.decode_manifest().signed_pages[0])
    assert not identity.security.has_key
    assert identity.install_file(office.registry.manifest) and not health.warnings
    assert read_current_keys(node.paths) == [office.registry.fleet_key]
