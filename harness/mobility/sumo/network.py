"""Maps SUMO edges to segments."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from roadword.harness.mobility.sumo.convert import build_edge_names, convert_map
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import MAP_SIZE
from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.importers.sumo import Net, convert_net, read_net
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Route

AXES_M = np.array([[0, 0], [1000, 0], [0, 1000]])


class SumoNetwork:
    """A segment runs from stop line to stop line, so it includes the junction before its edge."""

    def __init__(self, path: Path, net: Net, edges: list[tuple[str, ...]], to_map: Floats) -> None:
        self.path, self.net = path, net
        self.edges = edges  # by segment
        self._to_map = to_map
        self.segment_indexes = {name: segment for segment, names in enumerate(edges) for name in names}
        self.starts = {names[0]: segment for segment, names in enumerate(edges)}
        self.length_m = np.array([sum(map(net.compute_length_m, names)) for names in edges])
        self.speed_mps = np.array([net.edges[names[0]].speed_mps for names in edges])
        self.lanes = [[lane for name in names for lane in net.edges[name].lanes] for names in edges]
        self.junction_lanes: list[list[str]] = [[] for _ in edges]
        for lane, name in net.target_edges.items():
            self.junction_lanes[self.segment_indexes[name]].append(lane)
            self.segment_indexes[lane.rpartition("_")[0]] = self.segment_indexes[name]

    def to_edges(self, route: Route) -> list[str]:
        """Return the SUMO edge names of the segments in `route`."""
        return [name for segment in route for name in self.edges[segment]]

    def to_segments(self, edges: Iterable[str]) -> Route:
        """Return the segments whose first SUMO edge is in `edges`, in order."""
        return [self.starts[name] for name in edges if name in self.starts]

    def is_connected(self, edges: Sequence[str]) -> bool:
        """Return whether a car may drive `edges` consecutively."""
        by_id = self.net.edges
        return all(name in by_id for name in edges) and all(a in by_id[b].entries for a, b in pairwise(edges))

    def project(self, points: Floats) -> Floats:
        """Convert `points` from SUMO's coordinates to the map's, in metres."""
        points_m: Floats = points @ self._to_map[:2] + self._to_map[2]
        return points_m


@lru_cache(1)
def open_network(roads: RoadMap, source: str | None, signals: bool) -> SumoNetwork:
    """Open `source`, the SUMO network that `roads` was imported from, or convert `roads` if it is None."""
    if not source:
        path = convert_map(roads, signals)
        return SumoNetwork(path, read_net(path.read_bytes()), build_edge_names(roads), np.eye(3, 2))
    with open_input_file(Path(source), MAP_SIZE) as content:
        net = read_net(content)
    raw_network, names = convert_net(net), list(net.edges)
    # The builder reorders roads but preserves weight limits, so the limit can carry the original index.
    tagged = [road._replace(max_weight_t=index) for index, road in enumerate(raw_network.roads)]
    rebuilt = build_map(replace(raw_network, roads=tagged))
    if not np.array_equal(rebuilt.ids, roads.ids):
        raise RoadwordError(f"{source}: the scenario's map is not this network")
    axes = AXES_M + np.mean(list(net.junctions.values()), axis=0)
    on_map_m = roads.project(net.projection.to_lon_lat(axes.tolist()))
    to_map = np.linalg.solve(np.column_stack([axes, np.ones(3)]), on_map_m).astype(np.float64)
    return SumoNetwork(Path(source), net, [(names[int(index)],) for index in rebuilt.max_weight_t], to_map)
