"""Builds small OpenStreetMap files."""

from html import escape

from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.importers import read_network


def format_tags(tags):
    return "".join(f'<tag k="{key}" v="{escape(value)}"/>' for key, value in tags.items() if value)


def format_node(node, east_m, north_m, **tags):
    """Return a node `east_m` and `north_m` from 8 degrees east, 50 degrees north, in Germany."""
    lon, lat = 8 + east_m / 71_475, 50 + north_m / 111_195
    return f'<node id="{node}" lon="{lon:.7f}" lat="{lat:.7f}">{format_tags(tags)}</node>'


def format_way(way_id, nodes, **tags):
    refs = "".join(f'<nd ref="{node}"/>' for node in nodes)
    return f'<way id="{way_id}">{refs}{format_tags({"highway": "residential"} | tags)}</way>'


def format_restriction(tags, sources=(1,), via='type="node" ref="5"', targets=(2,), via_ways=()):
    members = [f'type="way" ref="{way_id}" role="from"' for way_id in sources]
    members += [f'type="way" ref="{way_id}" role="via"' for way_id in via_ways] or [f'{via} role="via"']
    members += [f'type="way" ref="{way_id}" role="to"' for way_id in targets]
    member_xml = "".join(f"<member {member}/>" for member in members)
    return f'<relation id="1">{member_xml}{format_tags({"type": "restriction"} | tags)}</relation>'


def format_osm(*elements):
    return f'<osm version="0.6">{"".join(elements)}</osm>'


def build_osm_map(*elements):
    return build_map(read_network(format_osm(*elements).encode()))


def parse_tag_list(text):
    """Parse `text` such as "highway=service & bus=yes"."""
    return dict(tag.split("=", 1) for tag in text.split(" & ") if tag)


# 1 - 2 - 7 - 3 - 4    The way 2-7-3 is a short cut, and 2-5-6-3 a detour.
#     |       |
#     5 ----- 6
TOWN = {1: (0, 0), 2: (100, 0), 7: (200, 0), 3: (300, 0), 4: (400, 0), 5: (100, -900), 6: (300, -900)}
# A gated service road from 7 north to 9.
DEPOT = (
    format_node(8, 200, 50, barrier="gate", access="private"),
    format_node(9, 200, 80),
    format_way(9, [7, 8, 9], highway="service"),
)


def format_town(way_tags="", node_tags="", *extra, has_detour=True):
    """Return the town, with `way_tags` on its short cut and `node_tags` on node 7."""
    nodes = [format_node(node, *TOWN[node], **parse_tag_list(node_tags * (node == 7))) for node in TOWN]
    short_cut = format_way(2, [2, 7, 3], **parse_tag_list(way_tags))
    ways = format_way(1, [1, 2]), short_cut, format_way(3, [3, 4]), format_way(4, [2, 5, 6, 3]) * has_detour
    return "".join((*nodes, *ways, *extra))


def build_town(*args, **options):
    return build_osm_map(format_town(*args, **options))
