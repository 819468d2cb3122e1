"""Reconstructs the event log as of a past time."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from roadword.node.advisor.advice.cases import get_end_s
from roadword.node.advisor.history import Event
from roadword.node.advisor.history.events import clear_results

PRESENT_TOLERANCE_S = 60  # the resolution of the console's time field


def get_cutoff_s(at_s: int | None, now_s: float | None = None) -> int | None:
    """Return `at_s` if it is before `now_s`, otherwise None: the present needs no redaction."""
    now_s = time.time() if now_s is None else now_s
    return at_s if at_s is not None and at_s < now_s - PRESENT_TOLERANCE_S else None


def redact_event(event: Event, cutoff_s: int | None) -> Event:
    """Return `event` as of `cutoff_s` (Unix seconds), or unchanged if that is None.

    Later amendments are reverted, unless `cutoff_s` is at or after the site's last reading: that is the
    present of a site without a live feed. The first version of an entry counts from the event's own times,
    as an imported one does, because entries are often made afterwards. So until the event has ended, only
    an `end_s`, `outcome` or `note` that was written by `cutoff_s` remains. A recorded entry with no end keeps
    that restriction indefinitely.
    """
    if cutoff_s is None:
        return event
    revisions, last_reading_s = event.revision_log
    for revision in reversed(revisions):
        if revision.time_s <= cutoff_s:
            continue
        if revision.is_creation and event.end_s is None:
            event = replace(event, **{key: revision.old[key] for key in _match_fields(event, revision.new)})
        elif not revision.is_creation and cutoff_s < last_reading_s:
            event = msgspec.convert(asdict(event) | revision.old, Event)
    if get_end_s(event) <= cutoff_s:
        return event
    written = {name: value for r in revisions if r.time_s <= cutoff_s for name, value in r.new.items()}
    return replace(clear_results(event), **_match_fields(event, written))


def _match_fields(event: Event, values: dict[str, Any]) -> dict[str, Any]:
    """Return the items of `values` that `event` still has, which excludes any that an import replaced."""
    return {name: value for name, value in values.items() if value == getattr(event, name)}


def redact_events(events: Iterable[Event], cutoff_s: int | None) -> list[Event]:
    """Apply `redact_event` to `events`, and omit those that start after `cutoff_s`."""
    redacted = (redact_event(event, cutoff_s) for event in events)
    return [event for event in redacted if cutoff_s is None or event.start_s <= cutoff_s]
