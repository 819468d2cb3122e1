"""Loading of a map from a built map file or any supported source format."""

from collections import Counter
from pathlib import Path

from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import MAP_SIZE
from roadword.node.roads.mapfile import MAGIC, decode_map
from roadword.node.roads.network import RoadMap


def open_map(source: str | Path, *, main_only: bool = False) -> RoadMap:
    """Return the map in the file `source`, whose format is detected from its content.

    With `main_only`, it has no minor roads, names or access rules.
    """
    return import_map(source, main_only=main_only)[0]


def import_map(source: str | Path, *, main_only: bool = False) -> tuple[RoadMap, Counter[str]]:
    """Return the map in the file `source`, and counts of dropped items by reason."""
    with open_input_file(Path(source), MAP_SIZE) as content:
        if content.startswith(MAGIC):
            roads = decode_map(content)
            return roads.get_main_roads() if main_only else roads, Counter()

        # Lazy imports, so that a device with a built map loads no parser.
        from roadword.node.roads.build.builder import build_map
        from roadword.node.roads.build.importers import read_network

        network = read_network(content)
        return build_map(network, main_only=main_only), +network.dropped
