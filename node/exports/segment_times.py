"""The travel times that a source gives for the segments of one map, and the counts of an export."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.network import Floats

KMH_PER_MPS = 3.6

type Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class SegmentTimes:
    """Both arrays have one element for each segment of the map.

    Where `is_measured` is false, `times_s` is a node's prior, or free flow for a file.
    """

    times_s: Floats
    is_measured: Mask
    unknown_count: int = 0  # of the source's segments that are not on the map


class ExportCounts(NamedTuple):
    segment_count: int  # of the selected segments that were written
    unmatched_count: int  # of those that the router lacks, or cannot identify
    record_count: int  # of rows, features or edges


def count_segments(is_selected: Mask, is_matched: Mask, record_count: int) -> ExportCounts:
    """Return the counts of an export of the selected segments, which wrote `record_count` records."""
    return ExportCounts(
        int(np.sum(is_selected & is_matched)), int(np.sum(is_selected & ~is_matched)), record_count
    )
