"""The days of a run. A scenario without [measured] has one."""

from datetime import UTC, datetime, timedelta
from itertools import count, islice
from typing import NamedTuple

from roadword.harness.scenario import Measured, Scenario
from roadword.harness.seeding import create_generator

EPOCH_MS = 1_704_096_000_000  # a run without [measured] starts at 08:00 UTC on 1 January 2024


class Day(NamedTuple):
    seed: int  # of the day's trips, noise, incidents and faults
    start: datetime
    is_warmup: bool = False

    @property
    def start_ms(self) -> int:
        """The Unix time of the first step."""
        return round(self.start.timestamp() * 1000)


def is_weekend(time: datetime) -> bool:
    """Return whether `time` is on a Saturday or a Sunday, at its own UTC offset."""
    return time.weekday() >= 5


def list_start_times(settings: Measured) -> list[datetime]:
    """Return the time at which each day starts."""
    times = (settings.aware_start + timedelta(days=offset) for offset in count())
    return list(islice((t for t in times if not (settings.weekdays_only and is_weekend(t))), settings.days))


def list_days(scenario: Scenario, seed: int) -> list[Day]:
    """Return the days of the run of `scenario` with `seed`."""
    if scenario.traces and isinstance(scenario.traces.start, datetime):
        return [Day(seed, scenario.traces.start)]
    if not (settings := scenario.measured):
        return [Day(seed, datetime.fromtimestamp(EPOCH_MS / 1000, UTC))]
    return [
        Day(int(create_generator(seed, "day", index).integers(2**62)), start, index < settings.warmup_days)
        for index, start in enumerate(list_start_times(settings))
    ]
