"""A report: a 24-byte observation of one subject at one time. It identifies no vehicle."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from itertools import starmap
from typing import NamedTuple

REPORT_STRUCT = struct.Struct("<QQIHBB")
MAX_TRAVEL_DS, MAX_HORIZON_MIN = 0xFFFF, 0xFF


class Kind(IntEnum):
    """The kinds of travel-time report. The time of a STUCK report is a lower bound."""

    MEASURED = 0
    STUCK = 1
    FORECAST = 2


# Plain integers are several times faster to compare and to pack than enum members.
MEASURED, STUCK, FORECAST = Kind.MEASURED.value, Kind.STUCK.value, Kind.FORECAST.value
TYPICAL = 4  # a summary of typical travel times; its fields hold a block of cells


class Report(NamedTuple):
    """A random `id`, a subject (`segment_id`), a Unix time, a `kind` and two payload fields.

    The payload fields have their travel-time names: `travel_ds` (16 bits; tenths of a second) and
    `horizon_min` (8 bits; how far a forecast looks past `time_s`). The engine does not read them, so the
    application of another kind may store any values there.
    """

    id: int
    segment_id: int
    time_s: int
    travel_ds: int
    kind: int = Kind.MEASURED
    horizon_min: int = 0

    @property
    def travel_s(self) -> float:
        """The travel time in seconds."""
        return self.travel_ds / 10


def quantize_travel_time(travel_s: float) -> int:
    """Return `travel_s` in tenths of a second, clamped to the range of `Report.travel_ds`."""
    travel_ds = round(travel_s * 10)
    return 1 if travel_ds < 1 else travel_ds if travel_ds < MAX_TRAVEL_DS else MAX_TRAVEL_DS


def pack_reports(reports: Iterable[Report]) -> bytes:
    """Return `reports` in their wire format."""
    return b"".join(starmap(REPORT_STRUCT.pack, reports))


def unpack_reports(packed: bytes) -> list[Report]:
    """Return the reports in `packed`. Raises struct.error if its length is not a multiple of 24."""
    return list(map(Report._make, REPORT_STRUCT.iter_unpack(packed)))
