"""The console's request to create or amend an event."""

import math

from msgspec import UNSET, Struct, UnsetType

from roadword.node.common.errors import RoadwordError


class EventFields(Struct, forbid_unknown_fields=True):
    """The editable fields of an event. Times are in the site's time zone."""

    start: str | UnsetType = UNSET
    end: str | UnsetType | None = UNSET
    cause: str | UnsetType = UNSET
    intervention: str | UnsetType = UNSET
    outcome: float | UnsetType | None = UNSET
    note: str | UnsetType = UNSET
    sensors: tuple[str, ...] | UnsetType = UNSET

    def __post_init__(self) -> None:
        # JSON to the advisor's process would encode NaN as null, which clears the stored outcome.
        if isinstance(self.outcome, float) and not math.isfinite(self.outcome):
            raise RoadwordError(f"outcome must be a finite number, not {self.outcome}")


class EventForm(EventFields, tag=True):
    """With an `id`, it amends that event, whose omitted fields are unchanged."""

    id: str | None = None
    expected: EventFields | None = None  # the values that the client read; an omitted one is empty
    at: str | None = None  # the time that the client shows, as of which the response is redacted
