"""Selects the recorded drives of a run, and converts their times to simulated time."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from roadword.harness.demand.drives import MAX_ELAPSED_MS, UNDATED_ORIGIN_MS, Drive, RecordedFleet
from roadword.harness.scenario import Traces
from roadword.node.gps_protocols.nmea import DAY_MS


class ScheduledDrive(NamedTuple):
    drive: Drive
    offset_ms: int  # the drive's own time at simulated time 0
    start_ms: int  # simulated, and within the run
    end_ms: int


def resolve_start(settings: Traces, fleet: RecordedFleet) -> datetime:
    """Return `settings.start` as a time with an offset. The default is the second of the first fix."""
    if isinstance(start := settings.start, datetime):
        return start if start.tzinfo else start.replace(tzinfo=UTC)
    first_ms = fleet.vehicles[0][0].times_ms.item(0)
    if start is None:
        return datetime.fromtimestamp(first_ms // 1000, UTC)
    is_unix_time = start >= MAX_ELAPSED_MS / 1000
    return datetime.fromtimestamp(start if is_unix_time else UNDATED_ORIGIN_MS / 1000 + start, UTC)


def build_timetable(settings: Traces, fleet: RecordedFleet, minutes: float) -> list[list[ScheduledDrive]]:
    """Return the drives of each vehicle that is on the road in the `minutes` from `settings.start`.

    With `settings.overlay_days`, a drive moves to the first day, and each day's vehicles are distinct.
    """
    origin_ms, duration_ms = round(resolve_start(settings, fleet).timestamp() * 1000), round(minutes * 60_000)
    vehicles: defaultdict[tuple[int, int], list[ScheduledDrive]] = defaultdict(list)
    for index, drives in enumerate(fleet.vehicles):
        for drive in drives:
            first_ms, last_ms = drive.times_ms.item(0) - origin_ms, drive.times_ms.item(-1) - origin_ms
            days = range(max(first_ms // DAY_MS, 0), last_ms // DAY_MS + 1) if settings.overlay_days else [0]
            limit_ms = min(duration_ms, DAY_MS) if settings.overlay_days else duration_ms
            for day in days:
                start_ms, end_ms = max(first_ms - day * DAY_MS, 0), min(last_ms - day * DAY_MS, limit_ms)
                if start_ms < end_ms:
                    scheduled = ScheduledDrive(drive, origin_ms + day * DAY_MS, start_ms, end_ms)
                    vehicles[index, day].append(scheduled)
    return list(vehicles.values())
