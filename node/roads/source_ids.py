"""The OpenStreetMap ids behind a map's shape points, by which other routers identify roads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.network import RoadMap
from roadword.node.roads.sections import create_corruption_error, decode_section

SECTION_NAME = "source_ids"


@dataclass(frozen=True, eq=False)
class SourceIds:
    """Both arrays are parallel to `RoadMap.points`, and have 0 where the source has no id."""

    node_ids: NDArray[np.int64]
    way_ids: NDArray[np.int64]  # of the edge that starts at the point; a segment's last point repeats it


def decode_source_ids(roads: RoadMap) -> SourceIds | None:
    """Return the ids of `roads`, or None if it has none. The result is large, and is not cached."""
    if not (data := roads.sections.get(SECTION_NAME)):
        return None
    ids = decode_section(data, SourceIds)
    if not np.shape(ids.node_ids) == np.shape(ids.way_ids) == (len(roads.points),):
        raise create_corruption_error(f"{SECTION_NAME} does not have one id for each point")
    return ids
