"""The `[channel]` table of a scenario. docs/channel.md gives the sources of the defaults."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

BUILT_IN_MODELS = ("disc", "fading", "urban")
STEPS_MS = tuple(step_ms for step_ms in range(10, 1001) if 1000 % step_ms == 0)


class BackgroundSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Other vehicles, which only send periodic beacons."""

    vehicles_per_km: Annotated[float, Meta(ge=0, le=1000)] = 0.0  # in each direction of a road
    rate_hz: Annotated[float, Meta(ge=0.1, le=100)] = 10.0
    frame_bytes: Annotated[int, Meta(ge=28, le=2346)] = 190  # with all headers


class ChannelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    model: str = "disc"  # one of BUILT_IN_MODELS, `module:Class` or `file.py:Class`
    loss: Annotated[float, Meta(ge=0, le=1)] = 0.0
    collisions: bool = True
    step_ms: int = 1000
    ocb: bool = False  # whether a receiver drops the first frame from each new sender
    primer: bool = True  # with `ocb`, whether an empty datagram precedes a node's frames in each step
    power_dbm: Annotated[float, Meta(ge=-30, le=45)] = 23.0
    sensing_dbm: Annotated[float, Meta(ge=-110, le=-40)] = -85.0
    noise_dbm: Annotated[float, Meta(ge=-120, le=-40)] = -95.0
    shadowing_db: Annotated[float, Meta(ge=0, le=12)] = 3.0  # a standard deviation
    buildings: str | None = None  # an OSM file; by default the scenario's map
    wall_db: Annotated[float, Meta(ge=0, le=200)] = 9.0
    indoor_db_per_m: Annotated[float, Meta(ge=0, le=200)] = 0.4
    background: BackgroundSettings = BackgroundSettings()
    parameters: dict[str, Any] = field(default_factory=dict)  # for a user's model

    def __post_init__(self) -> None:
        if ":" not in self.model and self.model.strip().lower() not in BUILT_IN_MODELS:
            raise ValueError(
                f"model must be {', '.join(BUILT_IN_MODELS)} or file.py:Class, got {self.model!r}"
            )
        if self.step_ms not in STEPS_MS:
            raise ValueError(f"step_ms must be one of {', '.join(map(str, STEPS_MS))}, got {self.step_ms}")
