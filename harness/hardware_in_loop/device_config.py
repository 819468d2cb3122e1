"""The folder from which `roadword run` joins a simulated fleet."""

import json
import secrets
import shutil
import socket
from pathlib import Path

import msgspec

from roadword.harness.experiments.execution import PolicySpec
from roadword.harness.hardware_in_loop.gateway import Gateway
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import FLEET_KEY, HTTP_TOKEN, Paths, is_loopback
from roadword.node.daemon.lifecycle import lock_directory
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.network import RoadMap
from roadword.node.security.keys import format_keys, write_secret
from roadword.node.settings import NodeSettings

HEADING = (
    "# A seat in a simulated fleet. Each `roadword simulate --real-time` replaces this folder's files.\n"
)


def claim_folder(folder: Path) -> Paths:
    """Never a real device's folder: its key would be lost, and its database would take false jams."""
    state = folder / "simulated-state"
    paths = Paths(folder / "roadword.toml", state, state)
    is_ours = paths.file.is_file() and paths.file.read_bytes().startswith(HEADING.encode())
    if not is_ours and folder.exists() and any(folder.iterdir()):
        raise RoadwordError(f"{folder} holds other files; give --real-time a new or empty folder")
    if is_ours:
        with lock_directory(state):  # fails while the device of an earlier run is still going
            shutil.rmtree(state)
    return paths


def write_folder(
    paths: Paths, roads: RoadMap, entrant: PolicySpec, settings: NodeSettings, key: bytes, gateway: Gateway
) -> None:
    host, port = gateway.address
    tables: dict[str, dict[str, object]] = {
        "radio": {
            "interface": "lo" if is_loopback(host) else "eth0",
            "port": gateway.device_port,
            "peers": [f"{host}:{port}"],
        },
        "position": {"source": "gpsd", "host": host, "port": port},
        "http": {"listen": f"127.0.0.1:{_free_port()}"},
        "node": {key: value for key, value in msgspec.to_builtins(settings).items() if value is not None},
    }
    lines = _assignments({"map": "city.map", "state": paths.state.name, "policy": entrant.spec})
    for name, table in tables.items():
        lines += f"\n[{name}]\n{_assignments(table)}"
    paths.file.parent.mkdir(parents=True, exist_ok=True)
    save_map(roads, paths.resolve_path("city.map"))
    write_secret(paths.get_secret_path(FLEET_KEY), format_keys([key]))
    write_secret(paths.get_secret_path(HTTP_TOKEN), secrets.token_urlsafe(32) + "\n")
    with open_atomic(paths.file) as file:
        file.write((HEADING + lines).encode())


def _assignments(table: dict[str, object]) -> str:
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items())


def _free_port() -> int:
    """So that the device's page does not collide with that of a real node on the same machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port
