"""Generator of a Chicago-like city: a street grid, arterials, and two crossing expressways."""

import math
import random
from itertools import pairwise

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.raw_network import RawNetwork, Road
from roadword.node.roads.network import RoadMap, RoadType
from roadword.node.roads.sketch import Point, to_lon_lat

DEFAULT_BLOCKS = 30
MIN_BLOCKS, MAX_BLOCKS = 4, 500

BLOCK_M = (75, 100, 100, 100, 135, 170)
CORRIDOR_M = 190  # width of the row of blocks that an expressway occupies
CARRIAGEWAY_M = 14  # from the corridor's centre line
RAMP_END_M = 55  # from the corridor's centre line
RAMP_M = 210
INTERCHANGE_M = 170  # from the expressway crossing to the start of its ramps
ONE_WAY_PROBABILITY = 0.7  # of side streets
GAP_PROBABILITY = 0.12  # of side-street blocks
ARTERIAL_TYPES = {0: RoadType.TERTIARY, 4: RoadType.SECONDARY, 8: RoadType.SECONDARY}  # by street index % 12
SPEED_KPH = {
    RoadType.MOTORWAY: 88,
    RoadType.RAMP: 50,
    RoadType.PRIMARY: 55,
    RoadType.SECONDARY: 50,
    RoadType.TERTIARY: 40,
    RoadType.STREET: 30,
}


def generate_city(seed: int = 0, blocks: int = DEFAULT_BLOCKS) -> RoadMap:
    """Return a city of `blocks` by `blocks` blocks, determined by `seed`.

    The default size is about that of Chicago's Near West Side.
    """
    if not MIN_BLOCKS <= blocks <= MAX_BLOCKS:
        raise RoadwordError(f"blocks must be from {MIN_BLOCKS} to {MAX_BLOCKS}, got {blocks}")
    city = _CityBuilder(random.Random(seed), blocks)
    for axis in 0, 1:
        city.add_streets(axis)
    city.add_avenue()
    city.add_expressways()
    return build_map(city.network)


def _to_point(axis: int, along: float, across: float) -> Point:
    """Convert coordinates along and across `axis` to (east, north)."""
    return (along, across) if axis == 0 else (across, along)


class _CityBuilder:
    """Axis 0 runs east and axis 1 north. The expressways cross at (0, 0)."""

    def __init__(self, rng: random.Random, blocks: int) -> None:
        self.rng = rng
        self.blocks = blocks
        self.network = RawNetwork()
        self.nodes: dict[Point, int] = {}
        self.gap_ends: set[Point] = set()
        self.phases = [rng.uniform(0, math.tau) for _ in range(2)]
        self.corridor = [int(blocks * 0.6), int(blocks * 0.45)]  # block index per axis
        self.streets_m = [self._draw_offsets_m(corridor) for corridor in self.corridor]

    def _draw_offsets_m(self, corridor: int) -> list[float]:
        """Return street coordinates along one axis, in metres from the centre of block `corridor`."""
        widths = [self.rng.choice(BLOCK_M) for _ in range(self.blocks)]
        widths[corridor] = CORRIDOR_M
        centre_m = sum(widths[:corridor]) + CORRIDOR_M / 2
        return [sum(widths[:street]) - centre_m for street in range(self.blocks + 1)]

    def _get_node(self, point: Point) -> int:
        """Return the node id of `point`. Roads connect only at identical points, and otherwise cross over."""
        if point not in self.nodes:
            self.nodes[point] = len(self.nodes) + 1
            x, y = point  # a low-frequency sine warp makes the grid irregular
            warped = x + 35 * math.sin(y / 650 + self.phases[0]), y + 25 * math.sin(x / 800 + self.phases[1])
            self.network.positions[self.nodes[point]] = to_lon_lat(warped)
        return self.nodes[point]

    def _add_road(self, points: list[Point], road_type: RoadType, direction: int) -> None:
        """Add a road whose `direction` is 1 in the order of `points`, -1 in reverse, or 0 for two-way."""
        kph = SPEED_KPH[road_type]
        nodes = [self._get_node(point) for point in points]
        self.network.roads.append(Road(nodes, road_type, kph * (direction >= 0), kph * (direction <= 0)))

    def _get_street_type(self, street: int) -> RoadType:
        if street in (0, self.blocks):
            return RoadType.TERTIARY
        return ARTERIAL_TYPES.get(street % 12, RoadType.STREET)

    def add_streets(self, axis: int) -> None:
        for street, across in enumerate(self.streets_m[1 - axis]):
            road_type = self._get_street_type(street)
            is_frontage = street - self.corridor[1 - axis] in (0, 1)
            is_minor = road_type == RoadType.STREET and not is_frontage
            direction = (-1) ** street if is_minor and self.rng.random() < ONE_WAY_PROBABILITY else 0
            for block, ends in enumerate(pairwise(self.streets_m[axis])):
                points = [_to_point(axis, along, across) for along in ends]
                if block == self.corridor[axis]:
                    if road_type != RoadType.STREET:  # only arterials bridge an expressway
                        offsets_m = [-RAMP_END_M, -CARRIAGEWAY_M, CARRIAGEWAY_M, RAMP_END_M]
                        if street not in (0, self.blocks):
                            del offsets_m[1:3]  # carriageways connect only to the outermost streets
                        points[1:1] = [_to_point(axis, along, across) for along in offsets_m]
                        self._add_road(points, road_type, direction)
                # At most one gap per junction, so that one-way streets keep an entry and an exit.
                elif is_minor and self.rng.random() < GAP_PROBABILITY and self.gap_ends.isdisjoint(points):
                    self.gap_ends.update(points)
                else:
                    self._add_road(points, road_type, direction)

    def add_avenue(self) -> None:
        """Add a diagonal primary road across the north-western quadrant."""
        xs, ys = self.streets_m[0][: self.corridor[0] + 1], self.streets_m[1][self.corridor[1] + 1 :]
        self._add_road(list(zip(xs, ys, strict=False)), RoadType.PRIMARY, 0)

    def add_expressways(self) -> None:
        for axis in 0, 1:
            for heading in 1, -1:
                self._add_carriageway(axis, heading)
                for cross_heading in 1, -1:
                    diverge = self._get_lane_point(axis, heading, -heading * INTERCHANGE_M)
                    merge = self._get_lane_point(1 - axis, cross_heading, cross_heading * INTERCHANGE_M)
                    self._add_ramp(diverge, _to_point(axis, merge[axis], diverge[1 - axis]), merge)

    def _get_lane_point(
        self, axis: int, heading: int, along: float, offset_m: float = CARRIAGEWAY_M
    ) -> Point:
        """Return the point `offset_m` to the right of an expressway's centre line."""
        return _to_point(axis, along, offset_m * heading * (1 if axis else -1))

    def _add_carriageway(self, axis: int, heading: int) -> None:
        streets_m = self.streets_m[axis]
        offsets_m = {streets_m[0], streets_m[-1], -INTERCHANGE_M, INTERCHANGE_M}
        for along in streets_m[4::8]:
            if abs(along) > INTERCHANGE_M + RAMP_M and streets_m[0] + RAMP_M < along < streets_m[-1] - RAMP_M:
                terminal = self._get_lane_point(axis, heading, along, RAMP_END_M)
                for side in -1, 1:
                    offsets_m.add(fork := along + side * heading * RAMP_M)
                    control = self._get_lane_point(axis, heading, (along + fork) / 2, RAMP_END_M)
                    start, end = (terminal, self._get_lane_point(axis, heading, fork))[::side]
                    self._add_ramp(start, control, end)
        # Intermediate points make the carriageway follow the warp.
        offsets_m.update((a + b) / 2 for a, b in pairwise(streets_m))
        points = [self._get_lane_point(axis, heading, along) for along in sorted(offsets_m)]
        self._add_road(points, RoadType.MOTORWAY, heading)

    def _add_ramp(self, start: Point, control: Point, end: Point) -> None:
        """Add a one-way ramp along a quadratic Bézier curve."""

        def interpolate(t: float, axis: int) -> float:
            return (1 - t) ** 2 * start[axis] + 2 * t * (1 - t) * control[axis] + t**2 * end[axis]

        inner = [(interpolate(step / 7, 0), interpolate(step / 7, 1)) for step in range(1, 7)]
        self._add_road([start, *inner, end], RoadType.RAMP, 1)
