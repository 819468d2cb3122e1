"""Result types of an advisor, as JSON-serializable dicts. Times ending in `_s` are Unix seconds."""

from typing import Literal, TypedDict

UNKNOWN = "unknown"
Kind = Literal["congestion", "unusual", "recurring"]
CauseSource = Literal["log", "matches", "calendar"]
Status = Literal["ok", "stale", "too little data"]


class SensorState(TypedDict):
    sensor: str  # empty for readings that name no sensor
    state: Literal["normal", "congested", "unusual", "failed", "missing"]
    reason: str
    variable: str  # the variable that determined the state
    value: float | None  # its latest reading within 30 minutes
    usual: float | None


class Match(TypedDict):
    """A past step that is similar to the problem, with its logged event."""

    time_s: int
    time: str
    similarity: float  # 1 is identical; 0 is as distant as normal traffic
    congested: list[str]  # the region's congested sensors at that step
    event: str | None
    cause: str
    intervention: str


class Evidence(TypedDict):
    event: str
    time_s: int
    time: str
    similarity: float
    cause: str
    outcome: float
    outcome_from: Literal["log", "sensors"]


class Recommendation(TypedDict):
    intervention: str
    expected_outcome: float  # a cost: lower is better
    low: float | None  # bounds of a 90% confidence interval; None with too few cases
    high: float | None
    saving: float | None  # fraction of the cost of no action, if that has cases
    cases: int
    evidence: list[Evidence]  # the cases with the highest weights


class RuledOut(TypedDict):
    """A cause with similar cases, among which the problem is an outlier."""

    cause: str
    reason: str


class Area(TypedDict):
    name: str  # of the smallest region that contains the problem
    level: str
    sensors: list[str]  # the queried sensors: the problem's and their neighbours


class Problem(TypedDict):
    id: str
    kind: Kind
    forecast: bool
    start_s: int
    start: str
    sensors: list[str]
    region: Area
    severity: float  # sum of relative slowdowns; 1 is one sensor at twice its baseline
    lost_vehicle_hours: float | None  # since the start; None unless it is a current, measurable alarm
    cause: str
    cause_from: CauseSource | None
    matched_cause: str  # predicted from the matches, ignoring the current event
    confidence: float  # that cause's fraction of the vote
    ruled_out: list[RuledOut]
    event: str | None  # id of the current event
    matches: list[Match]
    recommendations: list[Recommendation]


class Advice(TypedDict):
    at_s: int
    as_of_s: int | None  # the latest step with a reading
    as_of: str | None
    status: Status
    message: str
    sensors: list[SensorState]
    problems: list[Problem]
