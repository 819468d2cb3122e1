"""`roadword run`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import click

from roadword.node.cli.options import config_argument
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.daemon.device import Device

# By role: the configuration class and the device class.
ROLES = {
    "vehicle": ("roadword.node.daemon.config:Config", "roadword.node.daemon.device:Device"),
    "roadside": ("roadword.node.roadside.config:RoadsideConfig", "roadword.node.roadside.device:Roadside"),
}


def load_device(file: Path) -> Device:
    """Return the device of the role that the configuration `file` specifies."""
    from roadword.node.daemon.config import load_config, read_config_tables

    role = str(read_config_tables(file).get("role", "vehicle"))
    if role not in ROLES:
        raise RoadwordError(f"{file}: role: {role!r} is not one of {', '.join(ROLES)}")
    config_type, device_type = ROLES[role]
    config, paths = load_config(file, resolve_name(config_type))
    device: Device = resolve_name(device_type)(config, paths)
    return device


@click.command()
@config_argument
def run(file: Path) -> None:
    """Run the node until it is stopped.

    CONFIG is the file that `roadword init` created, or its directory. Without it, the working directory
    and then /etc/roadword are tried. SIGHUP reloads.

    \b
    Examples:
      roadword run
      roadword run /etc/roadword/roadword.toml
    """
    from roadword.node.daemon.lifecycle import run_service

    run_service(lambda: load_device(file))
