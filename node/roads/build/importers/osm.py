"""Importer for OpenStreetMap XML and PBF."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from tempfile import NamedTemporaryFile
from typing import Any

import osmium
from osmium.filter import KeyFilter, TagFilter

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAX_ROAD_POINTS
from roadword.node.roads.build.importers.access_tags import (
    ALL_MODES,
    LIMIT_KEYS,
    has_unreadable_condition,
    parse_node_rule,
)
from roadword.node.roads.build.importers.restrictions import RESTRICTION_TYPES, add_restriction
from roadword.node.roads.build.importers.tags import HEIGHT_KEYS, WEIGHT_KEYS, blocks_cars, parse_size_limits
from roadword.node.roads.build.importers.way_tags import parse_street, parse_way
from roadword.node.roads.build.raw_network import RawNetwork, Road

NODE_KEYS = sorted(
    {"barrier", "impassable", *HEIGHT_KEYS, *WEIGHT_KEYS, *LIMIT_KEYS, *ALL_MODES}
    | {f"{mode}:conditional" for mode in ALL_MODES}
)

# JOSM saves deleted objects with this attribute, which osmium does not expose.
_DELETED = re.compile(rb"""action=["']delete["']""")
# Overpass reports a timeout or lack of memory in a remark, after whatever it had already written.
_ERROR_REMARK = re.compile(rb"<remark>\s*(runtime error[^<]{0,300})")
_INLINE_POSITION = re.compile(rb"<nd [^<>]*lat=")  # Overpass's `out geom` writes no node elements


def read_osm(content: bytes, file_format: str) -> RawNetwork:
    """Parse `content` in osmium's `file_format`, "osm" or "pbf"."""
    if file_format == "osm" and (match := _DELETED.search(content)):
        line = content.count(b"\n", 0, match.start()) + 1
        raise RoadwordError(f"line {line}: an object is marked action=delete; purge it in the editor first")
    if file_format == "osm" and (match := _ERROR_REMARK.search(content)):
        remark = html.unescape(match[1].decode(errors="replace")).strip()
        raise RoadwordError(f"the server's reply is incomplete ({remark!r}); query a smaller region or retry")
    # Use a file: with a buffer, osmium copies all the remaining bytes after each PBF block.
    with NamedTemporaryFile(suffix=f".{file_format}") as file:
        file.write(content)
        file.flush()
        reader = _OsmReader(file.name, file_format == "osm" and bool(_INLINE_POSITION.search(content)))
        try:
            reader.read_roads()
            reader.read_positions()
        except (RuntimeError, ValueError, IndexError, osmium.InvalidLocationError) as error:
            raise RoadwordError(f"invalid OSM data: {error}") from error
    return reader.network


def _apply_node_limits(road: Road, limits: dict[int, tuple[float, float]]) -> Iterator[Road]:
    """Yield `road`, split so that a node's height and weight `limits` apply only to its adjacent links."""
    if limits.keys().isdisjoint(road.nodes):
        yield road
        return
    default = road.max_height_m, road.max_weight_t
    for pair in pairwise(road.nodes):
        height_m, weight_t = map(min, default, *(limits.get(node, default) for node in pair), strict=True)
        yield road._replace(nodes=pair, max_height_m=height_m, max_weight_t=weight_t)


class _OsmReader:
    """Resolves node positions after reading all ways, because a file need not be sorted."""

    def __init__(self, path: str, has_inline_positions: bool) -> None:
        self.path, self._has_inline_positions = path, has_inline_positions
        self.network = RawNetwork(is_from_osm=True)
        self.ways: dict[int, Sequence[int]] = {}
        self.main_ways: set[int] = set()
        self._point_count = 0
        self.locations = osmium.index.create_map("sparse_mem_map")

    def _iter_objects(self) -> Iterator[Any]:
        store = osmium.NodeLocationsForWays(self.locations)
        store.apply_nodes_to_ways = False
        objects = osmium.FileProcessor(self.path).with_filter(store)
        for entity_type, tag_filter in (
            (osmium.osm.NODE, KeyFilter(*NODE_KEYS)),
            (osmium.osm.WAY, KeyFilter("highway", "route")),
            (osmium.osm.RELATION, TagFilter(*(("type", value) for value in RESTRICTION_TYPES))),
        ):
            tag_filter.enable_for(entity_type)
            objects.with_filter(tag_filter)
        return iter(objects)

    def read_roads(self) -> None:
        relations = []
        limits: dict[int, tuple[float, float]] = {}
        for item in self._iter_objects():
            if item.deleted:
                continue
            # Exhausting the tag iterator throws a C++ exception, which is slower than reading the tags.
            tags = dict(islice(item.tags, len(item.tags)))
            if item.is_way():
                self._add_way(item, tags)
            elif item.is_relation():
                relations.append((tags, [(member.role, member.type, member.ref) for member in item.members]))
            elif item.is_node():
                if "barrier" in tags and blocks_cars(tags):
                    self.network.barriers.add(item.id)
                if rule := parse_node_rule(tags):
                    self.network.node_rules[item.id] = rule
                if min(limit := parse_size_limits(tags)) < math.inf:
                    limits[item.id] = limit
        for tags, members in relations:
            self._count_conditions(tags)
            add_restriction(self.network, tags, members, self.ways, self.main_ways)
        if limits:
            roads = self.network.roads
            roads[:] = [part for road in roads for part in _apply_node_limits(road, limits)]

    def _add_way(self, way: Any, tags: dict[str, str]) -> None:
        main, minor, drop_reason = parse_way(tags)
        if drop_reason:
            self.network.dropped[drop_reason] += 1
            return
        self._count_conditions(tags)
        self.ways[way.id] = nodes = [node.ref for node in way.nodes]
        for road, roads in (main, self.network.roads), (minor, self.network.minor_roads):
            if road:
                roads.append(road._replace(nodes=nodes, way_id=way.id, street=parse_street(tags)))
        if main:
            self.main_ways.add(way.id)
        if self._has_inline_positions:
            for node in (node for node in way.nodes if node.location.valid()):
                self._add_position(node.ref, node.location)
        self._point_count += len(nodes)
        if self._point_count > MAX_ROAD_POINTS:
            raise RoadwordError(f"roads have over {MAX_ROAD_POINTS:,} points; use a smaller region")

    def _count_conditions(self, tags: dict[str, str]) -> None:
        if ":conditional" in "".join(tags) and has_unreadable_condition(tags):
            self.network.dropped["conditions that cannot be read"] += 1

    def read_positions(self) -> None:
        node_ids = set().union(*self.ways.values())
        # Editors assign negative ids to new nodes, which osmium's index does not store.
        if min(node_ids, default=0) < 0:
            for node in osmium.FileProcessor(self.path, osmium.osm.NODE):
                if isinstance(node, osmium.osm.Node) and node.id in node_ids:
                    self._add_position(node.id, node.location)
            return
        for node_id in sorted(node_ids):  # sorted for cache locality
            try:
                self._add_position(node_id, self.locations.get(node_id))
            except KeyError:
                continue  # outside the extract; the builder counts the truncated roads

    def _add_position(self, node: int, location: osmium.osm.Location) -> None:
        try:
            self.network.positions[node] = location.lon, location.lat
        except osmium.InvalidLocationError:
            raise RoadwordError(f"node {node}: lat or lon is out of range") from None
