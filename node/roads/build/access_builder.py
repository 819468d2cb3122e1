"""Construction of a map's access graph from its links and their rules."""

from collections import defaultdict
from itertools import groupby, pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from roadword.node.roads.access import Access, Rule
from roadword.node.roads.access_graph import AccessGraph, PathRule
from roadword.node.roads.build.links import Ints, Links
from roadword.node.roads.build.raw_network import PathRestriction, RawNetwork
from roadword.node.roads.build.turns import find_links
from roadword.node.roads.network import RoadType
from roadword.node.roads.routing import trace_route
from roadword.node.roads.schedules import find_locale

MAX_FERRY_APPROACH_M = 3000.0


class _RuleTable(dict[Rule, int]):
    """Numbers rules in order of first use."""

    def __missing__(self, rule: Rule) -> int:
        return self.setdefault(rule, len(self))


def build_access_graph(network: RawNetwork, links: Links, path: Ints, sizes: Ints) -> AccessGraph:
    """Split segments into parts. `path` lists `links` by segment, and `sizes` has each segment's count."""
    table = _RuleTable({(): 0})
    road_rules = np.array([table[rule] for road in network.all_roads for rule in road.rules]).reshape(-1, 2)
    link_rules = road_rules[links.road, links.is_backward.astype(int)]
    rules = list(table)
    for link in _find_ferry_approaches(links):
        clauses = rules[road_rules[links.road[link], int(links.is_backward[link])]]
        opened = (
            item._replace(access=Access.OPEN) if item.access == Access.SERVICE else item for item in clauses
        )
        link_rules[link] = table[tuple(opened)]

    segment, heads = np.repeat(np.arange(len(sizes)), sizes), links.head[path]
    last_links = np.cumsum(sizes) - 1
    first_links = last_links - sizes + 1
    is_boundary = links.count_neighbours() != 2
    is_boundary[heads[last_links]] = is_boundary[links.tail[path[first_links]]] = True
    is_boundary[heads[:-1][np.diff(link_rules[path]) != 0]] = True
    via_ends = [restriction.via[end] for restriction in network.path_restrictions for end in (0, -1)]
    is_boundary |= np.isin(links.node_ids, [*network.node_rules, *via_ends])

    ends = np.flatnonzero(is_boundary[heads])
    starts = np.insert(ends[:-1] + 1, 0, 0)
    part_of = np.empty_like(path)
    part_of[path] = np.repeat(np.arange(len(ends)), ends - starts + 1)
    distances_m = np.insert(np.cumsum(links.length_m[path] + 1e-6), 0, 0)
    origins_m, lengths_m = distances_m[first_links], distances_m[last_links + 1] - distances_m[first_links]
    reverse = links.find_between(heads[ends], links.tail[path[ends]])
    node_numbers = (np.cumsum(is_boundary) - 1).astype(np.int32)

    path_rules = {
        PathRule(tuple(part for part, _ in groupby(part_of[link_path].tolist())), table[rule])
        for link_path, rule in _find_node_paths(network, links) + _find_restricted_paths(network, links)
    }
    has_hours = any(clause.hours for rule in table for clause in rule)
    lon, lat = np.median(links.lon_lat[heads], axis=0).tolist() if has_hours else (0, 0)
    return AccessGraph(
        segment=segment[ends].astype(np.int32),
        end_fraction=((distances_m[ends + 1] - origins_m[segment[ends]]) / lengths_m[segment[ends]]).astype(
            "f4"
        ),
        start_node=node_numbers[links.tail[path[starts]]],
        end_node=node_numbers[heads[ends]],
        reverse=np.where(reverse < 0, -1, part_of[reverse]).astype(np.int32),
        rule=link_rules[path[ends]].astype(np.int32),
        rules=list(table),
        path_rules=sorted(rule for rule in path_rules if len(rule.parts) > 1),
        locale=find_locale(lat, lon) if has_hours else None,
    )


def _find_ferry_approaches(links: Links) -> list[int]:
    """Return the service links on the shortest paths between each ferry terminal and the main roads."""
    is_ferry, is_service = links.road_type == RoadType.FERRY, links.road_type == RoadType.SERVICE
    if not is_ferry.any():
        return []
    terminals = np.union1d(links.tail[is_ferry], links.head[is_ferry])
    tail, head, main = links.tail[is_service], links.head[is_service], ~links.is_minor
    graph = csr_array((links.length_m[is_service], (tail, head)), (len(links.node_ids),) * 2)
    steps: list[tuple[int, int]] = []
    for is_inbound, sources in (True, links.head[main]), (False, links.tail[main]):
        _, parents, origins = dijkstra(
            graph if is_inbound else graph.T,
            indices=np.unique(sources),
            return_predecessors=True,
            limit=MAX_FERRY_APPROACH_M,
            min_only=True,
        )
        for terminal in terminals[origins[terminals] >= 0].tolist():
            nodes = trace_route(parents, origins.item(terminal), terminal)
            steps += pairwise(nodes if is_inbound else reversed(nodes))
    approaches: list[int] = links.find_between(*np.array(steps, np.int64).reshape(-1, 2).T).tolist()
    return approaches


def _find_node_paths(network: RawNetwork, links: Links) -> list[tuple[list[int], Rule]]:
    """Return each pair of links that passes through a node with a rule, and that rule."""
    entries = np.flatnonzero(np.isin(links.node_ids, list(network.node_rules))[links.head])
    return [
        ([entry, link], network.node_rules[links.node_ids.item(links.head[entry])])
        for entry in entries.tolist()
        for link in links.get_outgoing(links.head[entry])
        if links.head[link] != links.tail[entry]
    ]


def _find_restricted_paths(network: RawNetwork, links: Links) -> list[tuple[list[int], Rule]]:
    """Return the link paths that turn restrictions prohibit, each with its rule."""
    banned: list[tuple[list[int], Rule]] = []
    required: defaultdict[tuple[tuple[int, ...], Rule], set[int]] = defaultdict(set)
    for restriction in network.path_restrictions:
        if not (path := _find_link_path(links, restriction)):
            network.dropped["turn restrictions that do not name one drivable turn"] += 1
        elif restriction.only:
            for end in range(1, len(path)):
                required[tuple(path[:end]), restriction.rule].add(path[end])
        else:
            banned.append((path, restriction.rule))
    for (prefix, rule), allowed in required.items():
        banned += [
            ([*prefix, link], rule)
            for link in links.get_outgoing(links.head[prefix[-1]])
            if link not in allowed
        ]
    return banned


def _find_link_path(links: Links, restriction: PathRestriction) -> list[int]:
    """Return the links that `restriction` names, or [] if they are missing or ambiguous."""
    via = [[node] for node in restriction.via]
    path = []
    for tails, heads in pairwise([restriction.from_nodes, *via, restriction.to_nodes]):
        candidates = find_links(links, tails, heads)
        if len(candidates) > 1:  # a contraflow bus lane does not make a one-way street ambiguous
            candidates = [link for link in candidates if not links.is_minor[link]]
        if len(candidates) != 1:
            return []
        path += candidates
    return path
