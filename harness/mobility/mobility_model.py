"""The interface between a simulation and its mobility model."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Protocol

import numpy as np

from roadword.harness.fleets.messages import StepRequest
from roadword.harness.scenario import Scenario
from roadword.node.roads.network import Floats
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Route

OFF_ROAD_M = 1e6  # the east coordinate of absent vehicles


def compute_off_road_positions_m(scenario: Scenario) -> Floats:
    """Return a position for each vehicle while it is absent, out of range of every other node."""
    offsets_m = 2 * scenario.node.range_m * np.arange(scenario.vehicles)
    return np.column_stack([np.full(scenario.vehicles, OFF_ROAD_M), offsets_m])


class VehicleState(Protocol):
    route: Route  # starts with the current segment


class MobilityModel(Protocol):
    """A mobility model. An optional `counts` mapping is added to the run's results.

    An optional `completed_trips` lists the vehicle index, departure and arrival in ms of each measured trip.
    """

    remaining_trip_count: int  # measured trips only

    @property
    def trip_times_s(self) -> list[float]:
        """The duration of each completed measured trip."""

    @property
    def vehicles(self) -> Sequence[VehicleState]:
        """The vehicles, by node index."""

    @property
    def absent(self) -> Set[int]:
        """The indexes of the vehicles that are not on the road. Their nodes are off."""

    def advance(self, now_ms: int) -> defaultdict[int, StepRequest]:
        """Move all vehicles to `now_ms`, and return requests for those that passed a junction or arrived."""

    def set_route(self, index: int, route: Route, now_ms: int) -> None:
        """Make vehicle `index` follow `route`, which starts with its current segment."""

    def find_deciding_vehicles(self, time_ms: int) -> list[int]:
        """Return the vehicles that must choose their next turn by `time_ms`."""

    def get_position(self, index: int, now_ms: int) -> RoadPosition | None:
        """Return the exact position of vehicle `index` on the map, or None if its node gets only fixes."""

    def get_positions_m(self, now_ms: int) -> Floats:
        """Return the projected (east, north) coordinates of all vehicles."""

    def get_true_times_s(self, now_ms: int) -> Floats:
        """Return each segment's expected travel time for a vehicle that enters it at `now_ms`."""

    def close(self) -> None: ...
