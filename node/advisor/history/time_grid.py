"""The time grid: uniform steps in UTC, displayed in the site's time zone."""

import re
import time
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError

type Ints = NDArray[np.int64]
HOUR_S, DAY_S = 3600, 86400
UNITS_S = {"d": DAY_S, "h": HOUR_S, "m": 60, "s": 1}


class TimeGrid(msgspec.Struct, frozen=True):
    """Step i is at start_s + i * step_s, and contains the readings after step i - 1, up to that time."""

    start_s: int
    step_s: int
    steps: int
    timezone: str = "UTC"

    @property
    def end_s(self) -> int:
        """The time of the last step."""
        return self.get_time_s(self.steps - 1)

    def get_time_s(self, step: int) -> int:
        """Return the Unix time of `step`."""
        return self.start_s + int(step) * self.step_s

    def step_at(self, time_s: float) -> int:
        """Return the last step that is complete at `time_s`. It may be outside the history."""
        return int((time_s - self.start_s) // self.step_s)

    def ceil_to_steps(self, times_s: Ints) -> Ints:
        """Return the first step at or after each of `times_s`, which is where a reading is stored."""
        return -((self.start_s - times_s) // self.step_s)

    def times_s(self, ahead: int = 0) -> Ints:
        """Return the Unix time of each step, and of `ahead` steps after the last."""
        return self.start_s + np.arange(self.steps + ahead, dtype=np.int64) * self.step_s

    def get_local_times_s(self, ahead: int = 0) -> Ints:
        """Return the local time of each step and of `ahead` more, in seconds since 1970."""
        times_s = self.times_s(ahead)
        return times_s + get_utc_offsets_s(times_s, self.timezone)

    def time_of_day_s(self, ahead: int = 0) -> Ints:
        """Return the seconds since local midnight of each step and of `ahead` more."""
        return self.get_local_times_s(ahead) % DAY_S

    def weekday(self, ahead: int = 0) -> Ints:
        """Return the local day of the week of each step and of `ahead` more. Monday is 0."""
        return (self.get_local_times_s(ahead) // DAY_S + 3) % 7

    def format(self, time_s: float) -> str:
        """Format `time_s` as ISO 8601 in the site's zone, with the offset unless that zone is UTC."""
        local_time = datetime.fromtimestamp(time_s, load_zone(self.timezone))
        text = local_time.isoformat("T", "seconds")
        return text.removesuffix("+00:00") if self.timezone == "UTC" else text

    def parse(self, text: str, fold: int = 0) -> int:
        """Convert the ISO 8601 `text`, which is in the site's zone unless it has an offset, to Unix seconds.

        `fold=1` selects the second occurrence of an ambiguous local time (PEP 495).
        """
        try:
            local_time = datetime.fromisoformat(text.strip())
        except ValueError:
            raise RoadwordError(f"{text!r} is not a time; expected a format like 2024-03-31T08:15") from None
        zone = local_time.tzinfo or load_zone(self.timezone)
        return int(local_time.replace(tzinfo=zone, fold=fold).timestamp())

    def parse_query_time_s(self, text: str) -> int:
        """Convert the query time `text`, which is ISO 8601 or `now`, to Unix seconds."""
        time_s = int(time.time()) if text.strip().lower() == "now" else self.parse(text)
        if not 0 <= time_s < 1 << 33:
            raise RoadwordError(f"{text!r} is outside the supported range, 1970 to 2242")
        return time_s


def load_zone(name: str) -> tzinfo:
    """Return the time zone for `name`: an IANA key, or a fixed offset such as +01:00."""
    if match := re.fullmatch(r"([+-])([01]\d):([0-5]\d)", name):
        return timezone(int(match[1] + "1") * timedelta(hours=int(match[2]), minutes=int(match[3])))
    return ZoneInfo(name)


def validate_zone(name: str) -> str:
    """Return the time zone `name` as the IANA database spells it, or raise RoadwordError."""
    try:
        load_zone(name)
    except KeyError, ValueError, OSError:
        for candidate in available_timezones():
            if candidate.casefold() == name.casefold():
                return candidate
        raise RoadwordError(f"unknown time zone {name!r}; expected a name like Europe/Copenhagen") from None
    return name


def get_utc_offsets_s(times_s: Ints, zone: str) -> Ints:
    """Return the UTC offset of `zone` at each of `times_s`, with one lookup per day except at transitions."""
    zone_info = load_zone(zone)

    def look_up_offsets_s(instants_s: Ints) -> Ints:
        offsets = (datetime.fromtimestamp(time_s, zone_info).utcoffset() for time_s in instants_s.tolist())
        return np.array([(offset or timedelta()).total_seconds() for offset in offsets], np.int64)

    days, day_indices = np.unique(times_s // DAY_S, return_inverse=True)
    day_offsets_s = look_up_offsets_s(days * DAY_S)
    in_transition = (day_offsets_s != look_up_offsets_s((days + 1) * DAY_S))[day_indices]
    result = day_offsets_s[day_indices]
    result[in_transition] = look_up_offsets_s(times_s[in_transition])
    return result


def parse_duration_s(text: str) -> int:
    """Convert `text` such as 30s, 15m, 15min, 2h or 1d to seconds."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(s|sec|m|min|h|d)", text.strip().lower())
    seconds = round(float(match[1]) * UNITS_S[match[2][0]]) if match else 0
    if seconds < 1:
        raise RoadwordError(f"{text!r} is not a duration; expected a format like 30s, 15m or 1h")
    return seconds


def format_duration(seconds: int) -> str:
    """Format `seconds` in the largest unit that divides it."""
    return next(f"{seconds // size}{suffix}" for suffix, size in UNITS_S.items() if seconds % size == 0)
