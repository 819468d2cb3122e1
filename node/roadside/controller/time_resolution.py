"""Resolves time arguments against the grids of several sites."""

from collections.abc import Sequence

from roadword.node.advisor.history import TimeGrid
from roadword.node.advisor.history.events import LAST_TIME_S
from roadword.node.common.errors import RoadwordError

TimeArgument = float | str

MAX_LAG_STEPS = 3  # a site that lags the newest by at most this many steps is live


def resolve_time_s(time: TimeArgument, grids: Sequence[TimeGrid]) -> int:
    """Return `time` in Unix seconds. Text must denote the same instant on all `grids`."""
    times_s = {grid.parse(time) for grid in grids} if isinstance(time, str) else {time}
    if len(times_s) > 1:
        raise RoadwordError(f"the sites' time zones differ; give {time!r} an offset, such as +01:00")
    if not 0 <= (time_s := times_s.pop()) < LAST_TIME_S:
        raise RoadwordError(f"{time!r} is not a time between 1970 and 2200")
    return int(time_s)


def get_latest_common_time_s(grids: Sequence[TimeGrid]) -> int:
    """Return the Unix time of the latest step that every live site in `grids` has reached."""
    newest_s = max(grid.end_s for grid in grids)
    return min(grid.end_s for grid in grids if grid.end_s >= newest_s - MAX_LAG_STEPS * grid.step_s)
