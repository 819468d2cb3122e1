"""The results of simulation runs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.gossip.ranking.features import ExampleBatch
from roadword.node.roads.network import Indices, RoadMap

METRICS = ("trip_s", "regret_s", "path_difference_s", "air_bytes_per_vehicle_hour")
GENERATED_MAP = "generated city"
TABLE_COLUMNS = {
    "trips": (
        "day",
        "vehicle",
        "trip",
        "departure_s",
        "arrival_s",
        "trip_s",
        "origin_id",
        "destination_id",
        "predicted_s",
        "reroutes",
    ),
    "reroutes": ("vehicle", "trips", "reroutes"),
    "delivery": ("distance_m", "delivery_ratio"),
    "busy_ratio": ("day", "time_s", "busy_ratio"),
    "latency": ("latency_s", "receptions", "cumulative_fraction"),
    "information_age": ("age_s", "samples", "cumulative_fraction"),
}

type Rows = list[list[Any]]


@dataclass(frozen=True)
class PlaybackFrame:
    """A snapshot of a run, for the animated map."""

    time_s: int
    positions_m: NDArray[np.float32]  # `RoadMap.project` coordinates: vehicles, then RSUs
    congested_segments: Indices  # the congested segments
    awareness_by_segment: NDArray[
        np.float32
    ]  # per congested segment, the fraction of active vehicles that detect it
    awareness_by_node: NDArray[np.float32]  # per node, the fraction of congested segments that it detects
    is_in_congestion: NDArray[np.bool_]  # per node, whether it is a vehicle on a congested segment
    links: Indices  # rows of (sender, receiver) for the frames delivered in the last second


@dataclass(frozen=True)
class DayResult:
    """The result of one day of a scenario with [measured]."""

    date: str  # ISO 8601
    is_warmup: bool
    metrics: dict[str, float]


@dataclass(frozen=True)
class RunResult:
    """The result of one policy on one seed."""

    policy: str
    seed: int
    fleet: str  # "inline" or "processes"; reference policies have no nodes and are always inline
    model_sha256: str | None
    metrics: dict[str, float]  # METRICS, and any arrival and parking metrics; excludes warm-up days
    counts: dict[str, int]  # trips, frames sent, delivered, lost and collided
    vehicles: int
    simulated_s: int  # until the last measured trip ended, summed over all days
    wall_s: float
    node_pss_mb: float | None  # mean over the node processes; Linux only
    playback: list[PlaybackFrame]  # evenly spaced over the measured minutes; empty after the first seed
    examples: dict[int, ExampleBatch] = field(default_factory=dict)  # by node index, if node.goal is set
    bus: str | None = None  # "udp" or "mqtt", in the process fleet
    days: list[DayResult] = field(default_factory=list)  # empty without [measured]
    tables: dict[str, Rows] = field(default_factory=dict)  # by a name in TABLE_COLUMNS; excludes warm-up days


@dataclass(frozen=True)
class Experiment:
    """The results of every policy on every seed of one scenario."""

    name: str
    scenario: dict[str, Any]  # fully resolved, as built-in types with the scenario file's keys
    map_name: str
    roads: RoadMap
    descriptions: dict[str, str]  # by policy, in the requested order
    runs: list[RunResult]
    wall_s: float
