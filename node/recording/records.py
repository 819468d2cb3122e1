"""The records of a recording: how a node was created, and each call that it received."""

import zlib
from enum import StrEnum

import msgspec

from roadword.node.gossip.events import ReportCreated
from roadword.node.gossip.frames import encode_frame
from roadword.node.gossip.reports import pack_reports
from roadword.node.gossip.settings import Role
from roadword.node.policy import Policy
from roadword.node.roads.access import Profile, Vehicle
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router
from roadword.node.roads.vehicle_router import VehicleRouter
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node, Output, RouteChanged


class NodeSpec(msgspec.Struct, frozen=True):
    """Everything that determines a node's behaviour, apart from its seed."""

    map_digest: str
    policy: str
    model_sha256: str | None
    settings: NodeSettings
    height_m: float
    weight_t: float
    line: list[int] | None  # the segment ids of a fixed route
    roadside: bool = False
    stationary: bool = False
    profile: Profile = "car"
    width_m: float = 0.0
    length_m: float = 0.0
    axle_load_t: float = 0.0

    def create_router(self, roads: RoadMap) -> VehicleRouter:
        """Return a router on `roads` for this vehicle's profile and size."""
        return VehicleRouter(roads, Vehicle(*(getattr(self, name) for name in Vehicle._fields)))

    def create_node[N: Node](
        self, node_class: type[N], router: Router, policy: Policy, seed: bytes, mono_ms: int
    ) -> N:
        """Return a `node_class` with these settings and this role."""
        role = Role.ROADSIDE if self.roadside else Role.STATIONARY if self.stationary else Role.VEHICLE
        return node_class(router, policy, self.settings, seed, mono_ms, role)


class StartRecord(msgspec.Struct):
    spec: NodeSpec = msgspec.field(name="recipe")
    seed: bytes
    mono_ms: int


class Call(StrEnum):
    """The stored name of each method of Node. Segments are stored by id, and frames in their wire format."""

    RESTORE_SNAPSHOT = "restore"
    UPDATE_GPS_FIX = "fix"
    UPDATE_POSITION = "locate"
    CLEAR_POSITION = "lose_fix"
    RECEIVE_FRAMES = "hear"
    RECEIVE_BACKHAUL_FRAMES = "take"
    FORECAST = "forecast"
    SET_DESTINATION = "go"
    SET_GOALS = "goals"
    SET_FIXED_ROUTE = "follow"
    SEND_INPUT = "input"
    HANDLE_TIMER = "wake"  # its second argument is the checksum of the output


def compute_checksum(output: Output) -> int:
    """Return a CRC-32 of the frames, the route, the deadline and the created reports of `output`."""
    route = next((event.route for event in output.events if isinstance(event, RouteChanged)), None)
    created = pack_reports(event.report for event in output.events if isinstance(event, ReportCreated))
    frames = [encode_frame(frame) for frame in output.frames]
    return zlib.crc32(msgspec.msgpack.encode((frames, route, output.next_timer_ms, created)))
