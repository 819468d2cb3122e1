"""An office's configuration file. docs/office.md describes every key."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings
from roadword.node.daemon.config import (
    FORMAT,
    ConfigSection,
    HttpConfig,
    MqttConfig,
    Paths,
    Text,
    find_paths,
    read_config_tables,
)

CONFIG_FILENAME = "roadword.toml"
REGISTRY = "registry.json"  # among the secrets


class OfficeHttpConfig(HttpConfig, frozen=True):
    listen: str = "127.0.0.1:8480"


class ValhallaConfig(ConfigSection, frozen=True):
    traffic: Text
    tiles: Text | None = None
    interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 10.0


class OfficeConfig(ConfigSection, frozen=True):
    format: int = FORMAT
    map: Text | None = None
    state: Text = "state"
    silent_after_s: Annotated[int, Meta(ge=1, le=10**8)] = 300
    show_positions: bool = False
    http: OfficeHttpConfig = field(default_factory=OfficeHttpConfig)
    mqtt: MqttConfig | None = None
    valhalla: ValhallaConfig | None = None


def load_office(directory: Path) -> tuple[OfficeConfig, Paths]:
    """Return the configuration and the paths of the office in `directory`, which may also be its file."""
    file = directory if directory.suffix == ".toml" else directory / CONFIG_FILENAME
    if not Paths(file, directory, directory).get_secret_path(REGISTRY).exists():
        raise RoadwordError(f"{directory}: not an office, or not readable; `roadword fleet create` makes one")
    values = read_config_tables(file)
    return convert_settings(values, OfficeConfig, file), find_paths(file, values)
