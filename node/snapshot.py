"""The state of a node that survives a restart."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from roadword.node.gossip.reports import Report


class Snapshot(NamedTuple):
    """It names segments by id, so a node with any map and policy can restore it."""

    reports: list[Report]  # the database
    evidence: dict[int, Report]  # the reports behind the estimates, by id
    destination_id: int | None
    learned: bytes = b""  # a ModelState, as msgpack
    tables: Mapping[str, bytes] = {}  # large learned state, by name


class ModelState(msgspec.Struct, omit_defaults=True):
    """Release 0.3.0 crashes on the current estimator's state, so that has a key which 0.3.0 ignores."""

    estimator: list[float] = msgspec.field(default_factory=list, name="estimator_2")
    ranker: list[float] = []
    applications: dict[str, bytes] = {}
    format_1_estimator: list[float] = msgspec.field(default_factory=list, name="estimator")

    def __post_init__(self) -> None:
        self.estimator = self.estimator or self.format_1_estimator
