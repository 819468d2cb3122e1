"""Offline search for a street or a crossing of two streets."""

import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap
from roadword.node.roads.streets import SECTION_NAME, get_streets
from roadword.node.traffic.guidance.shapes import (
    Integers,
    Points,
    expand_ranges,
    project_points,
    unproject_points,
)
from roadword.node.traffic.guidance.street_index import Match, get_street_index

MAX_QUERY_LENGTH = 200
MAX_WORD_COUNT = 20
MAX_RESULT_COUNT = 10
MAX_CROSSING_POINTS = 12_000  # on each side of a crossing; the best and nearest matches come first
MAX_JOINED_PAIRS = 1000
MAX_SPLIT_COUNT = 3  # ways to read one query as two streets
STREET_CELL_M = 400.0  # stretches with one name are one street if they are in adjacent cells of this size
CROSSING_CELL_M = 100.0  # the same for the junctions of two streets, such as those of dual carriageways
GAP_CELL_M = 30.0  # streets in adjacent cells cross without a common node, as at a staggered junction
_SEPARATOR = re.compile(r"[&/+@,\u00d7]|\s(?:and|at|x|und|e|com|y|con|et|og)(?=\s)", re.IGNORECASE)
_NEIGHBOUR_OFFSETS = [complex(*offset) for offset in product((-1, 0, 1), repeat=2)]


class SearchResult(NamedTuple):
    """A street's middle, or a crossing, at `distance_m` in a straight line from the search's origin."""

    match: Match
    distance_m: float
    name: str
    kind: str
    lon: float
    lat: float


def search_streets(roads: RoadMap, query: str, origin: complex = 0j) -> list[SearchResult]:
    """Return the streets and crossings that match `query`: the best first, then the nearest to `origin`."""
    if len(query) > MAX_QUERY_LENGTH or len(re.findall(r"\d+|[^\W\d]+", query)) > MAX_WORD_COUNT:
        raise RoadwordError(
            f"a search is limited to {MAX_QUERY_LENGTH} characters and {MAX_WORD_COUNT} words"
        )
    if SECTION_NAME not in roads.sections:
        raise RoadwordError("the map has no street names; build it again from an OpenStreetMap file")
    results = list(_find_streets(_Matches(roads, query, origin)))
    for separator in islice(_SEPARATOR.finditer(query), MAX_SPLIT_COUNT):
        first, second = query[: separator.start()], query[separator.end() :]
        results += _find_crossings(_Matches(roads, first, origin), _Matches(roads, second, origin))
    return sorted(set(results))[:MAX_RESULT_COUNT]


class _Matches:
    """The runs of shape points whose street matches `query`: the best first, then the nearest."""

    def __init__(self, roads: RoadMap, query: str, origin: complex) -> None:
        self.roads, self.origin, self._streets = roads, origin, get_streets(roads)
        matches = get_street_index(roads).match_query(query)
        self.by_street, self._is_ref = matches.min(axis=1), matches.argmin(axis=1)
        runs = np.flatnonzero((self.by_street < Match.NONE)[self._streets.run_streets])
        distances_m = np.abs(project_points(roads, roads.points[self._streets.run_starts[runs]]) - origin)
        self.runs = runs[np.lexsort((distances_m, self.by_street[self._streets.run_streets[runs]]))]
        self.run_streets = self._streets.run_streets[self.runs]

    def get_name(self, street: int) -> str:
        """Return the name or the road number of `street`, whichever matches better."""
        name, ref, _, _ = self._streets.get_street(street)
        return ref.replace(";", " / ") if self._is_ref[street] else name

    def list_points(self, runs: Integers, max_count: int | None = None) -> tuple[Integers, Integers]:
        """Return the indices into `RoadMap.points` of `runs`, and their streets."""
        starts, ends = self._streets.get_run_bounds(runs, len(self.roads.points))
        count = (ends - starts).cumsum().searchsorted(max_count) + 1 if max_count else None
        indices, rows = expand_ranges(starts[:count], ends[:count])
        return indices, self._streets.run_streets[runs[rows]]

    def create_result(self, match: int, name: str, kind: str, point: complex) -> SearchResult:
        lon, lat = unproject_points(self.roads, np.array([point]))[0].tolist()
        return SearchResult(Match(match), round(abs(point - self.origin), 1), name, kind, lon, lat)


def _find_streets(matches: _Matches) -> Iterator[SearchResult]:
    roads, streets_by_name = matches.roads, dict[str, list[int]]()
    for street in dict.fromkeys(matches.run_streets.tolist()):
        if (name := matches.get_name(street)) in streets_by_name or len(streets_by_name) < MAX_RESULT_COUNT:
            streets_by_name.setdefault(name, []).append(street)
    for name, streets in streets_by_name.items():
        indices, _ = matches.list_points(matches.runs[np.isin(matches.run_streets, streets, kind="table")])
        segments = roads.point_starts.searchsorted(indices.astype(np.int32), "right") - 1
        is_edge = indices + 1 < roads.point_starts[segments + 1]
        starts, ends = (project_points(roads, roads.points[indices[is_edge] + step]) for step in (0, 1))
        # Long edges are subdivided, so that each occupies adjacent cells.
        counts = (np.abs(ends - starts) // (STREET_CELL_M / 2)).astype(np.intp) + 1
        parts, edges = expand_ranges(np.zeros_like(counts), counts)
        points = starts[edges] + (ends - starts)[edges] * (parts + 0.5) / counts[edges]
        is_main, weights_m = (
            (segments < roads.main_count)[is_edge][edges],
            (np.abs(ends - starts) / counts)[edges] + 1e-6,
        )
        for members in _iter_clusters(points, STREET_CELL_M):
            members = members[is_main[members]] if is_main[members].any() else members
            centre = np.average(points[members], weights=weights_m[members])
            middle = points[members][np.abs(points[members] - centre).argmin()].item()
            yield matches.create_result(matches.by_street.item(streets[0]), name, "street", middle)


def _find_crossings(first: _Matches, second: _Matches) -> Iterator[SearchResult]:
    roads = first.roads
    (indices, streets), (other_indices, other_streets) = (
        side.list_points(side.runs, MAX_CROSSING_POINTS) for side in (first, second)
    )
    points, other_points = (project_points(roads, roads.points[array]) for array in (indices, other_indices))
    pairs: dict[tuple[int, str, str], list[complex]] = {}
    for keys, other_keys, offsets in _iter_crossing_keys(roads, points, other_points):
        for row, other_row in _join_keys(keys, streets, other_keys, other_streets, offsets):
            street, other = streets.item(row), other_streets.item(other_row)
            if (name := first.get_name(street)) != (other_name := second.get_name(other)):
                match = max(first.by_street.item(street), second.by_street.item(other))
                pairs.setdefault((match, name, other_name), []).append(points.item(row))
        if pairs:
            break
    order = sorted(pairs, key=lambda key: (key[0], min(abs(point - first.origin) for point in pairs[key])))
    for match, name, other_name in order[:MAX_RESULT_COUNT]:
        junctions = np.array(pairs[match, name, other_name])
        for members in _iter_clusters(junctions, CROSSING_CELL_M):
            point = junctions[members][np.abs(junctions[members] - junctions[members].mean()).argmin()].item()
            yield first.create_result(match, f"{name} & {other_name}", "crossing", point)


def _iter_crossing_keys(
    roads: RoadMap, points: Points, other_points: Points
) -> Iterator[tuple[Points, Points, list[complex]]]:
    """Yield the keys and offsets for `_join_keys`: for a common node, adjacent cells, and a roundabout."""
    if not (len(points) and len(other_points)):
        return
    yield points, other_points, [0j]
    yield _find_cells(points, GAP_CELL_M), _find_cells(other_points, GAP_CELL_M), _NEIGHBOUR_OFFSETS
    nodes, labels = _label_roundabouts(roads)
    if len(nodes):
        rows, other_rows = (nodes.searchsorted(array) % len(nodes) for array in (points, other_points))
        yield (  # a point on no roundabout has a key that the other side lacks
            np.where(nodes[rows] == points, labels[rows], -1j),
            np.where(nodes[other_rows] == other_points, labels[other_rows], 1j),
            [0j],
        )


def _label_roundabouts(roads: RoadMap) -> tuple[Points, Integers]:
    """Return the sorted shape points of all roundabouts, and the index of the roundabout of each."""
    streets = get_streets(roads)
    runs = np.flatnonzero(streets.get_roundabout_mask()[streets.run_streets])
    indices, _ = expand_ranges(*streets.get_run_bounds(runs, len(roads.points)))
    next_starts = roads.point_starts[roads.point_starts.searchsorted(indices.astype(np.int32), "right")]
    indices = indices[indices + 1 < next_starts]  # those at which an edge starts
    nodes, ends = np.unique(
        project_points(roads, roads.points[np.r_[indices, indices + 1]]), return_inverse=True
    )
    edges = coo_array((np.ones(len(indices)), tuple(ends.reshape(2, -1))), shape=(len(nodes),) * 2)
    return nodes, connected_components(edges, directed=False)[1]


def _join_keys(
    keys: Points, streets: Integers, other_keys: Points, other_streets: Integers, offsets: list[complex]
) -> Iterator[tuple[int, int]]:
    """Yield the pairs of rows of different streets whose keys differ by one of `offsets`."""
    rows, other_rows = _find_distinct_rows(keys, streets), _find_distinct_rows(other_keys, other_streets)
    sorted_keys = other_keys[other_rows]
    for offset in offsets:
        shifted = keys[rows] + offset
        right, left = expand_ranges(
            sorted_keys.searchsorted(shifted), sorted_keys.searchsorted(shifted, "right")
        )
        pairs = np.column_stack((rows[left], other_rows[right]))
        pairs = pairs[streets[pairs[:, 0]] != other_streets[pairs[:, 1]]]
        yield from pairs[pairs.sum(axis=1).argsort()[: MAX_JOINED_PAIRS // len(offsets)]].tolist()


def _find_distinct_rows(keys: Points, streets: Integers) -> Integers:
    """Return one row for each distinct pair of key and street, in the order of the keys."""
    order = np.lexsort((streets, keys.imag, keys.real))
    is_distinct = (np.diff(keys[order], prepend=np.inf) != 0) | (np.diff(streets[order], prepend=-1) != 0)
    rows: Integers = order[is_distinct]
    return rows


def _find_cells(points: Points, cell_m: float) -> Points:
    cells: Points = np.floor(points.real / cell_m) + 1j * np.floor(points.imag / cell_m)
    return cells


def _iter_clusters(points: Points, cell_m: float) -> Iterator[NDArray[np.intp]]:
    """Yield the indices of `points` in each connected component of occupied grid cells."""
    members: dict[complex, list[int]] = {}
    for index, cell in enumerate(_find_cells(points, cell_m).tolist()):
        members.setdefault(cell, []).append(index)
    while members:
        cell, indices = members.popitem()
        frontier = [cell]
        while frontier:
            cell = frontier.pop()
            for offset in _NEIGHBOUR_OFFSETS:
                if neighbours := members.pop(cell + offset, None):
                    indices += neighbours
                    frontier.append(cell + offset)
        yield np.array(indices)
