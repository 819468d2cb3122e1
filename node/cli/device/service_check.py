"""The part of `roadword check` that applies the installed unit's user and sandbox, not the caller's."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from roadword.node.cli.device.systemd_units import is_hidden_from_service
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.device import Device
from roadword.node.daemon.monitoring.preflight_checks import NonFatalCheckError

UNITS_BY_ROLE = {"vehicle": "roadword.service", "roadside": "roadword-roadside.service"}
DYNAMIC_UID = 61184  # the first of systemd's range, which owns no file outside a state directory
MANAGED_PARENTS = {"StateDirectory": ("/var/lib", "/var/lib/private"), "RuntimeDirectory": ("/run",)}
UPDATE_HINT = "run `roadword units /etc/systemd/system` and `systemctl daemon-reload`"

type UnitProperties = Mapping[str, str]


def check_unit(device: Device) -> str:
    """Check that the systemd unit for the role of `device` can start, and write the device's directories."""
    if not Path("/run/systemd/system").is_dir():
        return "not checked, because systemd is not running"
    if os.geteuid():
        raise NonFatalCheckError("run `roadword check` as root, to test as the service's user")
    name = UNITS_BY_ROLE[device.config.role]
    properties = _read_unit_properties(name)
    if properties["LoadState"] != "loaded":
        raise NonFatalCheckError(f"{name} is {properties['LoadState']}; {UPDATE_HINT}")
    directories = [device.paths.state, device.paths.runtime]
    if history_writer := getattr(device, "history_writer", None):
        directories.append(history_writer.directory)
    validate_unit(properties, directories)
    for other_name in set(UNITS_BY_ROLE.values()) - {name}:
        if _read_unit_properties(other_name).get("UnitFileState") == "enabled":
            raise NonFatalCheckError(
                f"{other_name} is enabled, but role is {device.config.role}; "
                f"run `systemctl disable --now {other_name}`"
            )
    return f"{name} can write its state"


def validate_unit(properties: UnitProperties, directories: list[Path]) -> None:
    """Raise RoadwordError unless the unit with `properties` can start and write `directories`."""
    name, account = properties["Id"], _find_account(properties)
    if match := re.search(r"path=(\S+)", properties["ExecStart"]):
        for path in Path(match[1]), Path(match[1]).with_name("python").resolve():
            if is_hidden_from_service(path):
                raise RoadwordError(f"{name} cannot read {path}; install Roadword and its Python under /opt")
    managed_paths = [
        Path(parent, child)
        for key, parents in MANAGED_PARENTS.items()
        for parent in parents
        for child in properties.get(key, "").split()
    ]
    writable_paths = [Path(path.lstrip("-+")) for path in properties.get("ReadWritePaths", "").split()]
    for directory in map(Path.resolve, directories):
        if managed_path := next(filter(directory.is_relative_to, managed_paths), None):
            if "chown" not in properties.get("ExecStartPre", ""):
                _validate_owners(name, managed_path, account)
        elif not any(map(directory.is_relative_to, map(Path.resolve, writable_paths))):
            raise RoadwordError(
                f"{name} cannot write in {directory}; use /var/lib/roadword, "
                f"or add ReadWritePaths={directory} with `systemctl edit {name}`"
            )
        elif path_text := _find_unwritable_path(directory, account):
            raise RoadwordError(f"the user of {name} cannot write {path_text}; change its owner")


def _read_unit_properties(name: str) -> UnitProperties:
    process = subprocess.run(["systemctl", "show", name], capture_output=True, text=True)
    if process.returncode:
        raise NonFatalCheckError(f"`systemctl show {name}` failed: {process.stderr.strip()}")
    properties: dict[str, str] = {}
    for key, _, value in (line.partition("=") for line in process.stdout.splitlines()):
        properties[key] = f"{properties.get(key, '')} {value}".strip()  # each command has its own line
    return properties


def _find_account(properties: UnitProperties) -> pwd.struct_passwd | None:
    """Return the account that the unit runs as, or None if systemd will allocate one."""
    is_dynamic = properties.get("DynamicUser") == "yes"
    user = properties.get("User") or (Path(properties["Id"]).stem if is_dynamic else "root")
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        if is_dynamic:
            return None
        raise RoadwordError(
            f"{properties['Id']} runs as {user}, which does not exist; run `useradd --system {user}`"
        ) from None


def _validate_owners(name: str, directory: Path, account: pwd.struct_passwd | None) -> None:
    """Reject another user's file in `directory`, which systemd keeps if the directory's owner is right."""
    if account and directory.exists() and directory.stat().st_uid == account.pw_uid:
        for path in directory.rglob("*"):
            if path.lstat().st_uid != account.pw_uid:
                raise RoadwordError(f"{name} cannot write {path}, which has another owner; {UPDATE_HINT}")


def _find_unwritable_path(directory: Path, account: pwd.struct_passwd | None) -> str | None:
    """Return a path in or above `directory` that prevents `account` from writing there."""
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    depth_limit = [] if existing_path == directory else ["-maxdepth", "0"]
    process = subprocess.run(
        ["find", existing_path, *depth_limit, "!", "-writable", "-print", "-quit"],
        user=account.pw_uid if account else DYNAMIC_UID,
        group=account.pw_gid if account else DYNAMIC_UID,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else [],
        cwd="/",
        capture_output=True,
        text=True,
        errors="replace",
    )
    return process.stdout.strip() or (str(existing_path) if process.returncode else None)
