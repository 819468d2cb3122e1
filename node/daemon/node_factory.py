"""Loads the map, policy and vehicle settings of a node, at each start and reload."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.allocator import trim_heap
from roadword.node.daemon.compact_map import create_compact_map
from roadword.node.daemon.config import Config, Paths, VehicleConfig
from roadword.node.policy import Policy
from roadword.node.recording.records import NodeSpec
from roadword.node.roads.access import Vehicle
from roadword.node.roads.matching.geometry import Geometry, get_geometry
from roadword.node.roads.network import RoadMap
from roadword.node.roads.sources import open_map
from roadword.node.roads.vehicle_router import VehicleRouter, create_router
from roadword.node.snapshot import Snapshot
from roadword.node.traffic.estimation.congestion_extent import get_congestion_extents
from roadword.node.traffic.typical.blocks import get_blocks
from roadword.node.vehicle import Node

MAX_CACHED_EDGES = 3000


@dataclass(frozen=True)
class NodeFactory:
    spec: NodeSpec
    roads: RoadMap
    policy: Policy
    geometry: Geometry
    vehicle: VehicleConfig
    router: VehicleRouter  # shared by all nodes of this factory
    map_sha256: str = ""  # of its file
    user_modules: frozenset[object] = frozenset()  # the file and digest of each loaded user module

    def create_node[N: Node](self, node_class: type[N], seed: bytes, mono_ms: int) -> N:
        """Return a `node_class` instance with the random `seed`, started at monotonic time `mono_ms`."""
        return self.spec.create_node(node_class, self.router, self.policy, seed, mono_ms)

    def validate_node(self, snapshot: Snapshot | None = None) -> None:
        """Create a temporary node and restore `snapshot`. Raises RoadwordError if user code fails."""
        node = self.create_node(Node, bytes(32), 0)
        if snapshot:
            node.restore_snapshot(snapshot)

    @cached_property
    def applications(self) -> dict[str, type[VehicleApplication]]:
        """The policy's application classes, by name."""
        specs = self.policy.load_applications(self.spec.settings)
        return {spec.application_class.name: spec.application_class for spec in specs}

    @property
    def line(self) -> list[int] | None:
        """The segment indexes of the fixed route, or None."""
        ids = self.spec.line
        return None if ids is None else [self.roads.index_of[segment_id] for segment_id in ids]


def load_node_factory(config: Config, paths: Paths, previous: NodeFactory | None = None) -> NodeFactory:
    """Load the files that `config` names. The map of `previous` is reused if its file is unchanged."""
    map_file = paths.resolve_path(config.map)
    map_sha256 = _hash_map_file(map_file)
    roads = (
        previous.roads
        if previous and previous.map_sha256 == map_sha256
        else create_compact_map(open_map(map_file))
    )
    geometry = get_geometry(roads)
    geometry.limit_caches(MAX_CACHED_EDGES)
    # Built now, so that their temporary arrays do not raise the peak at the first fix.
    geometry.find_nearby(0j)
    get_congestion_extents(roads, config.node.traffic.congestion_extent)
    get_blocks(roads)
    vehicle, line = config.vehicle, None
    if previous and previous.roads is roads and previous.vehicle == vehicle:
        router = previous.router
    else:
        try:
            router = create_router(roads, **{name: getattr(vehicle, name) for name in Vehicle._fields})
        except RoadwordError as error:
            raise RoadwordError(f"{map_file}: {error}") from error
    trim_heap()
    # Imported after the map has loaded, so that the two memory peaks do not overlap.
    from roadword.node.plugins.plugin_import import get_user_modules
    from roadword.node.plugins.policy_registry import load_policy
    from roadword.node.plugins.ranker_loader import get_ranker_sha256

    policy = load_policy(config.policy, paths.file.parent)
    if config.node.goal:
        policy.load_label_function(config.node.goal)
    policy.load_features(config.node)
    if vehicle.line:
        from roadword.node.roads.fixed_routes import load_fixed_route

        line = roads.ids[load_fixed_route(paths.resolve_path(vehicle.line), roads, router)].tolist()
    spec = NodeSpec(
        roads.digest,
        config.policy,
        get_ranker_sha256(policy.ranker),
        config.node,
        line=line,
        stationary=config.position.source == "fixed",
        **router.vehicle._asdict(),
    )
    return NodeFactory(spec, roads, policy, geometry, vehicle, router, map_sha256, get_user_modules())


def _hash_map_file(path: Path) -> str:
    if not path.is_file():
        raise RoadwordError(f"{path}: no such map; build it with `roadword map build`")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise RoadwordError(f"{path}: {error.strerror}") from error
