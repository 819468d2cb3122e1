"""Searches and pages the event log."""

import calendar
import re
import unicodedata
from datetime import date, timedelta
from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import asdict

from roadword.node.advisor.advice.redaction import get_cutoff_s, redact_events
from roadword.node.advisor.history import Event, Site, TimeGrid
from roadword.node.advisor.history.time_grid import DAY_S, get_utc_offsets_s
from roadword.node.roadside.service.messages import LogRequest

MONTH_NAMES = [name.casefold() for name in calendar.month_name[1:]]
CLOCK_TIMES = [f"{hour:02}:{minute:02}" for hour in range(24) for minute in range(60)]


def query_log(site: Site, request: LogRequest, now_s: float | None) -> dict[str, Any]:
    """Return the page of `site`'s log that `request` selects, latest first, and the number of matches.

    The present includes events that start later. A past time is redacted before it is searched.
    """
    site.refresh()
    cutoff_s = get_cutoff_s(site.resolve_time_s(request.at) if request.at else None, now_s)
    events = redact_events((event for event in site.events if request.id in (None, event.id)), cutoff_s)
    if terms := _split_search_terms(request.search):
        events = _filter_events(site, events, terms)
    events.sort(key=lambda event: event.start_s)  # redaction may revert a start
    page = events[::-1][request.offset : request.offset + request.limit]
    return {"total": len(events), "entries": [format_event(site.grid, event) for event in page]}


def format_event(grid: TimeGrid, event: Event) -> dict[str, Any]:
    """Return the fields of `event`, with its times also formatted by `grid`."""
    end = None if event.end_s is None else grid.format(event.end_s)
    return asdict(event) | {"start": grid.format(event.start_s), "end": end}


def _split_search_terms(search: str) -> list[str]:
    """Return the words of `search`. A day and its month are one term, so that 3 March excludes 13 March."""
    terms: list[str] = []
    for word in _normalize_text(search).split():
        is_month = len(word) >= 3 and any(month.startswith(word) for month in MONTH_NAMES)
        if is_month and terms and re.fullmatch("[0-9]{1,2}", terms[-1]):
            terms[-1] = f" {int(terms[-1])} {word}"
        else:
            terms.append(word)
    return terms


def _filter_events(site: Site, events: list[Event], terms: list[str]) -> list[Event]:
    """Return the `events` that contain all of `terms`. Each day and sensor list is formatted once."""

    @cache
    def format_day(day: int) -> str:
        return f"{date(1970, 1, 1) + timedelta(day):%a %-d %B %Y-%m-%dt}".casefold()

    @cache
    def format_sensors(sensors: tuple[str, ...]) -> str:
        return _normalize_text(" ".join(map(site.format_sensor, sensors)))

    starts_s = np.array([event.start_s for event in events], np.int64)
    days, times_s = np.divmod(starts_s + get_utc_offsets_s(starts_s, site.grid.timezone), DAY_S)
    texts = [
        _normalize_text(f" {e.cause} {e.intervention} {e.note} {e.place}")
        + f" {format_sensors(e.sensors)} {format_day(day)}{CLOCK_TIMES[minute]}"
        for e, day, minute in zip(events, days.tolist(), (times_s // 60).tolist(), strict=True)
    ]
    indices = list(range(len(events)))
    for term in dict.fromkeys(terms):
        indices = [index for index in indices if term in texts[index]]
    return [events[index] for index in indices]


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
