"""Compiled A* search with a bucket queue, which is faster than a binary heap.

Vertices within a bucket are unordered, so a vertex may be expanded again (label correcting). The result is
exact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.jit import jit_inline, jit_kernel, jit_subroutine
from roadword.node.roads.network import Floats, Indices

POTENTIAL_COUNT = 32  # int16 potentials per vertex, which fill one cache line
BUCKET_COUNT, BUCKETS_PER_SQRT_S = 4096, 16.0  # bucket n starts (n / 16)**2 s above the initial bound

# The search state of one vertex (segment), contiguous for cache locality. Each bucket is a circular
# doubly linked list, whose sentinel label is stored after the vertices' labels.
_INTEGER_FIELDS = ("segment", "first_turn", "end_turn", "parent", "previous", "next", "ticks")
_FIELDS = [("cost_s", "f8"), ("penalty_s", "f8"), *((name, "u4") for name in _INTEGER_FIELDS)]
_LABEL = np.dtype(_FIELDS, align=True)
type Labels = NDArray[np.void]
type Vertices = NDArray[np.uint32]  # unsigned, so that indexing skips the negative-index check
type Potentials = NDArray[np.int16]


class Graph(NamedTuple):
    labels: Labels
    turns: Vertices
    vertex_of: Vertices  # by segment
    visited: Vertices  # scratch space


def build_graph(turns: Any, order: Indices, penalties_s: Floats) -> Graph:
    """Build the search graph from the sparse matrix `turns`, whose row i is segment `order[i]`."""
    labels = np.zeros(len(order) + BUCKET_COUNT, _LABEL)
    labels["previous"] = labels["next"] = np.arange(len(labels))
    vertices = labels[: len(order)]
    vertices["cost_s"], vertices["penalty_s"], vertices["segment"] = np.inf, penalties_s[order], order
    vertices["first_turn"], vertices["end_turn"] = turns.indptr[:-1], turns.indptr[1:]
    vertex_of = order.argsort().astype(np.uint32)
    return Graph(labels, turns.indices.astype(np.uint32), vertex_of, np.empty_like(vertex_of))


@jit_kernel
def find_path(
    times_s: Floats,
    base_times_s: Floats,
    tick_s: float,
    potentials: Potentials,
    labels: Labels,
    turns: Vertices,
    vertex_of: Vertices,
    visited: Vertices,
    start: int,
    goal: int,
) -> Vertices:
    """Return the fastest route's segments from `start` to `goal`, as a view of the scratch array `visited`.

    `potentials` are in units of `tick_s` under `base_times_s`. All labels have infinite cost on entry and
    exit.
    """
    tick_s *= _compute_min_ratio(times_s, base_times_s)
    source, vertex = vertex_of[start], vertex_of[goal]
    count = _run_search(times_s, tick_s, potentials, labels, turns, visited, source, vertex)
    is_tracing = labels[vertex]["cost_s"] < np.inf
    _reset_labels(labels, visited, count)
    index = len(visited)
    while is_tracing:
        index -= 1
        visited[index], is_tracing = labels[vertex]["segment"], vertex != source
        vertex = labels[vertex]["parent"]
    return visited[index:]


@jit_kernel
def compute_costs(
    times_s: Floats, labels: Labels, turns: Vertices, vertex_of: Vertices, visited: Vertices, start: int
) -> Floats:
    """Return the minimum cost in seconds from segment `start` to every vertex, under `times_s`."""
    potentials = np.zeros((0, POTENTIAL_COUNT), np.int16)
    count = _run_search(times_s, 0.0, potentials, labels, turns, visited, vertex_of[start], vertex_of[start])
    costs_s = np.empty(len(vertex_of))
    for vertex in range(len(vertex_of)):
        costs_s[vertex] = labels[vertex]["cost_s"]
    _reset_labels(labels, visited, count)
    return costs_s


@jit_subroutine
def _run_search(
    times_s: Floats,
    tick_s: float,
    potentials: Potentials,
    labels: Labels,
    turns: Vertices,
    visited: Vertices,
    start: np.uint32,
    goal: np.uint32,
) -> int:
    """Search from `start` and return the visited vertex count. With empty `potentials`, ignore `goal`."""
    has_goal, first_bucket = len(potentials) > 0, np.uint32(len(visited))
    min_bound_s = tick_s * _estimate_ticks(potentials, start, goal) if has_goal else 0.0
    labels[start]["cost_s"], visited[0], count = 0.0, start, 1
    _link_vertex(labels, start, first_bucket)
    bucket = last_bucket = first_bucket
    best_s = 0.0 if has_goal and start == goal else np.inf
    while bucket <= last_bucket:
        vertex = labels[bucket]["next"]
        if vertex == bucket:
            bucket = np.uint32(bucket + 1)
            continue
        _unlink_vertex(labels, vertex)
        cost_s = labels[vertex]["cost_s"]
        for turn in range(labels[vertex]["first_turn"], labels[vertex]["end_turn"]):
            neighbour = turns[turn]
            label = labels[neighbour]
            new_cost_s = cost_s + (times_s[label["segment"]] + label["penalty_s"])
            if new_cost_s >= label["cost_s"]:
                continue
            if label["cost_s"] == np.inf:
                label["ticks"] = _estimate_ticks(potentials, neighbour, goal) if has_goal else 0
                visited[count] = neighbour
                count += 1
            label["cost_s"], label["parent"] = new_cost_s, vertex
            bound_s = new_cost_s + tick_s * label["ticks"]
            _unlink_vertex(labels, neighbour)
            if bound_s < best_s:
                excess_s = max(bound_s - min_bound_s, 0.0)
                offset = min(math.sqrt(excess_s) * BUCKETS_PER_SQRT_S, BUCKET_COUNT - 1)
                target = max(np.uint32(first_bucket + np.uint32(offset)), bucket)
                _link_vertex(labels, neighbour, target)
                if neighbour == goal:
                    best_s, last_bucket = new_cost_s, target
                elif best_s == np.inf:
                    last_bucket = max(last_bucket, target)
    return count


@jit_inline
def _reset_labels(labels: Labels, visited: Vertices, count: int) -> None:
    for index in range(count):
        labels[visited[index]]["cost_s"] = np.inf
        _unlink_vertex(labels, visited[index])


@jit_inline
def _compute_min_ratio(times_s: Floats, base_times_s: Floats) -> float:
    """Return the minimum of `times_s / base_times_s`, at most 1. It keeps the heuristic admissible."""
    faster_count, ratio = 0, 1.0
    for segment in range(0 if times_s.ctypes.data == base_times_s.ctypes.data else len(times_s)):
        faster_count += times_s[segment] < base_times_s[segment]
    for segment in range(len(times_s) if faster_count else 0):
        ratio = min(ratio, times_s[segment] / base_times_s[segment])
    return ratio


@jit_inline
def _estimate_ticks(potentials: Potentials, vertex: np.uint32, goal: np.uint32) -> np.int16:
    """Return a lower bound in ticks from `vertex` to `goal`, less the potentials' rounding error."""
    max_difference = np.int16(2)
    for column in range(POTENTIAL_COUNT):
        max_difference = max(max_difference, np.int16(potentials[goal, column] - potentials[vertex, column]))
    return np.int16(max_difference - 2)


@jit_inline
def _link_vertex(labels: Labels, vertex: np.uint32, bucket: np.uint32) -> None:
    """Append `vertex` to the list of `bucket`."""
    previous = labels[bucket]["previous"]
    labels[vertex]["previous"], labels[vertex]["next"] = previous, bucket
    labels[previous]["next"] = labels[bucket]["previous"] = vertex


@jit_inline
def _unlink_vertex(labels: Labels, vertex: np.uint32) -> None:
    """Remove `vertex` from its bucket. A vertex in no bucket links to itself."""
    previous, following = labels[vertex]["previous"], labels[vertex]["next"]
    labels[previous]["next"], labels[following]["previous"] = following, previous
    labels[vertex]["previous"] = labels[vertex]["next"] = vertex
