"""Construction of a map's optional sections: street names, source ids and access rules."""

import numpy as np

from roadword.node.roads import access_graph, source_ids, streets
from roadword.node.roads.build.access_builder import build_access_graph
from roadword.node.roads.build.links import Ints, Links
from roadword.node.roads.build.raw_network import FIRST_SHAPE_NODE_ID, RawNetwork
from roadword.node.roads.sections import encode_section


def build_sections(network: RawNetwork, links: Links, path: Ints, sizes: Ints) -> dict[str, bytes]:
    """Return the encoded sections. `path` lists `links` by segment, and `sizes` has each segment's count."""
    roads, ends = network.all_roads, np.cumsum(sizes)
    point_roads = links.road[np.insert(path, ends, path[ends - 1])]
    sections: dict[str, object] = {}
    if len(names := sorted({streets.Street(), *(road.street for road in roads)})) > 1:
        index_of = {street: index for index, street in enumerate(names)}
        road_streets = np.array([index_of[road.street] for road in roads], np.int32)
        sections[streets.SECTION_NAME] = streets.pack_streets(names, road_streets[point_roads])
    if network.is_from_osm:
        node_ids = links.node_ids[np.insert(links.tail[path], ends, links.head[path[ends - 1]])]
        node_ids[node_ids >= FIRST_SHAPE_NODE_ID] = 0
        way_ids = np.array([road.way_id for road in roads], np.int64)[point_roads]
        sections[source_ids.SECTION_NAME] = source_ids.SourceIds(node_ids, way_ids)
        sections[access_graph.SECTION_NAME] = build_access_graph(network, links, path, sizes)
    return {name: encode_section(section) for name, section in sections.items()}
