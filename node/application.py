"""The base class of applications whose reports are about road segments, and their view of the vehicle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from roadword.node.common.parameters import Parameters
from roadword.node.gossip.application import Application
from roadword.node.gossip.events import Event
from roadword.node.gossip.ranking.features import Feature, RankingContext
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Route, Router


@dataclass(slots=True)
class RoadRankingContext(RankingContext):
    """Adds the map, and the index of the node's segment if it is known."""

    router: Router
    segment: int | None


class ApplicationEvent(Event, frozen=True):
    """An application's message to the node's caller. `data` must be encodable as JSON."""

    application: str
    data: Any


class Vehicle(Protocol):
    """The part of a Node that an application may use."""

    roads: RoadMap
    router: Router

    @property
    def position(self) -> RoadPosition | None: ...
    @property
    def destination(self) -> int | None: ...
    @property
    def route(self) -> Route: ...
    @property
    def travel_times_s(self) -> Floats: ...
    def set_destination(self, destination: int | None) -> None: ...
    def create_report(self, now: Timestamp, segment: int, kind: int, value: int, extra: int = 0) -> None: ...
    def emit_event(self, event: Event) -> None: ...


class VehicleApplication(Application):
    """Subclasses set `name` and `kinds`, and implement `apply_report`. A `subject` is a segment index.

    `parameters_type` and `input_type` validate the settings table and each input. `features` are offered to
    rankers as NAME.FEATURE. The contract test uses `example_inputs`.
    """

    name: ClassVar[str]
    parameters_type: ClassVar[type] = Parameters
    input_type: ClassVar[Any] = Any
    features: ClassVar[Mapping[str, Feature]] = {}
    example_inputs: ClassVar[Sequence[Any]] = ()

    def __init__(self, vehicle: Vehicle, parameters: Any) -> None:
        self.vehicle, self.parameters, self.subject_indexes = vehicle, parameters, vehicle.roads.index_of
        self.initialize_state()

    def initialize_state(self) -> None:
        """Create the application's own attributes."""

    def handle_input(self, now: Timestamp, data: Any) -> None:
        """Process `data`, an `input_type` from a sensor or the HTTP API. Raise RoadwordError to reject it."""

    def get_output(self, now: Timestamp) -> Any:
        """Return the current result as a JSON-encodable value, without changing anything."""

    def handle_timer(self, now: Timestamp) -> int:
        """Do any work that is due, and return the monotonic time of the next. Called at every node timer."""
        return NEVER

    def dump_state(self) -> bytes:
        """Return any state that the stored reports cannot rebuild after a restart."""
        return b""

    def load_state(self, state: bytes) -> None:
        """Restore the result of `dump_state`. The stored reports are applied afterwards."""
