"""`roadword units`."""

import re
import sys
from pathlib import Path

import click

from roadword.node.common.errors import RoadwordError

PREFIX = "/opt/roadword"  # where the shipped units expect the installation


def get_systemd_directory() -> Path:
    """Return the directory of the shipped units, in a checkout or an installed wheel."""
    return Path(__file__).resolve().parents[3] / "systemd"


def is_hidden_from_service(path: Path) -> bool:
    """Return whether the units' ProtectHome or PrivateTmp hides the absolute `path`."""
    return any(map(path.is_relative_to, ("/home", "/root", "/run/user", "/tmp", "/var/tmp")))


@click.command()
@click.argument("directory", type=click.Path(path_type=Path, file_okay=False))
def units(directory: Path) -> None:
    """Write the systemd units into DIRECTORY, with the paths of this installation.

    Put changes of your own in drop-ins (`systemctl edit`). A unit that differs is kept as NAME.old.

    \b
    Examples:
      roadword units /etc/systemd/system
    """
    from roadword.node.common.atomic_write import open_atomic

    command, script_prefix = Path(sys.executable).with_name("roadword"), get_systemd_directory() / "radio-"
    for path in command, get_systemd_directory():
        if not re.fullmatch(r"[\w./+-]+", str(path)):
            raise RoadwordError(f"{path}: invalid in a systemd unit; install in a path like {PREFIX}")
    directory.mkdir(parents=True, exist_ok=True)
    for unit in sorted(get_systemd_directory().glob("*.service")):
        text = unit.read_text().replace(f"{PREFIX}/bin/roadword", str(command))
        text, target = text.replace(f"{PREFIX}/radio-", str(script_prefix)), directory / unit.name
        if target.exists() and target.read_bytes() != text.encode():
            target.replace(f"{target}.old")
        with open_atomic(target) as file:
            file.write(text.encode())
        click.echo(f"Wrote {target}.")
    for path in command, Path(sys.executable).resolve():
        if is_hidden_from_service(path):
            click.echo(
                f"The service cannot read {path}: ProtectHome or PrivateTmp hides it. "
                "Install Roadword and its Python under /opt.",
                err=True,
            )
    click.echo(f"A broker configuration to start from: {get_systemd_directory() / 'mosquitto.conf'}")
