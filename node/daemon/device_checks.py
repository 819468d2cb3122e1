"""The checks of `roadword check`, on a device that has loaded its key, map and model."""

import os
import socket
import sqlite3
from collections.abc import Callable
from pathlib import Path

import msgspec

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import ENROLLMENT, FLEET_KEY, SECRETS
from roadword.node.daemon.device import Device
from roadword.node.daemon.fleet.identity import LOST_WARNING, REVOKED_WARNING
from roadword.node.daemon.monitoring.preflight_checks import CheckResult, NonFatalCheckError, run_check
from roadword.node.daemon.radio import find_interface, get_broadcast_warning
from roadword.node.daemon.storage.snapshot_store import read_snapshot
from roadword.node.daemon.web.api import create_app
from roadword.node.daemon.web.server import WebServer
from roadword.node.plugins.policy_registry import split_policy
from roadword.node.security.keys import compute_fingerprint
from roadword.node.traffic.guidance.road_snapping import snap_to_road


def run_device_checks(device: Device, as_service: bool) -> list[CheckResult]:
    """Check `device`. With `as_service`, also check that the systemd service can read its files."""
    checks: list[Callable[[Device], str]] = [
        _check_keys,
        _check_map,
        _check_policy,
        _check_radio,
        _check_position,
        _check_clock,
    ]
    checks += _check_state, _check_http, _check_mqtt, *device.get_checks()
    if as_service:
        checks.append(_check_service)
    return [run_check(check, device) for check in checks]


def _check_keys(device: Device) -> str:
    for file in filter(Path.exists, map(device.paths.get_credential_path, (FLEET_KEY, ENROLLMENT))):
        if file.stat().st_mode & file.parent.stat().st_mode << 2 & 0o004:
            raise NonFatalCheckError(f"every user can read {file}; run chmod 600 on it")
    keys = ", ".join(map(compute_fingerprint, device.keyring.keys))
    if not (membership := device.identity.membership):
        return keys
    if not membership.has_key:
        raise NonFatalCheckError(REVOKED_WARNING if membership.is_revoked else LOST_WARNING)
    return f"{keys}; enrolled as {membership.enrollment.name}, manifest {membership.manifest.version}"


def _check_map(device: Device) -> str:
    spec = device.factory.spec
    line = f", a fixed line of {len(spec.line):,}" if spec.line else ""
    return f"{spec.map_digest[:12]}, {len(device.factory.roads):,} segments{line}"


def _check_policy(device: Device) -> str:
    spec = device.factory.spec
    device.factory.validate_node()
    model = f", model {spec.model_sha256[:12]}" if spec.model_sha256 else ""
    return spec.policy + model + "".join(f", application {name}" for name in device.factory.applications)


def _check_radio(device: Device) -> str:
    radio = device.config.radio
    try:
        interface = find_interface(radio.interface)
    except RoadwordError as error:
        names = ", ".join(name for _, name in socket.if_nameindex())
        raise NonFatalCheckError(f"{error}; the node will wait for it (this machine has {names})") from error
    if warning := get_broadcast_warning(radio, interface):
        raise NonFatalCheckError(warning)
    return f"{radio.interface}, to {', '.join(radio.peers) or f'{interface.broadcast}:{radio.port}'}"


def _check_position(device: Device) -> str:
    position = device.config.position
    if position.lat is not None and position.lon is not None:
        if not snap_to_road(device.factory.geometry, position.lat, position.lon):
            raise NonFatalCheckError("no road is near position.lat and position.lon; are they swapped?")
        return "a fixed point on the map"
    if position.device:
        if not os.access(position.device, os.R_OK | os.W_OK):
            raise NonFatalCheckError(
                f"{position.device} is missing or inaccessible; the node will wait for it"
            )
        return f"{position.device} at {position.baud} baud"
    try:
        socket.create_connection((position.host, position.port), timeout=2).close()
    except (OSError, UnicodeError) as error:
        raise NonFatalCheckError(
            f"{position.description} does not respond; the node will wait for it"
        ) from error
    return position.description


def _check_clock(device: Device) -> str:
    if device.clock.source:
        return "the system clock is trusted"
    if device.config.position.source == "fixed":
        raise NonFatalCheckError(
            "not synchronised, and there is no GPS: set up NTP, or position.trust_system_clock"
        )
    return "will come from GPS"


def _check_state(device: Device) -> str:
    paths = device.paths
    existing_path = next(directory for directory in (paths.state, *paths.state.parents) if directory.exists())
    if not existing_path.is_dir() or (existing_path != paths.state and not os.access(existing_path, os.W_OK)):
        raise RoadwordError(f"cannot create {paths.state}")
    try:
        snapshot = read_snapshot(paths.database)
    except (sqlite3.Error, OSError) as error:
        raise NonFatalCheckError(f"{paths.database}: {error}; a damaged file will be quarantined") from error
    if not os.access(existing_path, os.W_OK):
        raise NonFatalCheckError(f"cannot write in {existing_path}; the node will relay from memory")
    return f"{paths.state}, {len(snapshot.reports) if snapshot else 0} reports"


def _check_http(device: Device) -> str:
    http = device.config.http
    if not http.enabled:
        return "off"
    WebServer(create_app([]), http, device.paths)
    return http.listen + (", with a token" if http.needs_token else "")


def _check_mqtt(device: Device) -> str:
    mqtt = device.config.mqtt
    if not mqtt:
        return "off"
    from roadword.node.daemon.mqtt.client import MqttClient

    MqttClient(mqtt, device.paths, device.health)
    options = ("take_reports", "publish_reports", "publish_status", "publish_position", "remote_destinations")
    if mqtt.publish_status is None and device.identity.membership:
        mqtt = msgspec.structs.replace(mqtt, publish_status=True)
    enabled = ", ".join(option for option in options if getattr(mqtt, option))
    return f"{mqtt.host} (not contacted): {enabled or 'nothing on'}"


def _check_service(device: Device) -> str:
    """Check permissions explicitly: root runs the check, and can read more than the service."""
    config, paths = device.config, device.paths
    for link in filter(Path.is_symlink, (paths.file.parent / SECRETS).glob("*")):
        raise NonFatalCheckError(
            f"systemd does not pass on a link as a credential; put the file itself at {link}"
        )
    code_files = [
        spec.partition(":")[0]
        for spec in (*split_policy(config.policy), config.node.goal or "", *config.node.applications)
    ]
    names = paths.file.name, config.map, *code_files, config.vehicle.line, config.mqtt and config.mqtt.ca_file
    for file in filter(Path.is_file, (paths.resolve_path(name).resolve() for name in names if name)):
        if file.is_relative_to(device.updater.directory.resolve()):  # the service wrote it
            continue
        is_readable = file.stat().st_mode & 0o004 and all(
            directory.stat().st_mode & 0o001 for directory in file.parents
        )
        if not is_readable or any(map(file.is_relative_to, ("/home", "/root", "/tmp", "/var/tmp"))):
            raise NonFatalCheckError(
                f"the service cannot read {file}; put it in /etc/roadword, readable by all"
            )
    return "can read its files"
