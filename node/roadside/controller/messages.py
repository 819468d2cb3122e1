"""Messages between controllers and sites.

Steps count from 1970, and arrays are little-endian bytes. Tags, encoded field names and field order are the
wire format, and must not change.
"""

import hashlib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from roadword.node.advisor.history import TimeGrid

BIN_COUNT = 15
MAX_VARIABLE_SCORE = (BIN_COUNT - 1) ** 2  # of one variable
MISSING, LOCAL = BIN_COUNT, 255  # in a query's bins: exclude the variable; use the site's local reading
MAX_STEP = 1 << 62

MAX_K = 1000
MAX_EPISODES = 50
MAX_HORIZONS = 8
MAX_HORIZON_S = 86_400
MAX_SITES = 1000
MAX_DEADLINE_S = 600
MAX_REQUEST_BYTES = 2 << 20
MAX_RESPONSE_BYTES = 16 << 20
MALFORMED_MESSAGE = "a malformed message"

type Step = Annotated[int, Meta(ge=0, le=1 << 34)]
type Time = Annotated[int, Meta(ge=0, le=1 << 34)]
type Horizon = Annotated[int, Meta(ge=1, le=MAX_HORIZON_S)]


class MessageRejectedError(Exception):
    """A message that receives no response. The argument is a noun phrase that describes it."""


def decode_message(data: bytes, message_type: Any) -> Any:
    """Decode the MessagePack `data` as `message_type`, or raise MessageRejectedError."""
    try:
        return msgspec.msgpack.decode(data, type=message_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MessageRejectedError(MALFORMED_MESSAGE) from error


def compute_digest(value: object) -> bytes:
    """Return the 128-bit BLAKE2b hash of `value` encoded as MessagePack."""
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=16).digest()


class Announcement(Struct):
    """Retained by the broker, so that a controller also lists the sites that have crashed."""

    state: Literal["serving", "stopped", "forgotten"]
    ticket: bytes  # requests must contain a recent one, so they expire without synchronized clocks
    catalogue: bytes  # its digest


class Catalogue(Struct):
    """A site's time grid and variables."""

    grid: TimeGrid
    names: list[str]
    sensors: list[str]
    labels: dict[int, tuple[str, ...]]  # of the categorical ones
    ranges: bytes  # float32 [minimum | maximum, variable]; NaN if never read
    step_bounds: bytes = field(name="read")  # int64 [first step | the step after the last, variable]

    @property
    def steps(self) -> range:
        """The site's steps, counted from the Unix epoch."""
        first = self.grid.start_s // self.grid.step_s
        return range(first, first + self.grid.steps)


class BinningSpec(Struct):
    """The binning that makes one site's scores comparable with those of the others."""

    names: bytes  # the digest of the names that these apply to
    labels: dict[int, tuple[str, ...]]
    ranges: bytes
    start_steps: bytes = field(name="counts_from")  # int64 [variable]; another site scores earlier steps


class Span(Struct, array_like=True):
    start: Step
    stop: Step
    exclusive: bool  # no other site scores these steps, so the top k is sufficient


class GetCatalogueRequest(Struct, tag="Describe"):
    """Requests the site's catalogue."""


class BinnedRequest(Struct, kw_only=True):
    spec_digest: bytes = field(name="agreed")
    spec: BinningSpec | None = field(default=None, name="terms")  # omitted once the site has cached it
    bins: bytes  # for each variable: a bin, MISSING or LOCAL
    step: Step = field(default=0, name="at")  # of the LOCAL readings


class GetBinsRequest(BinnedRequest, tag="Show"):
    """Requests the bins of the LOCAL variables, when other sites need them in their query."""


class SearchRequest(BinnedRequest, tag="Search"):
    k: Annotated[int, Meta(ge=1, le=MAX_K)]
    spans: Annotated[list[Span], Meta(max_length=2 * MAX_SITES)]


class FindEpisodesRequest(Struct, tag="Recall"):
    """Requests a site's problem at `at_s`, and up to `k` similar past episodes."""

    at_s: Time
    sensors: list[str]
    k: Annotated[int, Meta(ge=1, le=MAX_EPISODES)]
    separation_s: Horizon = field(name="apart_s")


class GetEffectsRequest(Struct, tag="Follow"):
    """Requests the deviations that followed `times_s`, using data up to `until_s`."""

    times_s: Annotated[list[Time], Meta(min_length=1, max_length=MAX_EPISODES)]
    horizons_s: Annotated[list[Horizon], Meta(min_length=1, max_length=MAX_HORIZONS)]
    until_s: Time


type Request = GetCatalogueRequest | GetBinsRequest | SearchRequest | FindEpisodesRequest | GetEffectsRequest


class RequestEnvelope(Struct):
    ticket: bytes
    client_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")] = field(name="asker")
    timeout_s: Annotated[float, Meta(ge=0, le=MAX_DEADLINE_S)] = field(name="patience_s")
    request: Request = field(name="question")


class GetCatalogueResponse(Struct, tag="Described"):
    compressed: bytes = field(name="packed")  # a Catalogue, deflated


class GetBinsResponse(Struct, tag="Shown"):
    bins: bytes


class SearchResponse(Struct, tag="Found"):
    local_count: int = field(name="own")  # LOCAL variables that had a reading
    scores: list[int]  # the top k of the exclusive spans
    steps: list[Step]
    subtotals: list[bytes]  # one for each shared span
    width: Literal[1, 2, 4]  # of a subtotal, in bytes


class Symptom(Struct):
    variable: str
    sensor: str
    value: float
    baseline: float = field(name="usual")


class FindEpisodesResponse(Struct, tag="Recalled"):
    problem: list[Symptom]
    episodes: Annotated[list[tuple[Time, float]], Meta(max_length=MAX_EPISODES)]  # with their similarity


class Effect(Struct):
    """Medians over the episodes that have a reading."""

    variable: str
    sensor: str
    horizon_min: float
    episodes: int
    worse: int
    baseline: float = field(name="usual")
    change: float


class GetEffectsResponse(Struct, tag="Followed"):
    episodes: int  # the number for which the site has readings
    effects: list[Effect]


class ErrorResponse(Struct, tag="Refused"):
    reason: Annotated[str, Meta(max_length=500)]
    needs_spec: bool = field(default=False, name="needs_terms")


type ImpactResponse = FindEpisodesResponse | GetEffectsResponse
type Response = GetCatalogueResponse | GetBinsResponse | SearchResponse | ImpactResponse | ErrorResponse
