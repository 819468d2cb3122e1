"""Evaluation of the hours in conditional rules, in the map's local time.

The parser takes several megabytes, so it is imported only for a map that has such rules.
"""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from roadword.node.roads.sections import create_corruption_error


class Locale(NamedTuple):
    timezone: str  # an IANA name
    country: str | None  # the ISO 3166 code that selects public holidays
    lat: float  # for sunrise and sunset
    lon: float


def find_locale(lat: float, lon: float) -> Locale:
    """Return the locale at `lat`, `lon`. The lookup takes 110 MB, so a map stores its result."""
    from importlib.resources import files

    from opening_hours import OpeningHours, UnknownCountryError  # type: ignore[attr-defined]

    change = OpeningHours("00:00-12:00", coords=(lat, lon)).next_change(datetime(2020, 1, 1))
    timezone = str(change and change.tzinfo)
    for line in files("tzdata").joinpath("zoneinfo/zone.tab").read_text("utf-8").splitlines():
        if (columns := line.split("\t"))[2:3] == [timezone]:
            with suppress(UnknownCountryError):
                OpeningHours("PH", country=columns[0])
                return Locale(timezone, columns[0], lat, lon)
    return Locale(timezone, None, lat, lon)


def is_valid_schedule(hours: str) -> bool:
    """Return whether `hours` is a valid opening_hours expression."""
    from opening_hours import validate

    return validate(hours)


class Schedules:
    """The parsed `hours` expressions of one map."""

    def __init__(self, expressions: set[str], locale: Locale) -> None:
        from opening_hours import OpeningHours

        timezone, country, lat, lon = locale
        try:
            self._timezone = ZoneInfo(timezone)
            self._parsed: dict[str, OpeningHours] = {
                hours: OpeningHours(hours, self._timezone, country, (lat, lon), False, False)
                for hours in expressions
            }
        except Exception as error:  # the library's errors have no common base class
            raise create_corruption_error(f"invalid hours or locale {locale}") from error

    def is_in_effect(self, hours: str, utc_s: float) -> bool | None:
        """Return whether `hours` includes the Unix time `utc_s`, or None if the expression leaves it open."""
        schedule, time = self._parsed[hours], datetime.fromtimestamp(utc_s, self._timezone)
        return None if schedule.is_unknown(time) else schedule.is_open(time)
