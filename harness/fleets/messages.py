"""The messages between a simulation and its fleet, and the fleet's configuration."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec import Struct

from roadword.harness.days import EPOCH_MS
from roadword.harness.fleets.byzantine_node import create_byzantine_policy
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator, derive_seed
from roadword.node.application import ApplicationEvent
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.events import ReportAccepted
from roadword.node.gossip.example_labeler import ExamplesLabelled
from roadword.node.gossip.ranking.features import ExampleBatch
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.policy import Policy
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.roads.routing import Route, Router
from roadword.node.vehicle import Node, Output, RouteChanged

STEP_MS = 1000


def get_timestamp(simulated_ms: int, skew_ms: int = 0) -> Timestamp:
    """Return a node's clock at `simulated_ms`, with its UTC offset by `skew_ms`."""
    return Timestamp(simulated_ms, EPOCH_MS + simulated_ms + skew_ms)


def convert_to_json_types(data: Any, application: str) -> Any:
    """Return a copy of `data` in JSON's types, so that both fleets pass on identical values."""
    try:
        return msgspec.json.decode(msgspec.json.encode(data))
    except (TypeError, ValueError) as error:
        raise RoadwordError(f"application {application}: data is not JSON-encodable: {error}") from None


class StepRequest(Struct, array_like=True, gc=False):
    """One node's inputs since the previous step.

    A fleet handles `reboot`, calls `apply_inputs`, delivers all frames, and then runs the node's timer.
    """

    positions: list[tuple[int, RoadPosition]] = []  # (simulated time in ms, position)
    destination: int | None = None
    frames: list[Any] = []  # received by radio, as in StepReply.frames
    is_sampled: bool = False  # whether the metrics read the route after this step
    reboot: bool = False  # whether the node restarts from its snapshot after a crash
    backhaul_frames: list[Any] = []  # received by other roadside units
    fix: tuple[int, GpsFix | None] | None = None  # (time in ms, fix); a fix of None means a GPS outage
    fixed_route: Route | None = None
    forecasts: list[Report] = []  # for a roadside unit to publish as its own
    skew_ms: int = 0  # the offset of the node's UTC clock from EPOCH_MS plus the simulated time
    inputs: list[tuple[str, Any]] = []  # (application name, data in JSON's types)
    installs_manifest: bool = False  # whether the node receives the scenario's revocation

    def apply_inputs(self, node: Node, now: Timestamp) -> None:
        """Pass everything except the frames to `node`, whose clock reads `now`."""
        for time_ms, position in self.positions:
            node.update_position(get_timestamp(time_ms, self.skew_ms), position)
        if self.fix:
            time_ms, fix = self.fix
            node.update_gps_fix(get_timestamp(time_ms, self.skew_ms), fix) if fix else node.clear_position()
        for name, data in self.inputs:  # before the destination, since they may end the previous trip
            node.send_input(now, name, data)
        if self.destination is not None:
            node.set_destination(self.destination)
        if self.fixed_route:
            node.set_fixed_route(self.fixed_route)
        for report in self.forecasts:
            node.publish_report(now, report)


class ArrivalEstimate(NamedTuple):
    """The predicted time to the destination, and its 90% interval."""

    remaining_s: float
    earliest_s: float
    latest_s: float


def get_arrival_estimate(node: Node) -> ArrivalEstimate | None:
    """Return the estimate of `node`, or None if it has no route."""
    if not (estimate := node.get_route_estimate()):
        return None
    return ArrivalEstimate(float(estimate.remaining_s), float(estimate.earliest_s), float(estimate.latest_s))


class StepReply(Struct, gc=False):
    """One node's outputs in a step."""

    frames: list[tuple[int, Any]]  # (sealed size in bytes, frame); a frame's type depends on the fleet
    route: Route | None  # None if it is unchanged
    next_timer_ms: int
    examples: Sequence[ExampleBatch] = ()
    application_events: Sequence[ApplicationEvent] = ()
    arrival: ArrivalEstimate | None = None  # only in reply to a request with a destination
    manifest_version: int = 0  # 0 unless the nodes are enrolled


def create_reply(output: Output, frames: list[tuple[int, Any]]) -> StepReply:
    """Return the reply for a node's `output`, with its `frames` in the fleet's representation."""
    reply = StepReply(frames, None, output.next_timer_ms)
    for event in output.events:
        if type(event) is ReportAccepted:  # most events
            continue
        if type(event) is RouteChanged:
            reply.route = event.route
        elif type(event) is ExamplesLabelled:
            reply.examples = [*reply.examples, event.batch]
        elif isinstance(event, ApplicationEvent):
            data = convert_to_json_types(event.data, event.application)
            reply.application_events = [*reply.application_events, ApplicationEvent(event.application, data)]
    return reply


class Fleet(Protocol):
    def step(self, now_ms: int, requests: dict[int, StepRequest]) -> Iterable[tuple[int, StepReply]]:
        """Apply `requests`, by node index, and return the replies in a deterministic order."""

    def get_estimates_s(self, queries: dict[int, list[int]]) -> dict[int, list[float]]:
        """Return each node's travel time estimates for its segments in `queries`, without side effects."""


@dataclass(frozen=True)
class FleetConfig:
    """The parameters from which the nodes of one run are created."""

    roads: RoadMap
    policy: str
    scenario: Scenario
    seed: int

    def create_node(
        self, index: int, router: Router, policy: Policy, boot_count: int = 0, now_ms: int = 0
    ) -> Node:
        """Create node `index` at the simulated time `now_ms`, after `boot_count` restarts."""
        if self.scenario.correct_vehicle_count <= index < self.scenario.vehicles:
            policy = create_byzantine_policy(policy)
        role = Role.ROADSIDE if index >= self.scenario.vehicles else Role.VEHICLE
        seed = derive_seed(self.seed, index, boot_count)
        return Node(router, policy, self.scenario.node, seed, now_ms, role)

    @cached_property
    def skews_ms(self) -> list[int]:
        """The offset of each node's UTC clock."""
        error_ms = round(self.scenario.faults.clock_error_s * 1000)
        rng = create_generator(self.seed, "clocks")
        skews_ms: list[int] = rng.integers(-error_ms, error_ms + 1, self.scenario.node_count).tolist()
        return skews_ms
