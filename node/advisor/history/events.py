"""An entry in a site's event log: an incident, its cause and the intervention."""

import math
from typing import Any, NamedTuple, cast

import msgspec
from msgspec.structs import asdict, replace

from roadword.node.common.errors import RoadwordError

MAX_EVENTS = 100_000
MAX_TEXT_LENGTH = 2_000
MAX_REVISIONS = 100  # per event
MAX_DELETED_EVENTS = 100  # that can be restored
LAST_TIME_S = 7_258_118_400  # the year 2200
type Revisions = tuple[Revision, ...]


class Revision(msgspec.Struct, frozen=True, omit_defaults=True):
    """A write of an event at Unix time `time_s`, with the `old` and `new` values of the changed fields."""

    time_s: int
    old: dict[str, Any]
    new: dict[str, Any]
    is_creation: bool = False


class RevisionLog(NamedTuple):
    """An event's revisions, oldest first, and the Unix time of the site's last traffic reading."""

    revisions: Revisions = ()
    last_reading_s: int = 0


EMPTY_REVISION_LOG = RevisionLog()


class Event(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """A log entry. It applies to the whole site if it has no sensors and no position; "" means
    not recorded.
    """

    start_s: int
    end_s: int | None = None
    cause: str = ""
    intervention: str = ""
    outcome: float | None = None  # a cost, such as delay; lower is better
    sensors: tuple[str, ...] = ()
    place: str = ""
    lat: float | None = None
    lon: float | None = None
    note: str = ""
    id: str = ""

    @property
    def revision_log(self) -> RevisionLog:
        """Set on the events that a `Site` returns. It is not a field, so that equality ignores it, and so
        that serializing an event never discloses values from another time.
        """
        return cast(RevisionLog, vars(self).get("revision_log", EMPTY_REVISION_LOG))

    def with_revision_log(self, log: RevisionLog) -> Event:
        """Return a copy whose `revision_log` is `log`."""
        event = replace(self)
        vars(event)["revision_log"] = log
        return event


class DeletedEvent(msgspec.Struct, frozen=True):
    """An event that was deleted from the log, with its revisions."""

    event: Event
    revisions: Revisions


class EventConflictError(RoadwordError):
    """An amendment is based on an outdated version of the event."""


def clear_results(event: Event) -> Event:
    """Return `event` without the fields that are normally known only afterwards."""
    return replace(event, end_s=None, outcome=None, note="")


def append_revision(revisions: Revisions, old: Event | None, new: Event, time_s: int) -> Revisions:
    """Return `revisions` and the change from `old` (None for a new event) to `new` at `time_s`.

    Above MAX_REVISIONS, the second and third are merged under the later time.
    """
    before, after = asdict(old or clear_results(new)), asdict(new)
    if names := [name for name in after if after[name] != before[name]]:
        revisions += (Revision(time_s, {n: before[n] for n in names}, {n: after[n] for n in names}, not old),)
    if len(revisions) > MAX_REVISIONS:
        first, a, b, *rest = revisions
        return (first, Revision(b.time_s, b.old | a.old, a.new | b.new), *rest)
    return revisions


def validate_event(event: Event) -> Event:
    """Validate `event`, and return it with the field types that it has after deserialization."""
    try:
        fields = msgspec.to_builtins(event, enc_hook=lambda number: number.item())
        event = msgspec.convert(fields, Event, strict=False)
    except (msgspec.ValidationError, AttributeError) as error:
        raise RoadwordError(f"not a valid event: {error}") from None
    if not (0 <= event.start_s < LAST_TIME_S and (event.end_s or 0) < LAST_TIME_S):
        raise RoadwordError(f"start_s={event.start_s} and end_s={event.end_s} must be between 1970 and 2200")
    if event.end_s is not None and event.end_s < event.start_s:
        raise RoadwordError(f"end_s={event.end_s} is before start_s={event.start_s}")
    if not (math.isfinite(event.outcome or 0) and abs(event.lat or 0) <= 90 and abs(event.lon or 0) <= 180):
        raise RoadwordError(f"invalid outcome={event.outcome}, lat={event.lat} or lon={event.lon}")
    texts = (event.cause, event.intervention, event.place, event.note, event.id, *event.sensors)
    if (length := max(map(len, texts))) > MAX_TEXT_LENGTH:
        raise RoadwordError(f"an event's text has {length:,} characters; the limit is {MAX_TEXT_LENGTH:,}")
    return event
