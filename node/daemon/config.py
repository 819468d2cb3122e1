"""A device's configuration file. docs/configuration.md describes every key."""

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, field

from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml
from roadword.node.roads.access import Profile
from roadword.node.security.keys import MAX_SECRET_CHARACTERS
from roadword.node.settings import NodeSettings

FORMAT = 1
SECRETS = "secrets"  # the directory beside the file, and the name of its systemd credential
FLEET_KEY = "fleet.key"
ENROLLMENT = "enrollment"
HTTP_TOKEN = "http.token"
MQTT_PASSWORD = "mqtt.password"
MQTT_CLIENT = "mqtt.pem"
HTTP_SERVER = "http.pem"

type Port = Annotated[int, Meta(ge=1, le=65535)]
type Text = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]+\Z")]
NAME_PATTERN = r"\A[A-Za-z0-9_.-]{1,64}\Z"
type Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
type Megabytes = Annotated[float, Meta(gt=0, le=100_000)]
type Address = tuple[str, int]


class ConfigSection(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class RadioConfig(ConfigSection, frozen=True):
    interface: Annotated[str, Meta(pattern=r"\A[!-~]{1,15}\Z")]
    port: Port = 47474
    peers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.get_peer_addresses()

    def get_peer_addresses(self) -> list[Address]:
        """Return `peers` as (host, port) pairs. Raise `ValueError` for an IPv6 address."""
        addresses = [parse_address(peer, self.port) for peer in self.peers]
        if any(":" in host for host, _ in addresses):
            raise ValueError(f"peers must be IPv4 addresses, not {list(self.peers)}")
        return addresses


class PositionConfig(ConfigSection, frozen=True):
    source: Literal["gpsd", "serial", "fixed"] = "gpsd"
    host: Text = "127.0.0.1"
    port: Port = 2947
    device: Text | None = None
    baud: Annotated[int, Meta(ge=300, le=4_000_000)] = 9600
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None
    trust_system_clock: bool = False

    def __post_init__(self) -> None:
        if (self.source == "serial") != (self.device is not None):
            raise ValueError(f'device must be set if and only if source is "serial" (got {self.source!r})')
        if not (self.source == "fixed") == (self.lat is not None) == (self.lon is not None):
            raise ValueError(
                f'lat and lon must be set if and only if source is "fixed" (got {self.source!r})'
            )

    @property
    def description(self) -> str:
        """The receiver's device or address, for messages."""
        return self.device or f"gpsd at {self.host}:{self.port}"


class HttpConfig(ConfigSection, frozen=True):
    enabled: bool = True
    listen: str = "127.0.0.1:8474"
    require_token: bool = False
    tls: bool = False

    def __post_init__(self) -> None:
        self.get_address()

    def get_address(self) -> Address:
        """Return `listen` as (host, port). The default port is 8474."""
        return parse_address(self.listen, 8474)

    @property
    def needs_token(self) -> bool:
        """Whether requests need a token: if `require_token` is set or the host is not loopback."""
        return self.require_token or not is_loopback(self.get_address()[0])


class MqttConfig(ConfigSection, frozen=True):
    host: Text
    name: str
    port: Port | None = None
    tls: bool = True
    ca_file: Text | None = None
    client_certificate: bool = False
    username: Text | None = None
    prefix: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{1,64}(/[A-Za-z0-9_.-]{1,64}){0,7}\Z")] = "roadword"
    take_reports: bool = True
    publish_reports: bool = False
    publish_status: bool | None = None  # by default, only if the device is enrolled
    publish_position: bool = False  # in the published status
    remote_destinations: bool = False
    outbox_reports: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000

    def __post_init__(self) -> None:
        if not re.match(NAME_PATTERN, self.name):
            raise ValueError(f"name must be 1 to 64 of A-Z, a-z, 0-9, '_', '.' and '-', not {self.name!r}")
        if not self.tls and (self.ca_file or self.client_certificate):
            raise ValueError("ca_file and client_certificate need tls = true")
        if not self.tls and self.username and not is_loopback(self.host):
            raise ValueError(f"the password would be sent to {self.host} in cleartext; set tls = true")


class VehicleConfig(ConfigSection, frozen=True):
    profile: Profile = "car"
    # The profile gives the defaults.
    height_m: Annotated[float, Meta(ge=0, le=10)] | None = None
    weight_t: Annotated[float, Meta(ge=0, le=500)] | None = None
    width_m: Annotated[float, Meta(ge=0, le=10)] | None = None
    length_m: Annotated[float, Meta(ge=0, le=100)] | None = None
    axle_load_t: Annotated[float, Meta(ge=0, le=50)] | None = None
    line: Text | None = None


class RecordConfig(ConfigSection, frozen=True):
    enabled: bool = False
    max_mb: Megabytes = 200.0


class ExamplesConfig(ConfigSection, frozen=True):
    file: Text
    max_mb: Megabytes = 100.0


class Config(ConfigSection, frozen=True):
    """A vehicle's configuration. Other roles subclass it to add tables."""

    map: Text
    radio: RadioConfig
    format: int = FORMAT
    role: str = "vehicle"
    policy: Text = "roadword"
    state: Text = "state"
    runtime: Text | None = None
    position: PositionConfig = field(default_factory=PositionConfig)
    vehicle: VehicleConfig = field(default_factory=VehicleConfig)
    http: HttpConfig = field(default_factory=HttpConfig)
    mqtt: MqttConfig | None = None
    record: RecordConfig = field(default_factory=RecordConfig)
    examples: ExamplesConfig | None = None
    node: NodeSettings = field(default_factory=NodeSettings)

    def __post_init__(self) -> None:
        if self.examples and not self.node.goal:
            raise ValueError("[examples] requires node.goal")


class Paths(NamedTuple):
    """The locations of a device's files."""

    file: Path  # the configuration
    state: Path
    runtime: Path

    @property
    def database(self) -> Path:
        """The node's SQLite file."""
        return self.state / "node.sqlite"

    @property
    def control_socket(self) -> Path:
        """The Unix socket for control commands."""
        return self.runtime / "control.sock"

    @property
    def fleet_key_file(self) -> Path:
        """The credential file with the fleet keys."""
        return self.get_credential_path(FLEET_KEY)

    def resolve_path(self, name: str) -> Path:
        """Resolve `name` relative to the configuration's directory."""
        return _resolve_relative(self.file, name)

    def get_secret_path(self, name: str) -> Path:
        """Return the path of the original secret `name`, which only its owner can read."""
        return self.file.parent / SECRETS / name

    def get_credential_path(self, name: str) -> Path:
        """Return systemd's copy of the secret `name` if there is one, else the original."""
        directory = os.environ.get("CREDENTIALS_DIRECTORY")
        copies = [Path(directory, name), Path(directory, f"{SECRETS}_{name}")] if directory else []
        return next(filter(Path.exists, copies), self.get_secret_path(name))

    def read_secret(self, name: str, purpose: str) -> str:
        """Return the text of the secret `name`. `purpose` describes it in error messages."""
        path = self.get_credential_path(name)
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SECRET_CHARACTERS + 1)
        except OSError as error:
            raise RoadwordError(f"{path}: {error.strerror}; it must contain {purpose}") from error
        except UnicodeDecodeError as error:
            raise RoadwordError(f"{path}: not UTF-8 text; it must contain {purpose}") from error
        if not text.strip() or len(text) > MAX_SECRET_CHARACTERS:
            reason = "over 64 kB" if text.strip() else "empty"
            raise RoadwordError(f"{path}: {reason}; it must contain {purpose}")
        return text.strip("\r\n")


def read_config_tables(file: Path) -> dict[str, Any]:
    """Return the tables of `file`, without validating them for a role."""
    try:
        values = read_toml(file)
    except OSError as error:
        hint = "; create one with `roadword init`" if isinstance(error, FileNotFoundError) else ""
        raise RoadwordError(f"{file}: {error.strerror}{hint}") from error
    if isinstance(version := values.get("format"), int) and version > FORMAT:
        raise RoadwordError(f"{file}: configuration format {version} needs a newer Roadword")
    for table, key in (
        (values, "role"),
        (values.get("position"), "source"),
        (values.get("vehicle"), "profile"),
    ):
        if isinstance(table, dict) and isinstance(table.get(key), str):
            table[key] = table[key].strip().lower()
    return values


def load_config[C: Config](file: Path, config_type: type[C]) -> tuple[C, Paths]:
    """Read `file` and validate it as `config_type`."""
    values = read_config_tables(file)
    return convert_settings(values, config_type, file), find_paths(file, values)


class _DirectorySettings(Struct):
    state: Text = "state"
    runtime: Text | None = None


def find_paths(file: Path, values: Mapping[str, Any] | None = None) -> Paths:
    """Return the paths that `file`, or its parsed `values`, configures.

    Only `state` and `runtime` are validated, so that `status` works for any role and during an edit.
    """
    directories = convert_settings(dict(values or read_config_tables(file)), _DirectorySettings, file)
    file = file.absolute()
    return Paths(
        file,
        _resolve_relative(file, directories.state),
        _resolve_relative(file, directories.runtime or directories.state),
    )


def _resolve_relative(file: Path, name: str) -> Path:
    return file.parent / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)


def parse_address(text: str, default_port: int) -> Address:
    """Parse `text` as `ADDRESS`, `ADDRESS:PORT` or `[IPV6]:PORT`. Raises ValueError."""
    host, colon, port = text.strip().rpartition(":")
    if not colon or (":" in host and not host.endswith("]")):
        host, port = text.strip(), str(default_port)
    try:
        address = ipaddress.ip_address("127.0.0.1" if host.lower() == "localhost" else host.strip("[]"))
        if 0 < int(port) < 65536:
            return str(address), int(port)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an IP address and port, such as 127.0.0.1:{default_port}")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
