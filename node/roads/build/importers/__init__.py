"""Importers from source formats to raw networks. The format is detected from content, not file name."""

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAP_SIZE
from roadword.node.common.xml_stream import read_root_name
from roadword.node.roads.build.importers import pbf
from roadword.node.roads.build.importers.graphml import read_graphml
from roadword.node.roads.build.importers.osm import read_osm
from roadword.node.roads.build.importers.sumo import convert_net, read_net
from roadword.node.roads.build.raw_network import RawNetwork


def read_network(content: bytes) -> RawNetwork:
    """Parse `content` as OSM PBF, OSM XML, GraphML or a SUMO network."""
    if not content:
        raise RoadwordError("the file is empty")
    if pbf.is_pbf(content):
        MAP_SIZE.check_size(pbf.compute_uncompressed_size(content))
        return read_osm(content, "pbf")
    if content[:100].lstrip().startswith((b"{", b"[")):
        raise RoadwordError("a map cannot be JSON; ask for OSM XML, which in an Overpass query is [out:xml]")
    try:
        root = read_root_name(content)
    except RoadwordError as error:
        raise RoadwordError(f"not a Roadword map, OSM, GraphML or SUMO file: {error}") from error
    match root:
        case "osm":
            return read_osm(content, "osm")
        case "graphml":
            return read_graphml(content)
        case "net":
            return convert_net(read_net(content))
        case other:
            raise RoadwordError(f"the root element is <{other}>, not <osm>, <graphml> or a SUMO <net>")
