"""Importer for street graphs saved by OSMnx as GraphML."""

import ast
import math
import re
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from roadword.node.common.errors import RoadwordError
from roadword.node.common.xml_stream import parse_xml
from roadword.node.roads.build.importers.access_tags import ALL_MODES, LIMIT_KEYS, parse_node_rule
from roadword.node.roads.build.importers.tags import HEIGHT_KEYS, WEIGHT_KEYS
from roadword.node.roads.build.importers.way_tags import is_rule_key, parse_street, parse_way
from roadword.node.roads.build.raw_network import FIRST_SHAPE_NODE_ID, RawNetwork, Road
from roadword.node.roads.network import RoadType

type LonLat = tuple[float, float]

MAX_EDGE_M = 2e7
MAX_LIST_CHARS = 2000
MAX_COMBINATIONS = 4096  # of the list values on one edge
# OSMnx keeps these tags only if it is asked to.
OPTIONAL_TAGS = {"maxheight": HEIGHT_KEYS, "maxweight": WEIGHT_KEYS, "hgv": ("hgv",)}
_NODE_KEYS = frozenset({"barrier", *ALL_MODES, *LIMIT_KEYS})
PROJECTION_HINT = "save it in longitude and latitude, after osmnx.project_graph(G, to_latlong=True)"


class _Element(NamedTuple):
    attributes: dict[str, str]
    data: dict[str, str]

    def __str__(self) -> str:
        if "source" in self.attributes:
            return f"edge {self.attributes['source']} to {self.attributes.get('target')}"
        return f"node {self.attributes.get('id', 'or edge')}"


def read_graphml(content: bytes) -> RawNetwork:
    """Parse `content`, a directed graph in longitude and latitude."""
    elements = _read_elements(content)
    for graph in elements["graph"]:
        crs = graph.data.get("crs", "epsg:4326")
        if not re.search("4326|4269|4258|CRS84|longlat|latlong", crs, re.IGNORECASE):
            raise RoadwordError(f"crs: the graph is projected ({crs[:40]}); {PROJECTION_HINT}")
        if graph.attributes.get("edgedefault") != "directed":
            raise RoadwordError("edgedefault: the graph is undirected, so its one-way streets are lost")

    reader = _GraphReader()
    for name, add_element in ("node", reader.add_node), ("edge", reader.add_edge):
        for element in elements[name]:
            try:
                add_element(element)
            except RoadwordError as error:
                raise RoadwordError(f"{element}: {error}") from error
    keys = set().union(*(edge.data for edge in elements["edge"]))
    reader.network.missing_tags = frozenset(
        tag for tag, forms in OPTIONAL_TAGS.items() if keys.isdisjoint(forms)
    )
    return reader.network


def _read_elements(content: bytes) -> dict[str, list[_Element]]:
    elements: dict[str, list[_Element]] = {"graph": [], "node": [], "edge": []}
    names: dict[str | None, str] = {}
    open_elements: list[_Element] = []
    key = ""

    def on_start(name: str, attributes: dict[str, str]) -> None:
        nonlocal key
        if name == "data":
            key = names.get(attributes.get("key"), "")
        elif name in elements:
            open_elements.append(_Element(attributes, {}))
            elements[name].append(open_elements[-1])
        elif name == "key":
            names[attributes.get("id")] = attributes.get("attr.name", "")

    def on_end(name: str, text: str) -> None:
        if name in elements:
            open_elements.pop()
        elif name == "data" and open_elements and (value := text.strip()) not in ("", "nan"):
            open_elements[-1].data[key] = value

    parse_xml(content, on_start, on_end)
    return elements


class _GraphReader:
    def __init__(self) -> None:
        self.network = RawNetwork(is_from_osm=True)
        self.shape_nodes: dict[tuple[int, int, tuple[LonLat, ...]], range] = {}
        self.next_id = FIRST_SHAPE_NODE_ID

    def add_node(self, node: _Element) -> None:
        position = _parse_position(_get_required(node.data, "x"), _get_required(node.data, "y"), "x, y")
        self.network.positions[node_id := _parse_node_id(node, "id")] = position
        if not _NODE_KEYS.isdisjoint(node.data) and (rule := parse_node_rule(node.data)):
            self.network.node_rules[node_id] = rule

    def add_edge(self, edge: _Element) -> None:
        start, end = _parse_node_id(edge, "source"), _parse_node_id(edge, "target")
        road = _parse_edge(edge.data)
        if isinstance(road, str):
            self.network.dropped[road] += 1
            return
        length_m = _parse_number(edge.data.get("length", "0"), "length")
        if not 0 <= length_m < MAX_EDGE_M:
            raise RoadwordError(f"length: {length_m} is outside 0 to {MAX_EDGE_M:.0f} metres")
        geometry = edge.data.get("geometry")
        inner = self._add_shape_nodes(start, end, _parse_linestring(geometry)) if geometry else ()
        way_id = edge.data.get("osmid", "")
        names: dict[str, str] = {
            key: _parse_first(edge.data, key) for key in ("name", "ref", "junction") if key in edge.data
        }
        road = road._replace(
            nodes=[start, *inner, end],
            length_m=length_m,
            way_id=int(way_id) if re.fullmatch(r"-?\d{1,18}", way_id) else 0,  # a list has no order
            street=parse_street(names),
        )
        (self.network.minor_roads if road.road_type > RoadType.STREET else self.network.roads).append(road)

    def _add_shape_nodes(self, start: int, end: int, shape: list[LonLat]) -> range:
        """Return node ids for the interior of `shape`.

        Both directions of a street use the same ids, so that the builder treats them as one road.
        """
        first = self.network.positions.get(start, shape[0])
        if math.dist(first, shape[-1]) < math.dist(first, shape[0]):
            shape.reverse()  # old OSMnx releases store the same geometry for both directions
        inner = tuple(shape[1:-1])
        if (end, start, inner[::-1]) in self.shape_nodes:
            return self.shape_nodes[end, start, inner[::-1]][::-1]
        new_nodes = range(self.next_id, self.next_id + len(inner))
        nodes = self.shape_nodes.setdefault((start, end, inner), new_nodes)
        self.next_id += len(inner)
        self.network.positions.update(zip(nodes, inner, strict=True))
        return nodes


def _parse_edge(data: dict[str, str]) -> Road | str:
    """Return the road for an edge's `data`, or the reason to drop it.

    An edge that OSMnx merged from several ways has lists of values, all of which must be drivable.
    """
    return _parse_edge_tags(tuple(item for item in data.items() if is_rule_key(item[0])))


@lru_cache(maxsize=4096)
def _parse_edge_tags(items: tuple[tuple[str, str], ...]) -> Road | str:
    data = dict(items)
    # The edge defines the direction, so tags relative to the way's node order do not apply. The lowest size
    # limit of both directions does.
    tags = {
        key: ";".join(_parse_list(data, key))
        for key in data
        if key == "maxspeed" or key.startswith(tuple(LIMIT_KEYS))
    }
    for key in [key for key in tags if key.endswith((":forward", ":backward"))]:
        base_key = key.rpartition(":")[0]
        tags[base_key] = f"{tags.pop(key)};{tags.get(base_key, '')}"
    ignored_prefixes = ("oneway", "area", "junction", "maxspeed", "busway", "lanes")
    keys = [
        key
        for key in data
        if not (key.startswith((*ignored_prefixes, *LIMIT_KEYS)) or re.search(":(for|back)ward", key))
    ]
    roads = []
    for values in islice(product(*(_parse_list(data, key)[:8] for key in keys)), MAX_COMBINATIONS):
        main, minor, drop_reason = parse_way(tags | dict(zip(keys, values, strict=True)) | {"oneway": "yes"})
        if not (road := main or minor):
            return drop_reason
        roads.append(road)
    road = max(roads, key=lambda road: (road.road_type, -road.forward_kph))
    if len(roads) == 1:
        return road
    limits = dict.fromkeys(clause._replace(is_limit=True) for part in roads for clause in part.rules[0])
    return road._replace(rules=(tuple(limits), ()))


def _parse_first(data: dict[str, str], key: str) -> str:
    """Return the first value of `key`. A name may start with a bracket without being a list."""
    try:
        return _parse_list(data, key)[0]
    except RoadwordError:
        return data[key]


def _parse_list(data: dict[str, str], key: str) -> list[str]:
    text = data[key]
    if not text.startswith("["):
        return [text]
    try:
        values = ast.literal_eval(text[:MAX_LIST_CHARS])
        return [str(values[0]), *map(str, values[1:])]
    except (ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError) as error:
        raise RoadwordError(f"{key}: {text[:40]!r} is not a list of values") from error


def _parse_linestring(text: str) -> list[LonLat]:
    line = re.fullmatch(r"LINESTRING ?Z? ?\(([^()]*)\)", text)
    points = [point.split() for point in line[1].split(",")] if line else []
    if len(points) < 2 or min(map(len, points)) < 2:
        raise RoadwordError(f"geometry: {text[:40]!r} is not a LINESTRING")
    return [_parse_position(point[0], point[1], "geometry") for point in points]


def _parse_position(x: str, y: str, key: str) -> LonLat:
    lon, lat = _parse_number(x, key), _parse_number(y, key)
    if not (abs(lon) <= 180 and abs(lat) <= 90):
        raise RoadwordError(f"{key}: ({lon}, {lat}) is out of range; if projected, {PROJECTION_HINT}")
    return lon, lat


def _parse_node_id(element: _Element, key: str) -> int:
    text = _get_required(element.attributes, key)
    if not re.fullmatch(r"-?\d{1,18}", text):
        raise RoadwordError(f"{key}: {text[:40]!r} is not an OSM node id")
    return int(text)


def _parse_number(text: str, key: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise RoadwordError(f"{key}: {text[:40]!r} is not a number") from None


def _get_required(values: dict[str, str], key: str) -> str:
    if key not in values:
        raise RoadwordError(f"{key} is missing")
    return values[key]
