"""Conversion of a raw network to a road map, by merging links into junction-to-junction segments."""

from dataclasses import replace

import numpy as np

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.build.links import STEPS_PER_DEGREE, Ints, Links, Mask, build_links
from roadword.node.roads.build.raw_network import RawNetwork
from roadword.node.roads.build.section_builder import build_sections
from roadword.node.roads.build.turns import concatenate_ranges, find_adjacent_links, find_legal_turns
from roadword.node.roads.network import Floats, RoadMap, RoadType
from roadword.node.roads.segment_ids import compute_minor_segment_ids, compute_segment_ids


def build_map(network: RawNetwork, *, main_only: bool = False) -> RoadMap:
    """Build a map from `network`. Its arrays do not depend on the order of the roads.

    Updates `network.dropped`. With `main_only`, the map has no minor roads and no sections.
    """
    if not network.roads:
        raise RoadwordError("no road is open to cars")
    if main_only:
        network = replace(network, minor_roads=[], missing_tags=network.missing_tags | {"hgv"})
    links = build_links(network)
    if links.is_minor.all():
        raise RoadwordError("no road has two nodes with a position")
    path, sizes, turn_counts, turns = _build_main_segments(links.select(~links.is_minor), network)
    path, main_count = np.flatnonzero(~links.is_minor)[path], len(sizes)
    if links.is_minor.any():
        minor_path, minor_sizes = _build_minor_segments(links)
        path, sizes = np.append(path, minor_path), np.append(sizes, minor_sizes)
        turn_counts = np.append(turn_counts, np.zeros_like(minor_sizes))
    ends = np.cumsum(sizes)
    starts = ends - sizes
    first, last = path[starts], path[ends - 1]

    start_junction, end_junction = links.node_ids[links.tail[first]], links.node_ids[links.head[last]]
    ids = compute_segment_ids(start_junction[:main_count], end_junction[:main_count])
    if main_count < len(sizes):
        ids = np.append(
            ids, compute_minor_segment_ids(start_junction[main_count:], end_junction[main_count:])
        )
    return RoadMap(
        ids=ids,
        start_junction=start_junction,
        end_junction=end_junction,
        road_type=_find_dominant_types(links, _index_segments(path, sizes)).astype(np.uint8),
        length_m=_round_to_thousandths(np.add.reduceat(links.length_m[path], starts)),
        free_flow_s=_round_to_thousandths(np.add.reduceat(links.time_s[path], starts)),
        max_height_m=np.minimum.reduceat(links.max_height_m[path], starts),
        max_weight_t=np.minimum.reduceat(links.max_weight_t[path], starts),
        point_starts=np.cumsum(np.insert(sizes + 1, 0, 0), dtype=np.int32),
        points=links.lon_lat[np.insert(links.head[path], starts, links.tail[first])],
        turn_starts=np.cumsum(np.insert(turn_counts, 0, 0), dtype=np.int32),
        turns=turns.astype(np.int32),
        sections={} if main_only else build_sections(network, links, path, sizes),
        missing_tags=network.missing_tags,
    )


def _build_main_segments(links: Links, network: RawNetwork) -> tuple[Ints, Ints, Ints, Ints]:
    """Return `links` grouped by segment, each segment's link count and turn count, and the turns."""
    source, target = find_legal_turns(links, network)
    path, sizes = _merge_links(links, source, target, np.isin(links.node_ids, list(network.junctions)))
    last = path[np.cumsum(sizes) - 1]
    turn_counts = np.bincount(source, minlength=len(path))[last]
    exits = target[concatenate_ranges(np.searchsorted(source, last), turn_counts)]
    return path, sizes, turn_counts, _index_segments(path, sizes)[exits]


def _build_minor_segments(all_links: Links) -> tuple[Ints, Ints]:
    """Return the minor links grouped by segment, and each segment's link count."""
    links = all_links.select(all_links.is_minor)
    source, target = find_adjacent_links(links)
    is_onward = links.tail[source] != links.head[target]
    source, target = source[is_onward], target[is_onward]
    is_junction = all_links.count_neighbours() != 2
    is_junction[links.head[source[links.road_type[source] != links.road_type[target]]]] = True
    path, sizes = _merge_links(links, source, target, is_junction)
    return np.flatnonzero(all_links.is_minor)[path], sizes


def _merge_links(links: Links, source: Ints, target: Ints, is_junction: Mask) -> tuple[Ints, Ints]:
    """Return `links` grouped by segment, following the turns from `source` to `target`, and the sizes."""
    next_link = np.full(len(links.tail), -1)
    is_interior = (_find_interior_nodes(links, source, target) & ~is_junction)[links.head[source]]
    next_link[source[is_interior]] = target[is_interior]
    return _sort_segments(links, *_chain_links(next_link))


def _index_segments(path: Ints, sizes: Ints) -> Ints:
    """Return the segment of each link."""
    segment_of = np.empty_like(path)
    segment_of[path] = np.repeat(np.arange(len(sizes)), sizes)
    return segment_of


def _find_interior_nodes(links: Links, source: Ints, target: Ints) -> Mask:
    """Return a mask of non-junction nodes: those with two neighbours, through which all traffic passes."""
    node_count = len(links.node_ids)
    through = np.bincount(links.head[source[links.tail[source] != links.head[target]]], minlength=node_count)
    in_degree, out_degree = (np.bincount(nodes, minlength=node_count) for nodes in (links.head, links.tail))
    is_interior: Mask = (links.count_neighbours() == 2) & (through == in_degree) & (through == out_degree)
    return is_interior


def _chain_links(next_link: Ints) -> tuple[Ints, Ints]:
    """Return all links grouped by segment, following `next_link`, and the link count of each segment."""
    successors = next_link.tolist()
    visited = bytearray(len(successors))
    path: list[int] = []
    ends = [0]

    def append_chain(link: int) -> None:
        while link >= 0 and not visited[link]:
            visited[link] = True
            path.append(link)
            link = successors[link]
        ends.append(len(path))

    for link in np.flatnonzero(np.bincount(next_link + 1, minlength=len(next_link) + 1)[1:] == 0).tolist():
        append_chain(link)
    # The remaining links form isolated cycles. Each starts at its lowest node.
    link = 0
    while (link := visited.find(0, link)) >= 0:
        append_chain(link)
    return np.array(path), np.diff(ends)


def _sort_segments(links: Links, path: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Sort segments by their end nodes, and parallel segments by signed area (the shoelace formula)."""
    starts = np.cumsum(sizes) - sizes
    start, end = links.tail[path[starts]], links.head[path[starts + sizes - 1]]
    grid = np.rint(links.lon_lat * STEPS_PER_DEGREE)  # integers, so the order is machine-independent
    origin = np.repeat(grid[start], sizes, axis=0)
    (x0, y0), (x1, y1) = (grid[links.tail[path]] - origin).T, (grid[links.head[path]] - origin).T
    order = np.lexsort((np.add.reduceat(x0 * y1 - x1 * y0, starts), end, start))
    return path[concatenate_ranges(starts[order], sizes[order])], sizes[order]


def _find_dominant_types(links: Links, segment_of: Ints) -> Ints:
    """Return the road type that covers the greatest length of each segment."""
    bin_count = (segment_of.max() + 1) * len(RoadType)
    lengths_m = np.bincount(segment_of * len(RoadType) + links.road_type, links.length_m, minlength=bin_count)
    types: Ints = lengths_m.reshape(-1, len(RoadType)).argmax(axis=1)
    return types


def _round_to_thousandths(values: Floats) -> Floats:
    """Round `values` to the map file's precision of 0.001, with a minimum of 0.001."""
    return np.maximum(np.rint(values * 1000), 1) / 1000
