"""The input of a ranker, and the features that every kind of report has."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.gossip.reports import REPORT_STRUCT, Report

type Column = NDArray[Any]
type Feature = Callable[[Candidates], Column]

REQUEST_TIMEOUT_S = 10
_ZERO = np.zeros(())  # NumPy would convert a Python float at every call

# A report, its subject's index, its significance to this node, and three Unix times and a count.
ROW_STRUCT = struct.Struct(REPORT_STRUCT.format + "qddddd")
_HISTORY_FIELDS = "significance_s", "stored_s", "requested_s", "transmitted_s", "transmission_count"
ROW_DTYPE = np.dtype(
    {
        "names": [*Report._fields, "segment", *_HISTORY_FIELDS],
        "formats": ["<u8", "<u8", "<u4", "<u2", "u1", "u1", "<i8", *["<f8"] * 5],
    }
)


class ExampleBatch(NamedTuple):
    """Training examples. `matrix` has one column for each feature of the node."""

    matrix: NDArray[np.float32]
    labels: NDArray[np.float64]


@dataclass(slots=True)
class RankingContext:
    """The node that ranks, at Unix time `utc_s`. `salt` is 64 random bits that change with the time."""

    utc_s: float
    salt: int
    speed_mps: float
    features: Mapping[str, Feature]


@dataclass(slots=True)
class Candidates:
    """The reports to rank, as `rows` of ROW_DTYPE. `candidates["age_s"]` is a feature, one value per row."""

    rows: NDArray[np.void]
    viewpoint: Any  # a RankingContext, or the host's subclass of it

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, feature: str) -> Column:
        column: Column = self.viewpoint.features[feature](self)
        return column

    def matrix(self, names: Sequence[str]) -> NDArray[np.float32]:
        """Return one row per report, and one column for each feature in `names`."""
        base_names, log_mask = _split_log_prefixes(tuple(names))
        features = self.viewpoint.features
        columns = np.array([features[name](self) for name in base_names], np.float32)
        np.log1p(columns, out=columns, where=log_mask)  # one call is faster than one for each feature
        return columns.T.copy()


@lru_cache(16)
def _split_log_prefixes(names: tuple[str, ...]) -> tuple[list[str], NDArray[np.bool_]]:
    return [name.removeprefix("log_") for name in names], np.array(
        [[name.startswith("log_")] for name in names]
    )


def create_log_feature(name: str) -> Feature:
    """Return the feature log(1 + x), where x is the feature `name`."""
    return lambda candidates: np.log1p(candidates[name])


def _create_elapsed_feature(field: str) -> Feature:
    """Features are durations, never times: float32 Unix time has a resolution of 128 s."""

    def compute_elapsed_s(candidates: Candidates) -> Column:
        elapsed_s: Column = np.subtract(candidates.viewpoint.utc_s, candidates.rows[field], dtype=np.float64)
        return np.maximum(elapsed_s, _ZERO, out=elapsed_s)

    return compute_elapsed_s


def _is_requested(candidates: Candidates) -> Column:
    rows, min_request_s = candidates.rows, candidates.viewpoint.utc_s - REQUEST_TIMEOUT_S
    is_requested: Column = rows["requested_s"] >= np.maximum(rows["transmitted_s"], min_request_s)
    return is_requested


# Models and examples files store these names.
GENERIC_FEATURES: dict[str, Feature] = {
    "age_s": _create_elapsed_feature("time_s"),
    "news_s": lambda candidates: candidates.rows["significance_s"],
    "held_s": _create_elapsed_feature("stored_s"),
    "quiet_s": _create_elapsed_feature("transmitted_s"),
    "airings": lambda candidates: candidates.rows["transmission_count"],
    "wanted": _is_requested,
    "speed_mps": lambda candidates: np.full(len(candidates), candidates.viewpoint.speed_mps),
}
