"""The sample type and the validation common to all sources of GPS fixes."""

from typing import NamedTuple

from roadword.node.roads.position import GpsFix

ROLLOVER_MS = 1024 * 7 * 86_400_000  # the GPS week number has ten bits
EARLIEST_LIVE_MS = 1_735_689_600_000  # 2025-01-01, which predates this software
MAX_SPEED_MPS = 150.0


class GpsSample(NamedTuple):
    """A receiver's output for one epoch."""

    utc_ms: int | None  # None without a date, or without a fix (the time is then unreliable)
    fix: GpsFix | None


def create_valid_fix(
    lat: float, lon: float, speed_mps: float | None = None, course_deg: float | None = None
) -> GpsFix | None:
    """Return a fix, or None if `lat` and `lon` are out of range or the placeholder (0, 0).

    An out-of-range `speed_mps` or `course_deg` is replaced with None.
    """
    if not (abs(lat) < 90 and abs(lon) <= 180) or (abs(lat) < 1e-4 and abs(lon) < 1e-4):
        return None
    return GpsFix(
        lat,
        lon,
        speed_mps if speed_mps is not None and 0 <= speed_mps <= MAX_SPEED_MPS else None,
        course_deg if course_deg is not None and 0 <= course_deg <= 360 else None,
    )


def correct_week_rollover(utc_ms: int) -> int:
    """Advance `utc_ms` by multiples of 1024 weeks until it is at least `EARLIEST_LIVE_MS`."""
    if utc_ms >= EARLIEST_LIVE_MS:
        return utc_ms
    return EARLIEST_LIVE_MS + (utc_ms - EARLIEST_LIVE_MS) % ROLLOVER_MS
