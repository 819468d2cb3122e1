"""A source's typical travel times over a whole week, in the map's local time."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from roadword.node.exports.segment_times import SegmentTimes
from roadword.node.exports.times_source import is_node_source, read_times, restore_node
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.schedules import find_locale
from roadword.node.traffic.typical.table import DAY_S, SLOT_S

WEEK_S = 7 * DAY_S
FIRST_SUNDAY_S = 3 * DAY_S  # Unix time starts on a Thursday


class WeeklyTimes(NamedTuple):
    times_s: Floats  # a row for each segment
    columns: list[int]  # of `times_s`, for the middles of equal intervals from Sunday 00:00


def find_timezone(roads: RoadMap) -> ZoneInfo:
    """Return the time zone at the centre of `roads`."""
    lon, lat = roads.origin.tolist()
    return ZoneInfo(find_locale(lat, lon).timezone)


def read_weekly_times(source: Path, roads: RoadMap, utc_s: int) -> tuple[SegmentTimes, WeeklyTimes]:
    """Return the typical times of `source` at `utc_s`, and over a week with the UTC offset of that time.

    A table's times hold for the whole week.
    """
    if not is_node_source(source):
        times = read_times(source, roads)
        return times, WeeklyTimes(times.times_s[:, None], [0])
    node, unknown_count = restore_node(source, roads, utc_s)
    times, typical = node.get_typical_times(), node.estimator.typical
    utc_offset = datetime.fromtimestamp(utc_s, find_timezone(roads)).utcoffset()
    start_s = FIRST_SUNDAY_S - (int(utc_offset.total_seconds()) if utc_offset else 0)
    column_indexes: dict[tuple[int, ...], int] = {}  # by live slots, which determine the times
    columns, times_s = list[int](), list[Floats]()
    for sample_s in typical.table.iter_periods(range(start_s + SLOT_S // 2, start_s + WEEK_S, SLOT_S)):
        if (slots := tuple(typical.table.live)) not in column_indexes:
            column_indexes[slots] = len(times_s)
            typical.advance_clock(sample_s)
            typical.update_times()
            times_s.append(typical.times_s)
        columns.append(column_indexes[slots])
    return replace(times, unknown_count=unknown_count), WeeklyTimes(np.column_stack(times_s), columns)
