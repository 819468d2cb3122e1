"""The road network as flat arrays: directed segments, and the legal turns between them."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from roadword.node.roads.sections import DIGEST_SIZE

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int32]

EARTH_RADIUS_M = 6_371_009.0
DEGREE_M = math.radians(EARTH_RADIUS_M)


class RoadType(IntEnum):
    """Road classes. Map files store these values, so they must not change."""

    MOTORWAY = 0
    TRUNK = 1
    RAMP = 2
    PRIMARY = 3
    SECONDARY = 4
    TERTIARY = 5
    STREET = 6
    SERVICE = 7  # this and the following types are minor roads
    BUSWAY = 8
    FERRY = 9


@dataclass(frozen=True, eq=False)
class RoadMap:
    """A directed road network. Row i of each per-segment array describes the segment with index i.

    An index is valid only within one map; stored and transmitted data uses `ids`.

    The main roads, which any car may drive, come first. Minor roads follow. They may join a main segment
    between its junctions, so they are not in `turns`; a `VehicleRouter` reaches them.
    """

    ids: NDArray[np.uint64]
    start_junction: NDArray[np.int64]  # the source file's node ids
    end_junction: NDArray[np.int64]
    road_type: NDArray[np.uint8]
    length_m: Floats  # positive
    free_flow_s: Floats  # positive
    max_height_m: Floats  # inf where there is no limit
    max_weight_t: Floats
    point_starts: Indices  # segment i's shape is points[point_starts[i]:point_starts[i + 1]]
    points: Floats  # rows of (lon, lat)
    turn_starts: Indices  # segment i's successors are turns[turn_starts[i]:turn_starts[i + 1]]
    turns: Indices
    sections: Mapping[str, bytes] = field(default_factory=dict)  # optional data, in the form of sections.py
    missing_tags: frozenset[str] = frozenset()  # the restrictions that the source could not express

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def main_count(self) -> int:
        """The number of main segments, and so the index of the first minor one."""
        return int(np.count_nonzero(self.road_type <= RoadType.STREET))

    @cached_property
    def index_of(self) -> dict[int, int]:
        """The index of each segment id."""
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    @cached_property
    def is_highway(self) -> NDArray[np.bool_]:
        """Per segment, whether its road type is trunk or higher."""
        return self.road_type <= RoadType.TRUNK

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the arrays and sections, independent of the source file's format."""
        hasher = hashlib.sha256()
        for name in ARRAY_NAMES:
            hasher.update(np.ascontiguousarray(getattr(self, name)).data)
        for _, data in sorted(self.sections.items()):
            hasher.update(data[:DIGEST_SIZE])
        return hasher.hexdigest()

    @cached_property
    def largest_component(self) -> Indices:
        """The segment indices of the largest strongly connected component."""
        _, labels = connected_components(self.build_turn_graph(self.free_flow_s), connection="strong")
        return np.flatnonzero(labels == np.bincount(labels).argmax()).astype(np.int32)

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """The main roads' bounding box in degrees: west, south, east, north."""
        lon, lat = np.asarray(self.points)[: self.point_starts[self.main_count]].T
        return lon.min().item(), lat.min().item(), lon.max().item(), lat.max().item()

    @cached_property
    def origin(self) -> Floats:
        """The (lon, lat) centre of the bounding box, which is the origin of `project`."""
        west, south, east, north = self.bounds
        return np.array([(west + east) / 2, (south + north) / 2])

    def project(self, lon_lat: ArrayLike) -> Floats:
        """Project `lon_lat` to metres east and north of `origin` (equirectangular; adequate for a city)."""
        scale = np.array([DEGREE_M * math.cos(math.radians(self.origin[1])), DEGREE_M])
        east_north: Floats = (np.asarray(lon_lat, dtype=np.float64) - self.origin) * scale
        return east_north

    def get_shape(self, segment: int) -> Floats:
        """Return the (lon, lat) points of the index `segment`."""
        return self.points[self.point_starts[segment] : self.point_starts[segment + 1]]

    def get_successors(self, segment: int) -> Indices:
        """Return the indices of the segments that may legally follow `segment`."""
        return self.turns[self.turn_starts[segment] : self.turn_starts[segment + 1]]

    def build_turn_graph(self, times_s: Floats) -> csr_array[np.float64, tuple[int, int]]:
        """Return the graph of segments and legal turns, weighted by `times_s` of the segment entered."""
        return csr_array((times_s[self.turns], self.turns, self.turn_starts), shape=(len(self), len(self)))

    def get_main_roads(self) -> RoadMap:
        """Return the map of the main roads alone, without sections. Their indices are unchanged."""
        count, point_count = self.main_count, self.point_starts[self.main_count]
        sizes = {"point_starts": count + 1, "turn_starts": count + 1, "points": point_count, "turns": None}
        arrays = {name: getattr(self, name)[: sizes.get(name, count)] for name in ARRAY_NAMES}
        return RoadMap(**arrays, missing_tags=self.missing_tags | {"hgv"})


ARRAY_NAMES = tuple(item.name for item in fields(RoadMap) if item.name not in ("sections", "missing_tags"))
