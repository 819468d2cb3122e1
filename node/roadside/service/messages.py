"""The typed requests that the advisor service handles, and the messages of its process's RPC."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from roadword.node.roadside.service.event_form import EventForm

type Time = Annotated[int, Meta(ge=0, le=1 << 33)]


class _Request(Struct, tag=True, forbid_unknown_fields=True):
    """The base of requests. A field `at` is a time in the site's time zone, "last", or None for now."""


class OverviewRequest(_Request):
    """`quick` omits forecast problems, which need a memory for every sensor."""

    at: str | None = None
    quick: bool = False


class ChartRequest(_Request):
    """Each of `matches_s` (default: the forecast's matches) is aligned with `anchor_s` (default: `at_s`).

    `span` is the period before `at_s`.
    """

    at_s: Time
    variable: str
    matches_s: Annotated[list[Time], Meta(max_length=10)] = []
    anchor_s: Time | None = None
    span: Literal["hours", "day", "week"] = "hours"


class LogRequest(_Request):
    """Requests a page of the events that contain every word of `search`, or the one with `id`."""

    at: str | None = None
    search: Annotated[str, Meta(max_length=200)] = ""
    id: str | None = None
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class DeleteEventRequest(_Request):
    """Deletes the event `id` from the log."""

    id: str


class RestoreEventRequest(_Request):
    """Undoes the deletion of the event `id`."""

    id: str


class RefreshRequest(_Request):
    """Requests new advice, and forecasts of `variables` if the data is sufficient for advice."""

    variables: list[str]


class SitesRequest(_Request):
    """Requests `Controller.sites`."""


class MatchRequest(_Request):
    """Requests `Controller.match`."""

    at: str | None = None
    sensors: list[str] = []
    k: int = 5


class ImpactRequest(_Request):
    """Requests `Controller.impact`."""

    site: str
    at: str | None = None
    sensors: list[str] = []


type EventRequest = LogRequest | EventForm | DeleteEventRequest | RestoreEventRequest
type LocalRequest = OverviewRequest | ChartRequest | EventRequest | RefreshRequest
type Request = LocalRequest | SitesRequest | MatchRequest | ImpactRequest
type RequestHandler = Callable[[Request], Awaitable[Any]]


class PointForecast(NamedTuple):
    variable: str
    time_s: int
    value: float | None


class RefreshResponse(Struct):
    advice: dict[str, Any]
    forecasts: list[PointForecast]


class Call(Struct):
    """`now_s` is the device's trusted Unix time, which the caller of the HTTP API cannot set."""

    id: int
    request: Request
    now_s: float | None


class Result(Struct, tag=True):
    id: int
    value: Any


class Failure(Struct, tag=True):
    id: int
    message: str
    is_conflict: bool = False


class Warnings(Struct, tag=True):
    """The advisor process's current warnings, by component. It sends them periodically."""

    warnings: dict[str, str]
