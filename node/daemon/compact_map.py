"""A road map in two thirds of the memory, for a device that runs one node."""

import zlib
from bisect import bisect_left
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads import source_ids
from roadword.node.roads.build.links import STEPS_PER_DEGREE
from roadword.node.roads.network import Floats, RoadMap

MAX_CACHED_IDS = 4096
CHUNK_POINTS = 50_000  # bounds the temporary arrays


class _BinarySearchIndex(dict[int, int]):
    """Maps a segment id to its index by binary search, with a bounded cache."""

    def __init__(self, ids: NDArray[np.uint64]) -> None:
        self._get_id = ids.data.__getitem__
        self._order = ids.argsort().astype(np.int32).data

    def __missing__(self, segment_id: int) -> int:
        if isinstance(segment_id, int):
            rank = bisect_left(self._order, segment_id, key=self._get_id)
            if rank < len(self._order) and self._get_id(segment := self._order[rank]) == segment_id:
                if len(self) >= MAX_CACHED_IDS:
                    self.clear()
                self[segment_id] = segment
                return segment
        raise KeyError(segment_id)

    def get(self, segment_id: Any, default: Any = None) -> Any:
        try:
            return self[segment_id]
        except KeyError:
            return default

    def __contains__(self, segment_id: object) -> bool:
        return self.get(segment_id) is not None


class _FixedPointCoordinates:
    """Stores `points` as int32, as the map file does, and returns the same degrees."""

    def __init__(self, points: Floats) -> None:
        self._grid = np.empty(points.shape, np.int32)
        for start in range(0, len(points), CHUNK_POINTS):
            chunk = slice(start, start + CHUNK_POINTS)
            self._grid[chunk] = np.rint(points[chunk] * STEPS_PER_DEGREE)

    def __len__(self) -> int:
        return len(self._grid)

    def __getitem__(self, index: Any) -> Floats:
        degrees: Floats = self._grid[index] / STEPS_PER_DEGREE
        return degrees

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        return self[:]


class _CompressedArray:
    """A descriptor that decompresses its array at each access. Only node creation reads these."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, roads: RoadMap, array: NDArray[Any]) -> None:
        vars(roads)[self._name] = zlib.compress(array.data, 1), array.dtype

    def __get__(self, roads: RoadMap, owner: type) -> NDArray[Any]:
        compressed, dtype = vars(roads)[self._name]
        return np.frombuffer(zlib.decompress(compressed), dtype)


class _CompactMap(RoadMap):
    start_junction: Any = _CompressedArray()
    end_junction: Any = _CompressedArray()
    max_height_m: Any = _CompressedArray()
    max_weight_t: Any = _CompressedArray()

    @cached_property
    def index_of(self) -> dict[int, int]:
        """A dict of all ids would double the map's memory, and one node looks up few of them."""
        return _BinarySearchIndex(self.ids)


def create_compact_map(roads: RoadMap) -> RoadMap:
    """Return a map that is equivalent to `roads` and uses less memory."""
    arrays = {field.name: getattr(roads, field.name) for field in fields(roads)}
    arrays["points"] = _FixedPointCoordinates(roads.points)
    # Only exports read the source ids.
    arrays["sections"] = {
        name: data for name, data in roads.sections.items() if name != source_ids.SECTION_NAME
    }
    compact = _CompactMap(**arrays)
    vars(compact).update(
        digest=roads.digest, bounds=roads.bounds
    )  # computing them would decompress the arrays
    return compact
