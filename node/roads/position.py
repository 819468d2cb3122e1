"""A vehicle's position, on the map or on the globe."""

from typing import NamedTuple

from msgspec import Struct


class RoadPosition(Struct, frozen=True, array_like=True, gc=False):
    """`offset_m` metres from the start of the segment with index `segment`."""

    segment: int
    offset_m: float
    speed_mps: float


class GpsFix(NamedTuple):
    """A position from a satellite receiver. `course_deg` is clockwise from north."""

    lat: float
    lon: float
    speed_mps: float | None = None
    course_deg: float | None = None
