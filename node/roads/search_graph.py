"""The graph that one vehicle's route search runs on: its vertices are parts, and its edges are turns.

A restriction that goes via a way is a forbidden path. Each of its prefixes gets a copy of its last part, as
the states of an Aho-Corasick automaton, so that a plain Dijkstra search remembers how it arrived.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from roadword.node.roads.access import Access, Clause, Rule, Vehicle, compute_access, select_clauses
from roadword.node.roads.access_graph import AccessGraph, decode_access_graph
from roadword.node.roads.network import Floats, Indices, RoadMap
from roadword.node.roads.schedules import Locale

type Levels = NDArray[np.uint8]  # Access values
type Path = tuple[int, ...]

# The cost of entering a road, by Access. Each exceeds any travel time and any sum of the lower ones.
PENALTIES_S = np.array([0, 1e6, 1e8, 1e10, math.inf])
U_TURN_PENALTY_RATIO = 0.1  # of the SERVICE penalty, for a U-turn where the vehicle could also drive on
ESCAPE_COST_RATIO = 100.0  # multiplies the time on closed roads, for a vehicle that is already on one


class SearchGraph:
    """Vertices below `part_count` are the parts, in order. The others are copies."""

    def __init__(self, roads: RoadMap, vehicle: Vehicle) -> None:
        self.locale: Locale | None = None
        self.states: dict[Path, int] = {}  # the vertex for each prefix of a forbidden path
        self.copies: dict[int, list[int]] = {}  # by part
        graph = decode_access_graph(roads)
        self.rules: list[Rule] = (
            [select_clauses(rule, vehicle) for rule in graph.rules]
            if graph
            else [(), (Clause(vehicle.profile, Access.CLOSED),)]
        )
        bounds = [compute_access(rule, lambda _: None) for rule in self.rules]
        self.best_access, self.worst_access = np.array(bounds, np.uint8).T  # by rule, over all times
        if graph:
            self._build_from_parts(graph, roads.main_count)
        else:
            self._build_from_segments(roads, vehicle)

    def find_part(self, segment: int, fraction: float) -> int:
        """Return the first part of `segment` that ends at or after `fraction` of its length."""
        first, end = self.segment[: self.part_count].searchsorted(np.array([segment, segment + 1], np.int32))
        return int(first + self.end_fraction[first:end].searchsorted(np.float32(fraction)))

    def get_fractions(self, vertex: int) -> tuple[float, float]:
        """Return where `vertex` starts and ends, as fractions of the length of its segment."""
        part = self.get_part(vertex)
        is_first = part == 0 or self.segment.item(part - 1) != self.segment.item(part)
        return 0.0 if is_first else self.end_fraction.item(part - 1), self.end_fraction.item(part)

    def get_part(self, vertex: int) -> int:
        """Return the part that `vertex` is, or is a copy of."""
        return vertex if vertex < self.part_count else self._copied_parts[vertex - self.part_count]

    def find_vertex(self, path: Path) -> int:
        """Return the vertex that a vehicle is at after driving the parts in `path`."""
        suffixes = (path[start:] for start in range(len(path) - 1))
        return next((self.states[suffix] for suffix in suffixes if suffix in self.states), path[-1])

    def find_turn_rules(self, source: int, target: int) -> list[int]:
        """Return the indices of the rules on the turn between the vertices `source` and `target`."""
        first, end = self.turn_starts[source : source + 2].tolist()
        turn = first + self.turns[first:end].tolist().index(target)
        rules: list[int] = self._turn_rules[slice(*self._ruled_turns.searchsorted([turn, turn + 1]))].tolist()
        return rules

    def compute_weights_s(self, vertex_times_s: Floats, access: Levels, penalties_s: Floats) -> Floats:
        """Return the cost of each turn, given each rule's `access` and the `penalties_s` of each Access."""
        weights_s = vertex_times_s[self.turns]
        entered = access[self.rule[self.turns[self._entries]]]
        # A route that crosses a public road leaves a restricted area, and must pay to enter the next one.
        is_entry = (entered > access[self._entry_source_rules]) | self._is_entry_at_core
        is_entry |= entered == Access.CLOSED
        # A route never enters a closed road, so only one that starts there takes these turns.
        escapes = self._escapes[
            (entered[self._escapes] == Access.CLOSED)
            & (access[self._entry_source_rules[self._escapes]] == Access.CLOSED)
        ]
        is_entry[escapes] = False
        weights_s[self._entries[escapes]] *= ESCAPE_COST_RATIO
        weights_s[self._entries] += penalties_s[entered * is_entry]
        weights_s[self._optional_u_turns] += U_TURN_PENALTY_RATIO * penalties_s[Access.SERVICE]
        np.add.at(weights_s, self._ruled_turns, penalties_s[access[self._turn_rules]])
        return weights_s

    def _build_from_segments(self, roads: RoadMap, vehicle: Vehicle) -> None:
        is_closed = (roads.max_height_m < vehicle.height_m) | (roads.max_weight_t < vehicle.weight_t)
        self.part_count, self.segment = len(roads), np.arange(len(roads), dtype=np.int32)
        self.end_fraction = self.share = np.broadcast_to(np.float32(1), len(roads))
        self.rule: NDArray[Any] = is_closed.view(np.uint8)
        self.turn_starts, self.turns = roads.turn_starts, roads.turns
        self.is_core = ~is_closed  # in the largest strongly connected set of open roads
        self._entries = np.flatnonzero(is_closed[roads.turns]).astype(np.int32)
        self._entry_source_rules: NDArray[Any] = np.zeros(len(self._entries), np.uint8)
        self._is_entry_at_core = np.ones(len(self._entries), np.bool_)
        self._ruled_turns = self._turn_rules = self._optional_u_turns = self._escapes = np.zeros(0, np.intp)

    def _build_from_parts(self, graph: AccessGraph, main_count: int) -> None:
        self.part_count, self.locale = len(graph.segment), graph.locale
        path_rules: defaultdict[Path, list[int]] = defaultdict(list)
        for path, rule in graph.path_rules:
            if self.worst_access[rule]:
                path_rules[path].append(rule)
        source, target, is_open = self._find_turns(graph, main_count, path_rules)
        is_core = _find_largest_component(source[is_open], target[is_open], self.part_count)
        is_core &= self.best_access[graph.rule] == Access.OPEN
        source, target, ruled_turns = self._add_states(source, target, path_rules)

        parts = np.concatenate(
            [np.arange(self.part_count), self._copied_parts], dtype=np.int32, casting="unsafe"
        )
        self.segment, self.share = graph.segment[parts], graph.compute_shares()[parts]
        self.end_fraction, self.is_core = graph.end_fraction, is_core[parts]
        self.rule = graph.rule[parts].astype(np.min_scalar_type(len(self.rules)))
        self.turn_starts, self.turns = _compute_starts(source, len(parts)), target
        self._ruled_turns, self._turn_rules = np.array(sorted(ruled_turns), np.intp).reshape(-1, 2).T.copy()
        u_turns = np.flatnonzero(graph.reverse[parts][source] == parts[target])
        self._optional_u_turns = u_turns[np.diff(self.turn_starts)[source[u_turns]] > 1]
        self._entries = np.flatnonzero(self.worst_access[self.rule][target]).astype(np.int32)
        self._entry_source_rules = self.rule[source[self._entries]]
        self._escapes = self._find_escapes(  # indices into `_entries`
            graph, main_count, parts[source[self._entries]], parts[target[self._entries]]
        )
        is_core_node = np.zeros(2 * self.part_count, np.bool_)
        is_core_node[graph.end_node[is_core]] = True
        self._is_entry_at_core = is_core_node[graph.start_node[parts[target[self._entries]]]]

    def _find_turns(
        self, graph: AccessGraph, main_count: int, path_rules: dict[Path, list[int]]
    ) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """Return the sorted (source, target) of each turn that is ever legal, and whether it is ever open."""
        best, worst = self.best_access[graph.rule], self.worst_access[graph.rule]
        source, target = _find_adjacent_parts(graph)
        target_best, turn_worst = best[target], worst[target]
        closed = np.flatnonzero(target_best == Access.CLOSED)
        target_best[closed[self._find_escapes(graph, main_count, source[closed], target[closed])]] = (
            Access.PRIVATE
        )
        turn_best = target_best.copy()
        turns, rules = _locate_turn_rules(source, target, path_rules)
        np.maximum.at(turn_best, turns, self.best_access[rules])
        np.maximum.at(turn_worst, turns, self.worst_access[rules])

        # A U-turn is legal where every other exit is more restricted than the way back, or a minor road.
        is_u_turn, is_minor = graph.reverse[source] == target, graph.segment >= main_count
        turn_worst[is_u_turn | (is_minor[target] & ~is_minor[source])] = Access.CLOSED
        best_exit = np.full(self.part_count, Access.CLOSED, np.uint8)
        np.minimum.at(best_exit, source, turn_worst)
        is_legal = (turn_best < Access.CLOSED) & (~is_u_turn | (best_exit[source] > target_best))
        return source[is_legal], target[is_legal], turn_best[is_legal] == Access.OPEN

    def _find_escapes(
        self, graph: AccessGraph, main_count: int, source: Indices, target: Indices
    ) -> NDArray[np.intp]:
        """Return the indices of the turns from `source` to `target` on which one ban continues.

        A vehicle that is under that ban may take them to leave it.
        """
        ban_ids: dict[Rule, int] = {(): 0}
        rule_bans = np.array(
            [ban_ids.setdefault(_get_ban(rule), len(ban_ids)) for rule in self.rules], np.int32
        )
        source_bans = rule_bans[graph.rule[source]]
        turns = np.flatnonzero((source_bans > 0) & (source_bans == rule_bans[graph.rule[target]]))
        # A closed minor road beside a main one is often a contraflow bus lane.
        return turns[
            (graph.segment[source[turns]] >= main_count) | (graph.segment[target[turns]] < main_count)
        ]

    def _add_states(
        self, source: Indices, target: Indices, path_rules: dict[Path, list[int]]
    ) -> tuple[Indices, Indices, list[tuple[int, int]]]:
        """Add the automaton's states to the turns. Also return (turn, rule) for each rule on a turn."""
        turns, rules = _locate_turn_rules(source, target, path_rules)
        ruled_turns = list(zip(turns.tolist(), rules.tolist(), strict=True))
        prefixes = sorted({path[:end] for path in path_rules for end in range(2, len(path))})
        self.states = {prefix: self.part_count + index for index, prefix in enumerate(prefixes)}
        self._copied_parts = [prefix[-1] for prefix in prefixes]
        starts, new_target = _compute_starts(source, self.part_count), target.copy()
        added: list[tuple[int, int]] = []
        for prefix, vertex in self.states.items():
            self.copies.setdefault(prefix[-1], []).append(vertex)
            if len(prefix) == 2:
                exits = slice(*starts[prefix[0] : prefix[0] + 2])
                new_target[exits][target[exits] == prefix[1]] = vertex
            for part in target[slice(*starts[prefix[-1] : prefix[-1] + 2])].tolist():
                path, turn = (*prefix, part), len(target) + len(added)
                ruled_turns += [
                    (turn, rule) for start in range(len(prefix)) for rule in path_rules.get(path[start:], ())
                ]
                added.append((vertex, self.find_vertex(path)))
        added_source, added_target = np.array(added, np.int32).reshape(-1, 2).T
        return np.append(source, added_source), np.append(new_target, added_target), ruled_turns


def _get_ban(rule: Rule) -> Rule:
    """Return the clauses of `rule` that close a road, or none if the vehicle is too high or wide for it."""
    clauses = tuple(clause for clause in rule if clause.access == Access.CLOSED)
    dimensions = {size.dimension for clause in clauses for size in clause.sizes}
    return () if dimensions & {"height_m", "width_m"} else clauses


def _compute_starts(rows: Indices, row_count: int) -> Indices:
    """Return where each value below `row_count` starts in the sorted `rows`, and their end."""
    return rows.searchsorted(np.arange(row_count + 1, dtype=np.int32)).astype(np.int32)


def _find_adjacent_parts(graph: AccessGraph) -> tuple[Indices, Indices]:
    """Return the sorted pairs of a part and a part that starts at its end."""
    order = graph.start_node.argsort(kind="stable").astype(np.int32)
    node_starts = _compute_starts(graph.start_node[order], int(graph.end_node.max()) + 1)
    counts = np.diff(node_starts)[graph.end_node]
    source = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    offsets = node_starts[graph.end_node] - (counts.cumsum(dtype=np.int32) - counts)
    return source, order[offsets[source] + np.arange(len(source), dtype=np.int32)]


def _locate_turn_rules(
    source: Indices, target: Indices, path_rules: dict[Path, list[int]]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the turn index and the rule index of each rule on a path of two parts."""
    rows = [(*path, rule) for path, rules in path_rules.items() if len(path) == 2 for rule in rules]
    rule_source, rule_target, rules = np.array(rows, np.intp).reshape(-1, 3).T
    keys, rule_keys = source.astype(np.int64), rule_source << 32 | rule_target
    keys <<= 32
    keys |= target
    turns = keys.searchsorted(rule_keys)
    exists = keys.searchsorted(rule_keys, "right") > turns
    return turns[exists], rules[exists]


def _find_largest_component(source: Indices, target: Indices, vertex_count: int) -> NDArray[np.bool_]:
    arrays = np.ones(len(target)), target, _compute_starts(source, vertex_count)
    _, labels = connected_components(csr_array(arrays, (vertex_count, vertex_count)), connection="strong")
    is_member: NDArray[np.bool_] = labels == np.bincount(labels).argmax()
    return is_member
