"""Saves a form to the event log, without replacing any value that the client has not read."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from roadword.node.advisor.history import Event, Site, TimeGrid
from roadword.node.advisor.history.events import EventConflictError
from roadword.node.common.errors import RoadwordError
from roadword.node.roadside.service.event_form import EventFields, EventForm

MAX_ATTEMPTS = 5


def save_event(site: Site, form: EventForm) -> Event:
    """Save `form` to `site`, and return the stored event. On EventConflictError, nothing is written."""
    values = _parse_fields(form, site.grid)
    if not form.id:
        if "start_s" not in values:
            raise RoadwordError("a new event needs a start")
        if not (values.get("cause") or values.get("intervention")):
            raise RoadwordError("a new event needs a cause or an intervention")
        return site.record(Event(**values))
    expected = _parse_fields(form.expected or EventFields(), site.grid)
    for _ in range(MAX_ATTEMPTS):
        site.refresh()
        stored = next((event for event in site.events if event.id == form.id), None)
        if not stored:
            raise RoadwordError(f"the log has no entry {form.id!r}")
        merged = _merge_fields(stored, values, expected)
        try:
            return site.record(merged, expected=stored)
        except EventConflictError:
            continue  # another process wrote the event after the refresh
    raise EventConflictError(f"event {form.id!r} was changed during each of {MAX_ATTEMPTS} attempts to save")


def _parse_fields(fields: EventFields, grid: TimeGrid) -> dict[str, Any]:
    """Return the `fields` that are set, keyed by `Event` attribute."""
    values: dict[str, Any] = {}
    if fields.start is not UNSET:
        values["start_s"] = grid.parse(fields.start)
    if fields.end is not UNSET:
        values["end_s"] = grid.parse(fields.end) if fields.end else None
    if fields.outcome is not UNSET:
        values["outcome"] = fields.outcome
    if fields.sensors is not UNSET:
        values["sensors"] = fields.sensors
    for name in "cause", "intervention", "note":
        if (text := getattr(fields, name)) is not UNSET:
            values[name] = text.strip()
    return values


def _merge_fields(stored: Event, values: dict[str, Any], expected: dict[str, Any]) -> Event:
    """A three-way merge by field, with `expected` as the common base."""
    changes, conflicts = {}, []
    for name, value in values.items():
        base = expected.get(name, type(value)() if isinstance(value, str | tuple) else None)
        current = getattr(stored, name)
        current = current.strip() if isinstance(current, str) else current
        if value in (base, current):
            continue
        if current == base:
            changes[name] = value
        else:
            conflicts.append(name.removesuffix("_s"))
    if conflicts:
        # No stored value is quoted: it may be redacted at the time that the client shows.
        raise EventConflictError(
            f"conflict in {', '.join(conflicts)}: the stored value is not the expected one. "
            "It was amended since it was read, or is hidden at a time before the event ended"
        )
    return replace(stored, **changes)
