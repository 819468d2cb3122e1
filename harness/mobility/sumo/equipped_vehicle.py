"""Tracks an equipped SUMO vehicle in map coordinates, and applies routes to it."""

from collections.abc import Iterator
from itertools import pairwise

from roadword.harness.mobility.sumo.libsumo_session import libsumo
from roadword.harness.mobility.sumo.network import SumoNetwork
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Route

vehicle = libsumo.vehicle


class EquippedVehicle:
    def __init__(self, name: str, roads: RoadMap, network: SumoNetwork) -> None:
        self.name = name
        self._roads, self._network = roads, network
        self.route: Route = [0]  # from the current segment to the destination
        self.extension: Route = []  # beyond the destination; SUMO removes a vehicle at its route's end
        self.departed_ms: float | None = None  # the start of the current trip
        self.road = ""  # SUMO's edge id, which may be internal to a junction
        self._route_index = 0  # of the current or next edge in SUMO's route, which includes past edges
        self._entry_m = self._exit_m = 0.0  # odometer readings at the segment's start and the edge's end

    def initialize_position(self) -> None:
        """Read the position of a newly inserted vehicle."""
        self._route_index = vehicle.getRouteIndex(self.name)
        self.road = vehicle.getRoadID(self.name)
        segment = self._network.segment_indexes[self.road]
        self.route = [segment]
        self._update_exit_distance()
        self._entry_m = self._exit_m - self._roads.length_m.item(segment)

    def enter_road(self, road: str, now_ms: int) -> Iterator[tuple[int, int]]:
        """Record the move to the edge `road`, and yield (time in ms, segment) for each segment entered."""
        self.road = road
        index = vehicle.getRouteIndex(self.name) + road.startswith(":")
        if index > self._route_index:
            net, odometer_m = self._network.net, vehicle.getDistance(self.name)
            speed_mps = max(vehicle.getSpeed(self.name), 0.01)
            edges, self._route_index = vehicle.getRoute(self.name)[self._route_index : index + 1], index
            for previous, name in pairwise(edges):
                if name in self._network.starts:
                    self._entry_m = self._exit_m
                    age_ms = min(max(round(1000 * (odometer_m - self._entry_m) / speed_mps), 0), 999)
                    yield now_ms - age_ms, self._network.starts[name]
                if name in net.edges:
                    self._exit_m += net.compute_crossing_m(previous, name) + net.edges[name].lane_m
        if not road.startswith(":"):
            self._update_exit_distance()

    def get_position(self) -> RoadPosition:
        """Return the current segment, offset in metres and speed in m/s."""
        # The offset is clamped, because 0 or the full length would signal a segment boundary.
        segment = self.route[0]
        length_m = self._roads.length_m.item(segment)
        offset_m = min(max(vehicle.getDistance(self.name) - self._entry_m, length_m * 1e-6), length_m * 0.999)
        return RoadPosition(segment, offset_m, vehicle.getSpeed(self.name))

    def read_remaining_route(self) -> Route:
        """Return the segments of SUMO's route, from the current one."""
        return [
            self.route[0],
            *self._network.to_segments(vehicle.getRoute(self.name)[self._route_index + 1 :]),
        ]

    def apply_route(self, route: Route) -> bool:
        """Send `route` to SUMO and return True, or keep the old route and return False if SUMO rejects it."""
        old_edges = vehicle.getRoute(self.name)[vehicle.getRouteIndex(self.name) :]
        is_in_junction = self.road.startswith(":")
        edges = self._network.to_edges(route + self.extension)
        if old_edges[is_in_junction] not in edges[:2]:
            return False
        edges = [*old_edges[:is_in_junction], *edges[edges.index(old_edges[is_in_junction]) :]]
        if tuple(edges) != old_edges:
            try:
                vehicle.setRoute(self.name, edges)
            except libsumo.TraCIException:
                return False
            if not vehicle.isRouteValid(self.name):  # ignore-route-errors accepts any route
                vehicle.setRoute(self.name, old_edges)
                return False
        self.route = route
        return True

    def _update_exit_distance(self) -> None:
        if edge := self._network.net.edges.get(self.road):
            self._exit_m = vehicle.getDistance(self.name) + edge.lane_m - vehicle.getLanePosition(self.name)
