"""Legal transitions between links, from turn restrictions, barriers and the U-turn rule."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAX_ROADS_AT_NODE
from roadword.node.roads.build.links import Ints, Links, Mask
from roadword.node.roads.build.raw_network import RawNetwork


def find_legal_turns(links: Links, network: RawNetwork) -> tuple[Ints, Ints]:
    """Return the source and target link of every legal turn, sorted by source."""
    source, target = find_adjacent_links(links)
    u_turn = links.tail[source] == links.head[target]
    blocked = np.isin(links.head[source], links.find_nodes(list(network.barriers))) & ~u_turn
    allowed = ~blocked & ~_find_restricted(links, network, source, target)
    exit_counts = np.bincount(source[allowed & ~u_turn], minlength=len(links.tail))
    allowed &= ~u_turn | (exit_counts[source] == 0)
    return source[allowed], target[allowed]


def find_adjacent_links(links: Links) -> tuple[Ints, Ints]:
    """Return every pair of links where the first ends at the start of the second."""
    out_degree = np.bincount(links.tail, minlength=len(links.node_ids))
    if out_degree.max() > MAX_ROADS_AT_NODE:
        raise RoadwordError(
            f"node {links.node_ids[out_degree.argmax()]}: {out_degree.max()} roads leave it, "
            f"and the limit is {MAX_ROADS_AT_NODE}"
        )
    exit_counts = out_degree[links.head]
    source = np.repeat(np.arange(len(exit_counts)), exit_counts)
    return source, concatenate_ranges((np.cumsum(out_degree) - out_degree)[links.head], exit_counts)


def concatenate_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the concatenation of `range(start, start + size)` for each of `starts` and `sizes`."""
    values: Ints = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return values


def _find_restricted(links: Links, network: RawNetwork, source: Ints, target: Ints) -> Mask:
    """Return a mask of the turns from `source` to `target` that a restriction prohibits."""
    banned: list[tuple[int, int]] = []
    required: defaultdict[int, set[int]] = defaultdict(set)
    for rule in network.restrictions:
        entries = find_links(links, rule.from_nodes, [rule.via])
        exits = find_links(links, [rule.via], rule.to_nodes)
        if len(entries) != 1 or len(exits) != 1:
            # The access graph counts those of OpenStreetMap, some of which it can use.
            network.dropped["turn restrictions that do not name one drivable turn"] += not network.is_from_osm
        elif rule.only:
            required[entries[0]].add(exits[0])
        else:
            banned.append((entries[0], exits[0]))
    for entry, allowed in required.items():
        banned += [(entry, link) for link in links.get_outgoing(links.head[entry]) if link not in allowed]
    link_count = len(links.tail)
    return np.isin(source * link_count + target, [entry * link_count + link for entry, link in banned])


def find_links(links: Links, tails: Collection[int], heads: Collection[int]) -> list[int]:
    """Return the links from any node id in `tails` to any in `heads`."""
    starts, ends = links.find_nodes(list(tails)), links.find_nodes(list(heads))
    return [link for tail in starts for link in links.get_outgoing(tail) if links.head[link] in ends]
