"""The configuration of a roadside unit (RSU), which extends a vehicle's. See docs/configuration.md."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from roadword.node.advisor.history.store import DEFAULT_LIMIT_MB
from roadword.node.advisor.history.time_grid import parse_duration_s, validate_zone
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Config, ConfigSection, Megabytes, MqttConfig, Paths, Text

SpeedUnit = Literal["km/h", "mph", "m/s"]
type SegmentId = Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{16}\Z")]


class RoadsideMqtt(MqttConfig, frozen=True):
    """Adds no keys, so that `roadword mqtt` and `roadword match` can read the same file."""

    publish_reports: bool = True

    def get_topic(self, kind: str) -> str:
        """Return this unit's topic for messages of type `kind`."""
        return f"{self.prefix}/{kind}/{self.name}"


class SiteConfig(ConfigSection, frozen=True):
    folder: Text | None = None
    step: Text = "5m"
    timezone: Text = "UTC"
    limit_mb: Megabytes = DEFAULT_LIMIT_MB
    report_segments: Annotated[int, Meta(ge=0, le=20_000)] = 1000
    speed_unit: SpeedUnit = "km/h"
    advise_every: Text = "20s"
    broadcast_forecasts: bool = True
    publish_advice: bool = True
    take_feed: bool = False
    match: bool = False
    retune: bool = True
    retune_every: Text = "7d"

    def __post_init__(self) -> None:
        try:
            validate_zone(self.timezone)
            for duration in self.step, self.advise_every, self.retune_every:
                parse_duration_s(duration)
        except RoadwordError as error:
            raise ValueError(str(error)) from None

    def get_directory(self, paths: Paths) -> Path:
        """Return the site directory: `folder` resolved by `paths`, or `site` in the state directory."""
        return paths.resolve_path(self.folder) if self.folder else paths.state / "site"


class SensorMappingConfig(ConfigSection, frozen=True):
    sensor: Text
    segments: tuple[SegmentId, ...]


class RoadsideConfig(Config, frozen=True):
    mqtt: RoadsideMqtt | None = None
    site: SiteConfig = field(default_factory=SiteConfig)
    ties: tuple[SensorMappingConfig, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.site.take_feed or self.site.match) and not self.mqtt:
            raise ValueError("site.take_feed and site.match need an [mqtt] table")
        if len(self.overrides) < len(self.ties):
            raise ValueError(f"[[ties]] names a sensor twice: {[entry.sensor for entry in self.ties]}")

    @property
    def overrides(self) -> dict[str, tuple[str, ...]]:
        """The configured segment names, by sensor."""
        return {entry.sensor: entry.segments for entry in self.ties}
