"""The broker settings and the sites' key, which must differ from the vehicles' fleet key."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings
from roadword.node.daemon.config import MqttConfig, Paths, find_paths, read_config_tables
from roadword.node.security.encryption import generate_key
from roadword.node.security.keys import format_keys, parse_keys, read_fleet_keys, write_secret

SITES_KEY = "sites.key"


class _AccessConfig(Struct):
    mqtt: MqttConfig


def load_access(file: str | Path) -> tuple[MqttConfig, Paths]:
    """Return the [mqtt] table and the paths of the configuration `file`, which may have any role."""
    values = read_config_tables(Path(file))
    return convert_settings(values, _AccessConfig, file).mqtt, find_paths(Path(file), values)


def read_site_keys(paths: Paths) -> list[bytes]:
    """Return the sites' keys from `paths`. Raises RoadwordError if one is also a fleet key."""
    text = paths.read_secret(SITES_KEY, "the sites' key: copy it from a site, or run `roadword match key`")
    path = paths.get_credential_path(SITES_KEY)
    try:
        keys = parse_keys(text, path)
    except RoadwordError as error:
        raise RoadwordError(str(error).replace("a fleet key", "a key")) from None
    fleet_keys: list[bytes] = []
    with suppress(RoadwordError):  # a backend host has no fleet key
        fleet_keys = read_fleet_keys(paths)
    if set(keys) & set(fleet_keys):
        raise RoadwordError(f"{path}: this is the fleet's key, which every vehicle has; sites need their own")
    return keys


def create_site_key(path: Path) -> bytes:
    """Generate a key, write it to the new file `path`, and return it."""
    if path.exists():
        raise RoadwordError(f"{path}: a key already exists, and other sites may be using it")
    key = generate_key()
    write_secret(path, format_keys([key]).replace("fleet keys", "site keys"))
    return key
