"""Loads a scenario's measured travel times, and checks that they cover its days."""

from functools import lru_cache
from pathlib import Path

from roadword.harness.days import list_start_times
from roadword.harness.measured.travel_times import MeasuredTimes, format_time
from roadword.harness.scenario import Measured
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import RoadMap


def list_measured_files(settings: Measured) -> list[Path]:
    """Return `settings.file`, or the files in it if it is a site directory."""
    path = Path(settings.file)
    return sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]


def load_measured_times(settings: Measured, roads: RoadMap) -> MeasuredTimes:
    """Return the travel times in `settings.file`. They are read again only if the file has changed."""
    if not Path(settings.file).exists():
        raise RoadwordError(f"measured.file: {settings.file}: no such file or site directory")
    statuses = map(Path.stat, list_measured_files(settings))
    return _read_cached(settings.file, roads, tuple((s.st_mtime_ns, s.st_size) for s in statuses))


def check_days_covered(settings: Measured, minutes: float, times: MeasuredTimes) -> None:
    """Raise RoadwordError unless `times` covers the first `minutes` of every day of `settings`."""
    first_s, end_s = times.row_times_ms.item(0) / 1000, times.end_ms / 1000
    for number, start in enumerate(list_start_times(settings), 1):
        if not first_s <= start.timestamp() <= end_s - 60 * minutes:
            raise RoadwordError(
                f"measured.{'start' if number == 1 else 'days'}: day {number}, {minutes:g} minutes from "
                f"{format_time(start.timestamp())}, is outside {settings.file}, which covers "
                f"{format_time(first_s)} to {format_time(end_s)}"
            )


def check_history(settings: Measured, times: MeasuredTimes) -> None:
    """Raise RoadwordError unless every day of `settings` has a history day of its kind in `times`."""
    for start in list_start_times(settings):
        if not times.list_history_offsets_ms(start, settings.aware_start):
            raise RoadwordError(
                f"the policy historical needs an earlier day of the same kind (weekday or weekend) as "
                f"{start:%A %Y-%m-%d}, and {settings.file} has none before measured.start"
            )


@lru_cache(maxsize=1)
def _read_cached(file: str, roads: RoadMap, versions: tuple[tuple[int, int], ...]) -> MeasuredTimes:
    from roadword.harness.measured.reader import read_measured_times  # slow to import

    return read_measured_times(Path(file), roads)
