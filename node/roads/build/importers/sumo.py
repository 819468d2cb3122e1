"""Importer for SUMO networks. Each edge open to cars is one segment, and its connections are the turns."""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAX_ROADS_AT_NODE
from roadword.node.common.xml_stream import parse_xml
from roadword.node.roads.build.importers.sumo_projection import Point, SumoProjection
from roadword.node.roads.build.importers.tags import ROAD_CLASSES
from roadword.node.roads.build.raw_network import FIRST_SHAPE_NODE_ID, RawNetwork, Restriction, Road
from roadword.node.roads.network import RoadType

MAX_NUMBER = 1e8
# For an edge without an OpenStreetMap type: the minimum km/h and lane count of each road type.
TYPE_THRESHOLDS = ((90, 2, RoadType.MOTORWAY), (60, 1, RoadType.PRIMARY), (45, 2, RoadType.SECONDARY))


@dataclass
class Edge:
    attributes: dict[str, str]
    lanes: list[str] = field(default_factory=list)  # open to cars
    lane_m: float = 0.0
    speed_mps: float = 0.0
    shape: list[Point] = field(default_factory=list)
    entries: dict[str, list[str]] = field(default_factory=dict)  # internal lanes, by predecessor


@dataclass
class Net:
    projection: SumoProjection = field(default_factory=SumoProjection)
    junctions: dict[str, Point] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)  # open to cars
    closed_edge_count: int = 0
    lane_m: dict[str, float] = field(default_factory=dict)  # length of each internal lane
    target_edges: dict[str, str] = field(default_factory=dict)  # the edge that each internal lane enters

    def compute_crossing_m(self, predecessor: str, name: str) -> float:
        """Return the metres from the stop line of edge `predecessor` to the start of edge `name`."""
        return sum(self.lane_m.get(lane, 0.0) for lane in self.edges[name].entries.get(predecessor, ()))

    def compute_length_m(self, name: str) -> float:
        """Return the metres between the stop lines of edge `name`, including the mean junction crossing."""
        edge = self.edges[name]
        return edge.lane_m + fmean([self.compute_crossing_m(entry, name) for entry in edge.entries] or [0])


def read_net(content: bytes) -> Net:
    """Parse the `content` of a .net.xml file."""
    net, edge = Net(), Edge({})
    edges: list[Edge] = []
    connections: list[tuple[str, str, str, str, str]] = []

    def on_start(name: str, values: dict[str, str]) -> None:
        nonlocal edge
        try:
            if name == "edge":
                edge = Edge(values)
                if values.get("function", "normal") == "normal":
                    edge.attributes = {key: values[key] for key in ("id", "from", "to")} | values
                    edge.shape = _parse_points(values.get("shape", ""))
                    edges.append(edge)
            elif name == "lane" and edge.attributes.get("function") == "internal":
                net.lane_m[values["id"]] = _parse_number(values["length"])
            elif name == "lane" and _is_open_to_cars(values):
                edge.lanes.append(values["id"])
                edge.lane_m = max(_parse_number(values["length"]), 0.1)
                edge.speed_mps = max(edge.speed_mps, _parse_number(values["speed"]))
            elif name == "junction":
                net.junctions[values["id"]] = _parse_number(values["x"]), _parse_number(values["y"])
            elif name == "connection" and _is_open_to_cars(values):
                start, end = values["from"], values["to"]
                lanes = f"{start}_{values['fromLane']}", f"{end}_{values['toLane']}"
                connections.append((start, end, *lanes, values.get("via", "")))
            elif name == "location":
                [offset] = _parse_points(values["netOffset"]) or [(0, 0)]
                net.projection = SumoProjection(offset, values.get("projParameter", "!"))
        except KeyError as error:
            raise RoadwordError(f"<{name}> lacks {error.args[0]}") from error

    parse_xml(content, on_start)
    net.edges = {edge.attributes["id"]: edge for edge in edges if edge.lanes and edge.speed_mps > 0}
    net.closed_edge_count = len(edges) - len(net.edges)
    _add_connections(net, connections)
    return net


def _add_connections(net: Net, connections: list[tuple[str, str, str, str, str]]) -> None:
    next_lanes = {lane: via for _, _, lane, _, via in connections if lane in net.lane_m}
    for start, end, from_lane, to_lane, via in connections:
        if end not in net.edges:
            continue
        if via:
            net.target_edges[via] = end
        predecessor, edge = net.edges.get(start), net.edges[end]
        if predecessor and from_lane in predecessor.lanes and to_lane in edge.lanes:
            # A turn with an internal junction has two internal lanes.
            edge.entries.setdefault(start, [lane for lane in (via, next_lanes.get(via)) if lane])


def convert_net(net: Net) -> RawNetwork:
    """Convert `net` to a raw network whose roads are in the order of `net.edges`."""
    network = RawNetwork(missing_tags=frozenset({"maxheight", "maxweight", "hgv"}))
    network.dropped["edges closed to cars"] = net.closed_edge_count
    points: dict[int, Point] = {}
    chains: dict[str, list[int]] = {}
    for name, edge in net.edges.items():
        try:
            start, end = (net.junctions[edge.attributes[key]] for key in ("from", "to"))
        except KeyError as error:
            raise RoadwordError(f"edge {name}: there is no junction {error.args[0]}") from error
        # Unique shape nodes distinguish an edge from parallel and reverse edges.
        inner = [point for point in edge.shape if point not in (start, end)]
        if len(inner) < 2:
            middle = inner[0] if inner else _get_midpoint(start, end)
            inner = [_get_midpoint(start, middle), middle]
        ends = _parse_junction_id(edge.attributes["from"]), _parse_junction_id(edge.attributes["to"])
        first = FIRST_SHAPE_NODE_ID + len(points)
        nodes = chains[name] = [ends[0], *range(first, first + len(inner)), ends[1]]
        points.update(zip(nodes, (start, *inner, end), strict=True))
        network.junctions.update(ends)
        length_m = max(net.compute_length_m(name), 0.1)
        network.roads.append(Road(nodes, _infer_road_type(edge), edge.speed_mps * 3.6, 0, length_m=length_m))
    if points:
        network.positions = dict(zip(points, net.projection.to_lon_lat(list(points.values())), strict=True))
    if not net.projection.is_georeferenced:
        network.dropped["true positions of junctions, as the network is not in UTM"] = len(network.junctions)
    network.restrictions = _build_restrictions(net, chains)
    return network


def _build_restrictions(net: Net, chains: dict[str, list[int]]) -> list[Restriction]:
    """Return restrictions that permit exactly the connections of `net`."""
    rules, connected = [], set()
    exits: defaultdict[int, list[int]] = defaultdict(list)
    for name, (junction, next_node, *_) in chains.items():
        exits[junction].append(next_node)
        for predecessor in net.edges[name].entries:
            connected.add(predecessor)
            rules.append(Restriction([chains[predecessor][-2]], junction, [next_node], only=True))
    for name, (*_, last, junction) in chains.items():
        if name not in connected:
            rules += [Restriction([last], junction, [node]) for node in exits[junction][:MAX_ROADS_AT_NODE]]
    return rules


def _parse_junction_id(name: str) -> int:
    """Return a numeric `name` as an integer, so that ids match those of OSM maps. Hash any other name."""
    if name.isascii() and name.isdigit() and len(name) < 19 and name == str(int(name)):
        return int(name)
    return -1 - (int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 2)


def _infer_road_type(edge: Edge) -> RoadType:
    for type_name in edge.attributes.get("type", "").split("|"):
        if road_class := ROAD_CLASSES.get(type_name.removeprefix("highway.")):
            return road_class[0]
    for min_kph, min_lanes, road_type in TYPE_THRESHOLDS:
        if round(edge.speed_mps * 3.6) >= min_kph and len(edge.lanes) >= min_lanes:
            return road_type
    return RoadType.STREET


def _is_open_to_cars(values: dict[str, str]) -> bool:
    cars = {"passenger", "all"}
    if values.get("allow"):
        return not cars.isdisjoint(values["allow"].split())
    return cars.isdisjoint(values.get("disallow", "").split())


def _get_midpoint(start: Point, end: Point) -> Point:
    return (start[0] + end[0]) / 2, (start[1] + end[1]) / 2


def _parse_points(text: str) -> list[Point]:
    points = (f"{point},".split(",") for point in text.split())
    return [(_parse_number(x), _parse_number(y)) for x, y, *_ in points]


def _parse_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < MAX_NUMBER:
        raise RoadwordError(f"{text[:40]!r} is not a number between -{MAX_NUMBER:g} and {MAX_NUMBER:g}")
    return value
