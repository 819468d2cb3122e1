"""`roadword init`."""

import inspect
import json
import secrets
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name
from string import Template

import click

from roadword.node.cli.device.enrollment import install_enrollment, read_enrollment_option
from roadword.node.cli.device.run import ROLES
from roadword.node.cli.options import CONFIG_FILENAME, FILE_TYPE, SYSTEM_CONFIG_DIRECTORY, parse_point
from roadword.node.common.errors import RoadwordError

ENROLLED_INTERFACE = "wlan0"


@click.command()
@click.argument("directory", type=FILE_TYPE, default=".")
@click.option(
    "--interface",
    metavar="NAME",
    help="The network interface to broadcast on.  "
    f"[required for a new node; with --enrollment, {ENROLLED_INTERFACE}]",
)
@click.option(
    "--enrollment",
    "enrollment_file",
    type=FILE_TYPE,
    metavar="FILE",
    help="Enroll with this file from `roadword fleet enroll`; - reads it from input.",
)
@click.option(
    "--role",
    type=click.Choice(list(ROLES), case_sensitive=False),
    default="vehicle",
    show_default=True,
    help="A roadside unit also keeps a history and advises its operator.",
)
@click.option(
    "--timezone", metavar="ZONE", help="The time zone of a roadside unit's site.  [default: this machine's]"
)
@click.option(
    "--map",
    "map_file",
    type=FILE_TYPE,
    metavar="MAP",
    help="The fleet's map.  [default: city.map in DIRECTORY]",
)
@click.option(
    "--join",
    type=FILE_TYPE,
    metavar="KEYFILE",
    help="Join the fleet that has this key; - reads it from input.",
)
@click.option("--serial", metavar="DEVICE", help="Read NMEA from this serial port, and not from gpsd.")
@click.option("--fixed", metavar="LAT,LON", help="Use this fixed position instead of a receiver.")
@click.option(
    "--trust-clock", is_flag=True, help="Use the system clock even when NTP has not synchronised it."
)
@click.option(
    "--listen", metavar="ADDRESS:PORT", help="Where the page and the API listen.  [default: 127.0.0.1:8474]"
)
def init(
    directory: Path,
    interface: str | None,
    enrollment_file: Path | None,
    role: str,
    timezone: str | None,
    map_file: Path | None,
    join: Path | None,
    serial: str | None,
    fixed: str | None,
    trust_clock: bool,
    listen: str | None,
) -> None:
    """Create a commented configuration and a new fleet key, or join an existing fleet.

    Nothing that is already in DIRECTORY is overwritten, except an earlier enrollment. To enroll a node that
    has a configuration, pass only --enrollment.

    \b
    Examples:
      roadword init /etc/roadword --interface wlan0
      roadword init /etc/roadword --interface wlan0 --enrollment van-7.enrollment
      roadword init /etc/roadword --interface wlan0 --join fleet.key
      roadword init /etc/roadword --interface wlan0 --role roadside --fixed 41.88,-87.63 --join fleet.key
      roadword init trial --interface lo --map city.map --fixed 41.88,-87.63 --trust-clock
    """
    from roadword.node.common.atomic_write import open_atomic
    from roadword.node.common.toml_file import convert_settings
    from roadword.node.daemon import config
    from roadword.node.security import keys
    from roadword.node.security.encryption import generate_key

    file = directory if directory.suffix == ".toml" else directory / CONFIG_FILENAME
    enrollment = read_enrollment_option(enrollment_file) if enrollment_file else None
    if file.exists():
        has_settings = any((timezone, map_file, join, serial, fixed, trust_clock, listen))
        if not enrollment or has_settings or not _has_settings(file, interface, role):
            hint = "; to enroll it, pass only --enrollment" if enrollment else ""
            raise RoadwordError(f"{file} exists already; edit it, or move it away to start again{hint}")
        install_enrollment(enrollment, file)
        click.echo(f"If the node is running: roadword reload {file}")
        return
    if not (interface or enrollment):
        raise click.UsageError("Missing option '--interface'.")
    interface = interface or ENROLLED_INTERFACE
    is_system = file.absolute().parent == SYSTEM_CONFIG_DIRECTORY
    if timezone and role != "roadside":
        raise RoadwordError(f"--timezone requires --role roadside, not {role}")
    config_type = resolve_name(ROLES[role][0])
    tables = Template(Path(inspect.getfile(config_type)).with_name(f"{role}.toml").read_text())
    text = Template(Path(config.__file__).with_name(CONFIG_FILENAME).read_text()).substitute(
        role=_quote_toml(role),
        tables=tables.substitute(timezone=_quote_toml(timezone or _get_local_timezone())),
        map=_quote_toml(map_file.absolute() if map_file else "city.map"),
        state=_quote_toml("/var/lib/roadword" if is_system else "state"),
        runtime='runtime = "/run/roadword"\n' if is_system else "",
        interface=_quote_toml(interface),
        position=_format_position(serial, fixed),
        trust_clock=f"{'' if trust_clock else '# '}trust_system_clock = true",
        listen=f"listen = {_quote_toml(listen)}" if listen else '# listen = "127.0.0.1:8474"',
    )
    values = tomllib.loads(text)
    settings = convert_settings(values, config_type, "init")
    paths = config.find_paths(file, values)
    key_file, token_file = paths.get_secret_path(config.FLEET_KEY), paths.get_secret_path(config.HTTP_TOKEN)
    existing_keys = keys.read_keys(key_file) if key_file.exists() else None
    if str(join) == "-":
        fleet_keys = keys.parse_keys(sys.stdin.read(keys.MAX_SECRET_CHARACTERS + 1), "input")
    elif join:
        fleet_keys = keys.read_keys(join)
    else:
        fleet_keys = existing_keys or ([] if enrollment else [generate_key()])
    if existing_keys and existing_keys != fleet_keys:
        raise RoadwordError(f"{key_file} contains another fleet's key; move it away to join this one")

    file.parent.mkdir(parents=True, exist_ok=True)
    if fleet_keys and not existing_keys:
        keys.write_secret(key_file, keys.format_keys(fleet_keys))
    if not token_file.exists():
        keys.write_secret(token_file, secrets.token_urlsafe(32) + "\n")
    with open_atomic(file) as output:
        output.write(text.encode())

    click.echo(f"Wrote {file}, with the interface {interface}.")
    if enrollment:
        install_enrollment(enrollment, file)
    elif join or existing_keys:
        click.echo(f"This node is in the fleet with key {keys.compute_fingerprint(fleet_keys[0])}.")
    else:
        click.echo(f"Made fleet key {keys.compute_fingerprint(fleet_keys[0])}. Keep {key_file} secret;")
        click.echo("other nodes join with a copy of it and `roadword init --join`.")
    if not (map_path := paths.resolve_path(settings.map)).exists():
        instruction = (
            "copy the fleet's map to" if join or enrollment else "roadword map build CITY.osm.pbf -o"
        )
        click.echo(f"Next: {instruction} {map_path}")
    click.echo(f"Then: roadword check {file}")


def _has_settings(file: Path, interface: str | None, role: str) -> bool:
    """Return whether the configuration `file` has `interface` and `role`, where they are not the defaults."""
    from roadword.node.daemon.config import read_config_tables

    values = read_config_tables(file)
    radio = values.get("radio")
    has_interface = not interface or (isinstance(radio, dict) and radio.get("interface") == interface)
    return has_interface and role in ("vehicle", values.get("role"))


def _quote_toml(value: object) -> str:
    """Return `value` as a TOML string, which differs from JSON only in escaping DEL."""
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")


def _get_local_timezone() -> str:
    return str(Path("/etc/localtime").resolve()).partition("/zoneinfo/")[2].removeprefix("Etc/") or "UTC"


def _format_position(serial: str | None, fixed: str | None) -> str:
    if serial and fixed:
        raise RoadwordError("--serial and --fixed are mutually exclusive")
    if serial:
        return f'source = "serial"\ndevice = {_quote_toml(serial)}\n# baud = 9600'
    if not fixed:
        return 'source = "gpsd"\n# host = "127.0.0.1"\n# port = 2947'
    lat, lon = parse_point(fixed, "--fixed")
    return f'source = "fixed"\nlat = {lat}\nlon = {lon}'
