"""Street names. A name can change within a segment, so it belongs to a run of shape points."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.map_cache import cache_per_map
from roadword.node.roads.network import Indices, RoadMap
from roadword.node.roads.sections import check_indices, create_corruption_error, decode_section

SECTION_NAME = "streets"
_SEPARATOR = "\t"


class Street(NamedTuple):
    """What a driver sees of a road. Each text is on one line, and empty if it is unknown."""

    name: str = ""
    ref: str = ""  # the road number, such as "A 4"
    signpost: str = ""  # where a one-way road, such as a ramp, is signposted to
    is_roundabout: bool = False

    def encode(self) -> bytes:
        """Return the form in which `Streets.text` stores this street."""
        return _SEPARATOR.join((*self[:3], "1" * self.is_roundabout)).encode()


@dataclass(frozen=True, eq=False)
class Streets:
    """The distinct streets of a map, and where they are. Street 0 is `Street()`."""

    text: bytes
    text_starts: Indices  # street i is text[text_starts[i]:text_starts[i + 1]]
    run_starts: Indices  # ascending indices into `RoadMap.points`; a run may span several segments
    run_streets: Indices  # the street of the edges that start at each run's points

    def __post_init__(self) -> None:
        check_indices("text_starts", self.text_starts, len(memoryview(self.text)) + 1)
        check_indices("run_streets", self.run_streets, len(self))
        is_sorted = self.run_starts[0] == 0 and (np.diff(self.run_starts) > 0).all()
        if not is_sorted or len(self.run_starts) != len(self.run_streets):
            raise ValueError("run_starts is out of order")

    def __len__(self) -> int:
        return len(self.text_starts) - 1

    def get_street(self, index: int) -> Street:
        """Return the street with `index`."""
        text = self.text[self.text_starts.item(index) : self.text_starts.item(index + 1)]
        if len(values := text.decode(errors="replace").split(_SEPARATOR)) != len(Street._fields):
            raise create_corruption_error(f"street {index} has {len(values)} fields")
        name, ref, signpost, roundabout = values
        return Street(name, ref, signpost, bool(roundabout))

    def get_roundabout_mask(self) -> NDArray[np.bool_]:
        """Return `is_roundabout` of every street, which is its last field."""
        mask: NDArray[np.bool_] = np.frombuffer(self.text, np.uint8)[self.text_starts[1:] - 1] != ord(
            _SEPARATOR
        )
        return mask

    def get_run_bounds(
        self, runs: NDArray[np.integer[Any]], point_count: int
    ) -> tuple[NDArray[np.integer[Any]], NDArray[np.integer[Any]]]:
        """Return the first and the end index of each of `runs`, on a map with `point_count` points."""
        is_last = runs == len(self.run_starts) - 1
        return self.run_starts[runs], np.where(is_last, point_count, self.run_starts[runs + ~is_last])

    def find_indices(self, points: NDArray[np.integer[Any]]) -> Indices:
        """Return the index of the street of each edge that starts at the indices `points`."""
        return self.run_streets[self.run_starts.searchsorted(points.astype(np.int32), "right") - 1]

    def find_street(self, point: int) -> Street:
        """Return the street of the edge that starts at the index `point` of `RoadMap.points`."""
        run = int(self.run_starts.searchsorted(np.int32(point), "right")) - 1
        return self.get_street(self.run_streets.item(run))


def pack_streets(streets: list[Street], point_streets: Indices) -> Streets:
    """Return the table for `point_streets`, which has an index into `streets` for each shape point."""
    texts = [street.encode() for street in streets]
    run_starts = np.flatnonzero(np.diff(point_streets, prepend=-1)).astype(np.int32)
    text_starts = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return Streets(b"".join(texts), text_starts, run_starts, point_streets[run_starts])


@cache_per_map
def get_streets(roads: RoadMap) -> Streets:
    """Return the streets of `roads`. A map without names has only street 0."""
    if data := roads.sections.get(SECTION_NAME):
        return decode_section(data, Streets)
    return pack_streets([Street()], np.zeros(1, np.int32))
