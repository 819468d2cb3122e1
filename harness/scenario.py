"""The scenario schema: traffic, fleet size, faults and policies."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from roadword.harness.channel_settings import ChannelSettings
from roadword.harness.parking_settings import ParkingSettings
from roadword.harness.user_paths import parse_user_path
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings, read_toml
from roadword.node.settings import NodeSettings

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}
MAX_VEHICLES = 20_000
MAX_ROADSIDE_UNITS = 200
MAX_MINUTES, MAX_TRACE_MINUTES = 7 * 24 * 60, 366 * 24 * 60
# By the table that they apply to. A run is then sized by its demand, so these are upper bounds.
DEMAND_DEFAULTS: dict[str, dict[str, Any]] = {
    "matrix": {"vehicles": MAX_VEHICLES},
    "traces": {
        "vehicles": MAX_VEHICLES,
        "minutes": MAX_TRACE_MINUTES,
        "policies": ["solo", "paper", "roadword"],
    },
}

type Fraction = Annotated[float, Meta(ge=0, le=1)]
type Slowdown = Annotated[float, Meta(ge=1, le=100)]
type Minutes = Annotated[float, Meta(gt=0, le=7 * 24 * 60)]
type Seconds = Annotated[float, Meta(ge=0, le=3600)]
type PerHour = Annotated[float, Meta(ge=0, le=120)]
type Minute = Annotated[float, Meta(ge=0, le=1_000_000)]
type Intervals = tuple[tuple[Minute, Minute], ...]  # (start, end) pairs, in minutes of the run


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a scenario file."""


class Accident(Section, frozen=True):
    highway_share: Fraction = 0.0
    slowdown: Slowdown = 8.0


class Incidents(Section, frozen=True):
    count: Annotated[float, Meta(ge=0, le=1000)] = 0.0  # the mean number of concurrent incidents
    length_m: Annotated[float, Meta(gt=0, le=100_000)] = 500.0
    slowdown: Slowdown = 8.0
    min_minutes: Annotated[float, Meta(ge=0.5, le=7 * 24 * 60)] = 10.0
    max_minutes: Minutes = 20.0

    def __post_init__(self) -> None:
        if self.min_minutes > self.max_minutes:
            raise ValueError(f"min_minutes ({self.min_minutes:g}) exceeds max_minutes ({self.max_minutes:g})")


class Recurring(Section, frozen=True):
    """Periodic congestion. Each of `places` locations has its own phase within the period."""

    places: Annotated[int, Meta(ge=0, le=1000)] = 0
    period_minutes: Annotated[float, Meta(ge=1, le=7 * 24 * 60)] = 30.0
    jam_minutes: Minutes = 10.0
    jitter_minutes: Annotated[float, Meta(ge=0, le=7 * 24 * 60)] = 1.0  # the maximum shift of a start or end
    length_m: Annotated[float, Meta(gt=0, le=100_000)] = 500.0
    slowdown: Slowdown = 8.0

    def __post_init__(self) -> None:
        if self.jam_minutes > self.period_minutes:
            raise ValueError(
                f"jam_minutes ({self.jam_minutes:g}) exceeds period_minutes ({self.period_minutes:g})"
            )
        if 2 * self.jitter_minutes > self.jam_minutes:
            raise ValueError(f"jitter_minutes ({self.jitter_minutes:g}) exceeds half of jam_minutes")


class Measured(Section, frozen=True):
    """True travel times from a file. Each day runs the scenario's `minutes` from the same time of day."""

    file: Annotated[str, Meta(min_length=1)]  # a CSV file, a Parquet file or a site directory
    start: datetime
    days: Annotated[int, Meta(ge=1, le=1000)] = 1
    warmup_days: Annotated[int, Meta(ge=0)] = 0  # the first of `days`, which the metrics exclude
    weekdays_only: bool = False

    def __post_init__(self) -> None:
        if self.warmup_days >= self.days:
            raise ValueError(f"warmup_days ({self.warmup_days}) must be less than days ({self.days})")
        if not 1971 <= self.start.year <= 2099:
            raise ValueError(f"start ({self.start.isoformat()}) must be in the years 1971 to 2099")

    @property
    def aware_start(self) -> datetime:
        """`start`, in UTC if it has no offset."""
        return self.start if self.start.tzinfo else self.start.replace(tzinfo=UTC)


class Matrix(Section, frozen=True):
    """Trips from an origin-destination matrix. Each trip is one vehicle."""

    file: Annotated[str, Meta(min_length=1)]
    zones: str | None = None
    schema: str | None = None
    period_minutes: Annotated[float, Meta(ge=0.01, le=MAX_TRACE_MINUTES)] = 60.0  # that the counts cover
    equipped_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    radius_m: Annotated[float, Meta(ge=0, le=100_000)] = 300.0  # of a zone around each of its points
    skip_off_map: bool = False


class Traces(Section, frozen=True):
    """Recorded movement: GPS traces or SUMO's FCD output."""

    file: Annotated[str, Meta(min_length=1)]  # or a directory
    schema: str | None = None
    start: datetime | Annotated[float, Meta(ge=0, le=4e9)] | None = None  # a number is in the file's seconds
    overlay_days: bool = False
    equipped_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    horizon_s: Annotated[float, Meta(gt=0, le=3600)] = 300.0  # free-flow time of the path that is estimated


class Driving(Section, frozen=True):
    noise: Annotated[float, Meta(ge=0, le=0.9)] = 0.15
    queue_headway_s: Annotated[float, Meta(ge=0, le=600)] = 0.0
    wait_share: Fraction = 0.0  # the probability of a delay at a street junction
    max_wait_s: Seconds = 30.0
    stopping_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.0  # vehicles that make bus stops
    stop_every_m: Annotated[float, Meta(ge=10, le=100_000)] = 400.0
    min_stop_s: Seconds = 20.0
    max_stop_s: Seconds = 60.0

    def __post_init__(self) -> None:
        if self.min_stop_s > self.max_stop_s:
            raise ValueError(f"min_stop_s ({self.min_stop_s:g}) exceeds max_stop_s ({self.max_stop_s:g})")


class GpsSettings(Section, frozen=True):
    noise_m: Annotated[float, Meta(ge=0, le=100)] = 0.0  # 0 means exact positions, with no map matching
    speed: bool = False  # whether fixes carry the receiver's speed


class Point(Section, frozen=True):
    lat: Annotated[float, Meta(ge=-90, le=90)]
    lon: Annotated[float, Meta(ge=-180, le=180)]


class Line(Section, frozen=True):
    file: str | None = None
    points: tuple[Point, ...] = ()
    buses: Annotated[int, Meta(ge=1, le=MAX_VEHICLES)] = 1

    def __post_init__(self) -> None:
        if bool(self.file) == bool(self.points) or len(self.points) == 1:
            raise ValueError(f"expected either a file or two or more points, got {len(self.points)} points")


class Roadside(Section, frozen=True):
    positions: Annotated[tuple[Point, ...], Meta(max_length=MAX_ROADSIDE_UNITS)] = ()
    count: Annotated[int, Meta(ge=0, le=MAX_ROADSIDE_UNITS)] = 0  # additional RSUs, placed by traffic flow
    linked: bool = True

    @property
    def rsu_count(self) -> int:
        return len(self.positions) + self.count


class SumoSettings(Section, frozen=True):
    config: str | None = None  # a .sumocfg, with its own network and demand
    equipped_share: Annotated[float, Meta(gt=0, le=1)] | None = None  # penetration rate; overrides `vehicles`
    background: Annotated[int, Meta(ge=0, le=100_000)] = 0  # the number of unequipped cars on random trips
    signals: bool = True  # whether a converted map gets traffic signals
    reroute_period_s: Annotated[int, Meta(ge=1, le=86_400)] = 60  # for SUMO's rerouting device


class Faults(Section, frozen=True):
    faulty_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.0  # the fraction of Byzantine nodes
    delay_share: Fraction = 0.0  # the probability that a delivery is delayed
    duplicate_share: Fraction = 0.0
    max_delay_s: Annotated[int, Meta(ge=1, le=3600)] = 10  # for a delayed or duplicated frame
    partitions: Intervals = ()  # no frame passes between the two halves of the fleet
    clock_error_s: Annotated[float, Meta(ge=0, le=7 * 86_400)] = 0.0  # the maximum absolute clock offset
    gps_outages_per_hour: PerHour = 0.0  # per vehicle
    gps_outage_s: Seconds = 60.0  # mean duration
    crashes_per_hour: PerHour = 0.0  # per node
    crash_s: Seconds = 20.0  # mean downtime
    broker_outage: Intervals = ()  # the backhaul between roadside units is down

    def __post_init__(self) -> None:
        for name, intervals in (("partitions", self.partitions), ("broker_outage", self.broker_outage)):
            if any(start >= end for start, end in intervals):
                raise ValueError(f"{name}: each interval must end after it starts, got {list(intervals)}")


class Revocation(Section, frozen=True):
    """Enrolls every node. At `minute`, node 0 receives a manifest that revokes `revoked` other devices."""

    minute: Minute = 0.0
    enrolled: Annotated[int, Meta(ge=0, le=60_000)] = 0  # the fleet's size, if it exceeds the simulated nodes
    revoked: Annotated[int, Meta(ge=0, le=500)] = 1  # with 0, no manifest is issued


def is_in_intervals(intervals: Intervals, now_ms: int) -> bool:
    """Return whether the simulated time `now_ms` is in one of `intervals`."""
    return any(start <= now_ms / 60_000 < end for start, end in intervals)


class Scenario(Section, frozen=True):
    """Node indexes are ordered: measured, stopping, buses on lines, Byzantine, then roadside units."""

    map: str | None = None
    vehicles: Annotated[int, Meta(ge=1, le=MAX_VEHICLES)] = 100
    minutes: Annotated[float, Meta(gt=0, le=MAX_TRACE_MINUTES)] = 60.0
    seeds: Annotated[int, Meta(ge=1, le=10_000)] = 3
    first_seed: Annotated[int, Meta(ge=0, le=2**62)] = 1
    policies: Annotated[tuple[str, ...], Meta(min_length=1)] = ("none", "solo", "paper", "roadword")
    accident: Accident = Accident()
    incidents: Incidents = Incidents()
    recurring: Recurring = Recurring()
    measured: Measured | None = None
    matrix: Matrix | None = None
    traces: Traces | None = None
    driving: Driving = Driving()
    gps: GpsSettings = GpsSettings()
    lines: tuple[Line, ...] = ()
    roadside: Roadside = Roadside()
    channel: ChannelSettings = ChannelSettings()
    mobility: Literal["builtin", "sumo"] = "builtin"
    sumo: SumoSettings = SumoSettings()
    parking: ParkingSettings | None = None
    faults: Faults = Faults()
    revocation: Revocation | None = None
    node: NodeSettings = NodeSettings()

    def __post_init__(self) -> None:
        self._validate_demand()
        if self.bus_count and self.bus_count >= self.correct_vehicle_count:
            raise ValueError(
                f"the sum of lines[].buses ({self.bus_count}) must be less than "
                f"the number of non-faulty vehicles ({self.correct_vehicle_count})"
            )
        if self.lines and (self.mobility != "builtin" or self.sumo.config):
            raise ValueError("lines need the built-in mobility; with SUMO, define buses in its route files")
        if self.parking and (self.mobility != "builtin" or self.sumo.config):
            raise ValueError("[parking] needs the built-in mobility; SUMO is not supported")
        if self.parking and "parking" not in self.node.applications:
            raise ValueError("[parking] needs the application; add [node.applications.parking]")
        if self.measured and (self.mobility != "builtin" or self.sumo.config):
            raise ValueError("[measured] needs the built-in mobility; SUMO is not supported")
        if self.measured and self.measured.days > 1 and self.revocation:
            raise ValueError(f"[revocation] needs measured.days = 1, got {self.measured.days}")
        if self.measured and self.parking:
            raise ValueError("[measured] cannot be combined with [parking]")
        if self.measured and self.measured.days > 1 and self.minutes > 24 * 60:
            raise ValueError(f"minutes ({self.minutes:g}) must be at most 1440 if measured.days exceeds 1")

    def _validate_demand(self) -> None:
        if self.minutes > MAX_MINUTES and not self.traces:
            raise ValueError(f"minutes: expected a number <= {MAX_MINUTES}, got {self.minutes:g}")
        conflicts: dict[str, object] = {
            "parking": self.parking,
            "sumo": self.mobility == "sumo" or self.sumo.config,
        }
        if self.matrix and (names := [name for name, value in conflicts.items() if value]):
            raise ValueError(f"a matrix cannot be combined with {names[0]}")
        conflicts |= {
            "a matrix": self.matrix,
            "[accident]": self.accident.highway_share,
            "[incidents]": self.incidents.count,
            "[recurring]": self.recurring.places,
            "[measured]": self.measured,
            "[driving]": self.driving != Driving(),
            "[[lines]]": self.lines,
        }
        if self.traces and (names := [name for name, value in conflicts.items() if value]):
            raise ValueError(
                f"traces fix every vehicle's movement, so they cannot be combined with {names[0]}"
            )

    @property
    def measured_vehicle_count(self) -> int:
        """The number of vehicles, from index 0, that the metrics include."""
        stopping_count = round(self.driving.stopping_share * self.vehicles)
        return max(self.correct_vehicle_count - self.bus_count - stopping_count, 1)

    @property
    def bus_count(self) -> int:
        return sum(line.buses for line in self.lines)

    @property
    def correct_vehicle_count(self) -> int:
        """The number of vehicles, from index 0, whose nodes are not Byzantine."""
        return max(self.vehicles - round(self.faults.faulty_share * self.vehicles), 1)

    @property
    def node_count(self) -> int:
        return self.vehicles + self.roadside.rsu_count


def load_scenario(source: str | Path, **options: Any) -> Scenario:
    """Load `source`, a built-in name or a TOML file. `options` other than None replace its top-level keys."""
    path = find_scenario(source, BUILT_IN)
    overrides = {key: value for key, value in options.items() if value is not None}
    values = msgspec.to_builtins(resolve_scenario(_get_demand_defaults(overrides) | read_toml(path), path))
    return convert_settings(values | overrides, Scenario, "options")


def find_scenario(source: str | Path, names: Mapping[str, Path]) -> Path:
    """Return the path of `source`, which is a key of `names` or a file."""
    path = names.get(str(source).lower(), Path(source))
    if not path.exists() or path.is_dir():
        raise RoadwordError(f"{source}: no such file or built-in scenario ({', '.join(names)})")
    return path


def resolve_scenario(values: Mapping[str, Any], path: Path) -> Scenario:
    """Validate `values`, merged over their `base`, and resolve file names against the directory of `path`."""
    values = dict(values)
    if "base" in values:
        base = str(values.pop("base"))
        if base.lower() not in BUILT_IN:
            raise RoadwordError(f"{path}: base: {base!r} is not one of {', '.join(BUILT_IN)}")
        values = _merge_tables(read_toml(BUILT_IN[base.lower()]), values)
    values = _get_demand_defaults(values) | values
    if isinstance(values.get("policies"), str):
        values["policies"] = [values["policies"]]
    if isinstance(values.get("mobility"), str):
        values["mobility"] = values["mobility"].strip().lower()
    scenario = convert_settings(values, Scenario, path)
    if scenario.sumo.config and values.get("mobility") == "builtin":
        raise RoadwordError(f"{path}: mobility: expected 'sumo' with sumo.config, got 'builtin'")

    def resolve_file(file: str | None) -> str | None:
        return file and str(parse_user_path(file, path.parent))

    def resolve_plugin(spec: str) -> str:
        file, _, name = spec.strip().rpartition(":")
        return f"{resolve_file(file)}:{name}" if file.endswith(".py") else spec

    goal = scenario.node.goal and resolve_plugin(scenario.node.goal)
    applications = {resolve_plugin(spec): table for spec, table in scenario.node.applications.items()}

    def resolve_files[T: Struct](table: T, *keys: str) -> T:
        return replace(table, **{key: resolve_file(getattr(table, key)) for key in keys})

    measured, channel = scenario.measured, scenario.channel
    return replace(
        scenario,
        matrix=scenario.matrix and resolve_files(scenario.matrix, "file", "zones", "schema"),
        traces=scenario.traces and resolve_files(scenario.traces, "file", "schema"),
        measured=measured and replace(measured, file=str(parse_user_path(measured.file, path.parent))),
        node=replace(scenario.node, goal=goal, applications=applications),
        channel=replace(
            channel, model=resolve_plugin(channel.model), buildings=resolve_file(channel.buildings)
        ),
        map=resolve_file(scenario.map),
        sumo=replace(scenario.sumo, config=resolve_file(scenario.sumo.config)),
        lines=tuple(replace(line, file=resolve_file(line.file)) for line in scenario.lines),
    )


def _get_demand_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    return next((defaults for table, defaults in DEMAND_DEFAULTS.items() if values.get(table)), {})


def _merge_tables(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    tables = {
        key: _merge_tables(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | tables
