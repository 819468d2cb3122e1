"""Building outlines from an OSM file, and the walls and indoor distance along a line of sight."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import osmium
from osmium.filter import EntityFilter, KeyFilter

from roadword.harness.network.links import IndexArray, compute_distances_m, expand_ranges
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import MAP_SIZE
from roadword.node.roads.build.importers import pbf
from roadword.node.roads.network import Floats

OPEN_STRUCTURES = ("no", "roof", "carport")  # values of `building` that have no walls
MIN_CELL_M = 1.0
MAX_CELLS = 1 << 28  # one byte each; a larger area gets larger cells
SAMPLE_SPACING_CELLS = 2
MAX_BATCH_SAMPLES = 1 << 18

type Outline = list[Floats]  # a building's closed rings, outer and inner


def read_outlines(path: Path) -> list[Outline]:
    """Return the (lon, lat) outlines of the buildings above ground in `path`; none unless it is OSM data."""
    with open_input_file(path, MAP_SIZE) as content:
        if is_pbf := pbf.is_pbf(content):
            MAP_SIZE.check_size(pbf.compute_uncompressed_size(content))
        elif b"<osm" not in content[:4096]:
            return []
        with NamedTemporaryFile(suffix=".pbf" if is_pbf else ".osm") as file:
            file.write(content)
            file.flush()
            try:
                return list(_iter_outlines(file.name))
            except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
                raise RoadwordError(f"cannot read the buildings: {error}") from error


def _iter_outlines(filename: str) -> Iterator[Outline]:
    areas: Any = osmium.FileProcessor(filename).with_areas(KeyFilter("building"))
    for area in areas.with_filter(EntityFilter(osmium.osm.AREA)).with_filter(KeyFilter("building")):
        if area.tags["building"] not in OPEN_STRUCTURES and area.tags.get("location") != "underground":
            rings = [ring for outer in area.outer_rings() for ring in (outer, *area.inner_rings(outer))]
            if rings:
                yield [np.array([(node.lon, node.lat) for node in ring]) for ring in rings]


class BuildingRaster:
    """A grid whose cells hold 0 outdoors, and otherwise a label that distinguishes adjacent buildings."""

    def __init__(self, outlines_m: list[Outline]) -> None:
        rings_m = [ring for outline in outlines_m for ring in outline]
        points_m = np.concatenate(rings_m)
        extent_m = np.ptp(points_m, axis=0)
        self._cell_m = max(MIN_CELL_M, math.sqrt(extent_m.prod() / MAX_CELLS))
        self._origin_m = points_m.min(axis=0) - 2 * self._cell_m  # the border cells are outdoors
        self._labels = np.zeros((extent_m[::-1] / self._cell_m).astype(int) + 5, np.uint8)
        owners = np.repeat(np.arange(len(outlines_m)), [sum(map(len, outline)) for outline in outlines_m])
        edges = np.delete(np.arange(len(points_m)), np.cumsum([len(ring) for ring in rings_m]) - 1)
        points = (points_m - self._origin_m) / self._cell_m - 0.5  # cell centres are at integers
        self._fill_polygons(points[edges], points[edges + 1], owners[edges])

    def count_walls(self, sources_m: Floats, targets_m: Floats, sample_count: int) -> Floats:
        """Return a lower bound on the walls that each line crosses, from `sample_count` points on it."""
        fractions = np.linspace(0, 1, sample_count, dtype=np.float32)[:, None]
        starts, spans = self._to_cells(sources_m, targets_m)
        labels = self._get_labels(starts[0] + fractions * spans[0], starts[1] + fractions * spans[1])
        wall_counts: Floats = _count_boundaries(labels).sum(axis=0, dtype=np.float64)
        return wall_counts

    def trace_lines(self, sources_m: Floats, targets_m: Floats) -> tuple[Floats, Floats]:
        """Return the walls that each line between corresponding rows crosses, and its metres indoors."""
        distances_m = compute_distances_m(sources_m, targets_m)
        step_counts = (distances_m / (SAMPLE_SPACING_CELLS * self._cell_m)).astype(np.intp) + 1
        if step_counts.sum() > MAX_BATCH_SAMPLES and len(distances_m) > 1:
            halves = map(
                self.trace_lines, np.array_split(sources_m, 2), np.array_split(targets_m, 2), strict=True
            )
            wall_counts, indoor_m = map(np.concatenate, zip(*halves, strict=True))
            return wall_counts, indoor_m
        starts, spans = self._to_cells(sources_m, targets_m)
        lengths = step_counts + 1
        firsts = np.cumsum(lengths) - lengths
        steps = (np.arange(lengths.sum()) - np.repeat(firsts, lengths)).astype(np.float32)
        increments = (spans / step_counts).astype(np.float32)
        labels = self._get_labels(*np.repeat(starts, lengths, 1) + steps * np.repeat(increments, lengths, 1))
        boundaries = _count_boundaries(labels)
        boundaries[firsts[1:] - 1] = 0  # between two lines
        indoor_fractions = np.add.reduceat(labels > 0, firsts, dtype=np.float64) / lengths
        return np.add.reduceat(boundaries, firsts, dtype=np.float64), indoor_fractions * distances_m

    def _to_cells(self, sources_m: Floats, targets_m: Floats) -> tuple[Any, Any]:
        """Return the lines' starts and spans in cells, each as a row of columns and a row of rows."""
        starts, spans = (sources_m - self._origin_m) / self._cell_m, (targets_m - sources_m) / self._cell_m
        return starts.T.astype(np.float32), spans.T.astype(np.float32)

    def _get_labels(self, columns: Any, rows: Any) -> Any:
        row_count, column_count = self._labels.shape
        cells = rows.clip(0, row_count - 1).astype(np.int32) * column_count
        return self._labels.take(cells + columns.clip(0, column_count - 1).astype(np.int32))

    def _fill_polygons(self, starts: Floats, ends: Floats, owners: IndexArray) -> None:
        """Fill by scanlines, under the even-odd rule. Edge i is from `starts[i]` to `ends[i]`."""
        edges, rows = expand_ranges(*np.sort(np.ceil([starts[:, 1], ends[:, 1]]).astype(np.intp), axis=0))
        spans = (ends - starts)[edges]
        columns = np.ceil(starts[edges, 0] + (rows - starts[edges, 1]) * spans[:, 0] / spans[:, 1])
        crossings = np.column_stack([columns.astype(np.intp), rows, owners[edges]])
        for left, row, owner, right, _, _ in crossings[np.lexsort(crossings.T)].reshape(-1, 6).tolist():
            self._labels[row, left:right] = owner % 255 + 1


def _count_boundaries(labels: Any) -> Any:
    """Return the walls between consecutive `labels`. Each of two adjacent buildings has its own wall."""
    is_indoors = (labels > 0).view(np.uint8)
    return (labels[1:] != labels[:-1]) * (is_indoors[1:] + is_indoors[:-1])
