"""Chooses where to label the streets in a view of the map."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roadword.node.roads.network import RoadMap
from roadword.node.roads.streets import get_streets
from roadword.node.traffic.guidance.instructions import format_street
from roadword.node.traffic.guidance.shapes import (
    Integers,
    Shapes,
    compute_bearing_deg,
    expand_ranges,
    unproject_points,
)

MAX_SEGMENT_COUNT = 1500  # the major roads are considered first
GRID_SIZE = 6  # a street is labelled at most once in each cell of a grid with this many on the longer side
MIN_CELL_M = 50.0
MAX_SAMPLE_COUNT = 20  # on one segment


class Label(NamedTuple):
    name: str
    location: list[float]  # lon, lat
    bearing_deg: float


def iter_labels(
    roads: RoadMap, segments: Integers, south_west: complex, north_east: complex
) -> Iterator[Label]:
    """Yield labels for `segments` within a box, in order of priority: major roads, then long segments."""
    road_types = roads.road_type[segments]
    segments = segments[road_types <= np.bincount(road_types).cumsum().searchsorted(MAX_SEGMENT_COUNT)]
    order = np.lexsort((-roads.length_m[segments], roads.road_type[segments]))
    segments = segments[order[:MAX_SEGMENT_COUNT]]
    if not len(segments):
        return
    shapes, streets, size = Shapes(roads, segments), get_streets(roads), north_east - south_west
    cell_m = max(size.real / GRID_SIZE, size.imag / GRID_SIZE, MIN_CELL_M)
    counts = np.minimum(shapes.lengths_m // cell_m + 1, MAX_SAMPLE_COUNT).astype(np.intp)
    samples, rows = expand_ranges(np.zeros_like(counts), counts)
    offsets_m = (samples + 0.5) * (shapes.lengths_m / counts)[rows]
    points = shapes.interpolate_points(rows, offsets_m)
    ahead, behind = (shapes.interpolate_points(rows, offsets_m + shift * cell_m / 10) for shift in (1, -1))
    indices = streets.find_indices(shapes.point_indices[shapes.find_edges(rows, offsets_m)]).tolist()
    names = {index: format_street(streets.get_street(index)) for index in set(indices)}
    labelled = set()
    for row, (index, point) in enumerate(zip(indices, (points - south_west).tolist(), strict=True)):
        key = names[index], point.real // cell_m, point.imag // cell_m
        if (
            names[index]
            and key not in labelled
            and 0 <= point.real <= size.real
            and 0 <= point.imag <= size.imag
        ):
            labelled.add(key)
            location = unproject_points(roads, points[row : row + 1])[0].tolist()
            yield Label(
                names[index], location, round(compute_bearing_deg(ahead.item(row) - behind.item(row)), 1)
            )
