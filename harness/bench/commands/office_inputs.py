"""An office with many devices, each of which has sent a status."""

import time
from pathlib import Path

from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.mqtt import messages
from roadword.node.office.config import load_office
from roadword.node.office.device_table import DeviceTable
from roadword.node.office.registry import create_office, save_registry
from roadword.node.security.encryption import Keyring


def prepare_office(directory: Path, device_count: int, host: str, port: int) -> None:
    """Create an office in `directory` with the broker `host`:`port`, and devices named `van-INDEX`."""
    registry = create_office(directory, None)
    with (directory / "roadword.toml").open("a") as file:
        file.write(f'[mqtt]\nhost = "{host}"\nport = {port}\nname = "office"\ntls = false\n')
    config, paths = load_office(directory)
    names = [registry.enroll_device(f"van-{index}").name for index in range(device_count)]
    save_registry(paths, registry)
    paths.state.mkdir()
    table, keyring = (
        DeviceTable(paths.state / "devices.json", config, registry),
        Keyring([registry.fleet_key]),
    )
    for index, name in enumerate(names):
        status = {
            "release": "0.4.0",
            "role": "vehicle",
            "warnings": {} if index % 10 else {"position": "no fix"},
            "map": {"digest": "0" * 64},
            "clock": {"time": format_iso_time(1000 * (time.time() - index))},
            "fleet": {"name": name, "manifest_version": 1, "update": {"state": "current", "files": {}}},
        }
        topic = messages.format_status_topic("roadword", name)
        table.receive_status(topic, messages.seal_json(keyring, topic, status), time.time())
    table.save_records()
