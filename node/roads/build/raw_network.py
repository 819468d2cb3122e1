"""The importers' output and the builder's input: roads as node chains, not yet split at junctions."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roadword.node.roads.access import Rule
from roadword.node.roads.network import RoadType
from roadword.node.roads.streets import Street

FIRST_SHAPE_NODE_ID = 2**62  # shape points have no ids in GraphML or SUMO, so they are numbered from here


class Road(NamedTuple):
    nodes: Sequence[int]
    road_type: RoadType = RoadType.STREET
    forward_kph: float = 36.0  # zero closes the direction
    backward_kph: float = 36.0
    max_height_m: float = math.inf
    max_weight_t: float = math.inf
    length_m: float = 0.0  # zero: use the geometric length
    duration_s: float = 0.0  # zero: use the speed
    wait_s: float = 0.0  # added to the travel time of the whole road
    way_id: int = 0
    street: Street = Street()
    rules: tuple[Rule, Rule] = ((), ())  # forward and backward


class Restriction(NamedTuple):
    """A prohibited turn at `via` or, with `only`, a mandatory one.

    `from_nodes` and `to_nodes` are the neighbours of `via` on the two roads. A road that passes through `via`
    has two, and the builder selects the drivable one.
    """

    from_nodes: Collection[int]
    via: int
    to_nodes: Collection[int]
    only: bool = False


class PathRestriction(NamedTuple):
    """A `Restriction` for the vehicles and times that `rule` closes, along the consecutive nodes `via`."""

    from_nodes: Collection[int]
    via: Sequence[int]
    to_nodes: Collection[int]
    only: bool
    rule: Rule


@dataclass
class RawNetwork:
    """`roads`, `restrictions`, `barriers` and `junctions` define the main segments, and so their ids."""

    positions: dict[int, tuple[float, float]] = field(default_factory=dict)  # node id to (lon, lat)
    roads: list[Road] = field(default_factory=list)
    restrictions: list[Restriction] = field(default_factory=list)
    barriers: set[int] = field(default_factory=set)  # nodes that no car can pass
    junctions: set[int] = field(default_factory=set)  # nodes that end a segment even if no road joins
    dropped: Counter[str] = field(default_factory=Counter)  # counts by user-facing reason
    missing_tags: frozenset[str] = frozenset()  # as in RoadMap
    is_from_osm: bool = False  # whether the ids are OpenStreetMap's, and the following fields are complete
    minor_roads: list[Road] = field(default_factory=list)
    path_restrictions: list[PathRestriction] = field(default_factory=list)
    node_rules: dict[int, Rule] = field(default_factory=dict)

    @property
    def all_roads(self) -> list[Road]:
        return self.roads + self.minor_roads
