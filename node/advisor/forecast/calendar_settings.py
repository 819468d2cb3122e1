"""Which holidays and scheduled events a site's forecasts use, stored as a document of the site."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files

import msgspec
import numpy as np

from roadword.node.advisor.forecast.calendar_effects import Calendar
from roadword.node.advisor.forecast.settings import read_document
from roadword.node.advisor.history import Event, Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.history.variables import casefold_name
from roadword.node.common.errors import RoadwordError, require_extra

DOCUMENT, VERSION = "calendar", 1
AUTOMATIC, DISABLED = "auto", "none"
ORDINARY_DAY_LABELS = frozenset({"", "-", "0", "false", "n", "no", "none"})
SCHEDULE_FIELDS = frozenset({"start_s", "end_s", "cause", "sensors", "place"})


class CalendarSettings(msgspec.Struct, frozen=True):
    holidays: str = AUTOMATIC  # or DISABLED, a variable's name, or an ISO 3166 code such as US or US-MN
    scheduled: tuple[str, ...] = ()  # the causes of the events that are known in advance
    version: int = VERSION


def load_calendar(site: Site) -> CalendarSettings:
    """Return the calendar settings of `site`, or the defaults."""
    return read_document(site, DOCUMENT, VERSION, CalendarSettings) or CalendarSettings()


def save_calendar(
    site: Site, holidays: str | None = None, scheduled: Sequence[str] | None = None
) -> CalendarSettings:
    """Validate and store `holidays` and `scheduled`. None keeps the stored value."""
    stored = load_calendar(site)
    causes = [scheduled] if isinstance(scheduled, str) else scheduled
    settings = CalendarSettings(
        stored.holidays if holidays is None else holidays,
        stored.scheduled if causes is None else tuple(dict.fromkeys(filter(None, map(str.strip, causes)))),
    )
    source = resolve_holiday_source(site, settings)
    if source and all(variable.name != source for variable in site.variables):
        _list_public_holidays(source, 2000, 2000)
    site.save_document(DOCUMENT, settings)
    return settings


def resolve_holiday_source(site: Site, settings: CalendarSettings) -> str:
    """Return the variable name or region code that supplies the holidays, or "" if there is none."""
    if settings.holidays.lower() == AUTOMATIC:
        return _find_country(site.grid.timezone)
    return "" if settings.holidays.lower() == DISABLED else settings.holidays


def read_calendar(site: Site, settings: CalendarSettings) -> Calendar:
    """Return the holidays and scheduled events of `site` under `settings`."""
    return Calendar(_find_holidays(site, settings), _find_scheduled_events(site, settings))


def _find_holidays(site: Site, settings: CalendarSettings) -> dict[int, str]:
    """Return holiday names by local day since 1970, from the start of `site` to a year after its end."""
    source = resolve_holiday_source(site, settings)
    if any(variable.name == source for variable in site.variables):
        return _read_holiday_column(site, site.column(source))
    times_s = np.array([site.grid.start_s - 2 * DAY_S, site.grid.end_s + 366 * DAY_S], "datetime64[s]")
    first_year, last_year = (times_s.astype("datetime64[Y]").astype(int) + 1970).tolist()
    return _list_public_holidays(source, first_year, last_year) if source else {}


def _find_scheduled_events(site: Site, settings: CalendarSettings) -> list[tuple[Event, int]]:
    """Return each scheduled event with the Unix time at which its schedule was written: 0 if imported."""
    causes, events = set(map(casefold_name, settings.scheduled)), []
    for event in site.manifest.events if causes else ():
        if casefold_name(event.cause) in causes:
            revisions = site.manifest.revisions.get(event.id, ())
            written_s = [r.time_s for r in revisions if r.is_creation or SCHEDULE_FIELDS & r.new.keys()]
            events.append((event, max(written_s, default=0)))
    return sorted(events, key=lambda item: item[0].start_s)


def _read_holiday_column(site: Site, column: int) -> dict[int, str]:
    """Return the days on which `column` has a non-zero number or a holiday's label in any step."""
    variable, values = site.variables[column], site.values()[:, column]
    names = [""] if variable.labels is None else list(variable.labels)
    if variable.labels is None:
        steps = np.flatnonzero(np.nan_to_num(values))
    else:
        codes = [code for code, name in enumerate(names) if casefold_name(name) not in ORDINARY_DAY_LABELS]
        steps = np.flatnonzero(np.isin(values, codes))
    days, indices = np.unique(site.grid.get_local_times_s()[steps] // DAY_S, return_index=True)
    return {
        day: names[int(value)] if variable.categorical else variable.name
        for day, value in zip(days.tolist(), values[steps[indices]].tolist(), strict=True)
    }


@cache
def _find_country(timezone: str) -> str:
    """Return the country of the IANA `timezone`, or "" if it has none or its holidays are unknown."""
    if "/" not in timezone:
        return ""
    with require_extra("roadside"):
        import holidays

        table = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8")
    rows = (line.split("\t") for line in table.splitlines() if not line.startswith("#"))
    return next((row[0] for row in rows if row[2] == timezone and hasattr(holidays, row[0])), "")


@lru_cache(maxsize=16)
def _list_public_holidays(region: str, first_year: int, last_year: int) -> dict[int, str]:
    with require_extra("roadside"):
        import holidays
    country, _, subdivision = region.upper().partition("-")
    try:
        dates = holidays.country_holidays(country, subdivision or None, range(first_year, last_year + 1))
    except NotImplementedError:
        raise RoadwordError(
            f"holidays={region!r} is neither a variable nor a known region such as US or GB-ENG;"
            " see 'roadword calendar --help'"
        ) from None
    return {int(np.datetime64(date, "D").astype(int)): name for date, name in dates.items()}
