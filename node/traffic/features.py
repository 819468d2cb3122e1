"""Ranking features that use the map, and the TrafficInfo ranker."""

import numpy as np

from roadword.node.gossip.ranking.features import (
    GENERIC_FEATURES,
    Candidates,
    Column,
    Feature,
    create_log_feature,
)
from roadword.node.gossip.reports import FORECAST, STUCK, TYPICAL
from roadword.node.roads.routing import MAX_DISTANCE_S
from roadword.node.traffic.estimation.digital_map import PERIOD_S


def _compute_distance_s(candidates: Candidates) -> Column:
    context = candidates.viewpoint
    if context.segment is None:
        return np.full(len(candidates), MAX_DISTANCE_S)
    distance_s: Column = context.router.distances_s(context.segment).take(candidates.rows["segment"])
    return distance_s


def _get_free_flow_s(candidates: Candidates) -> Column:
    free_flow_s: Column = candidates.viewpoint.router.roads.free_flow_s.take(candidates.rows["segment"])
    return free_flow_s


def _compute_delay_s(candidates: Candidates) -> Column:
    """The payload of other kinds is not a travel time."""
    rows = candidates.rows
    delay_s: Column = np.maximum(rows["travel_ds"] / 10 - _get_free_flow_s(candidates), 0.0)
    delay_s *= rows["kind"] <= FORECAST
    return delay_s


# In the column order of an examples file.
FEATURES: dict[str, Feature] = {
    "age_s": GENERIC_FEATURES["age_s"],
    "age_periods": lambda candidates: candidates["age_s"] / PERIOD_S,
    "distance_s": _compute_distance_s,
    "highway": lambda candidates: candidates.viewpoint.router.roads.is_highway.take(
        candidates.rows["segment"]
    ),
    "stuck": lambda candidates: candidates.rows["kind"] == STUCK,
    "free_flow_s": _get_free_flow_s,
    "delay_s": _compute_delay_s,
} | GENERIC_FEATURES
FEATURES |= {
    f"log_{name}": create_log_feature(name)
    for name in ("age_s", "free_flow_s", "delay_s", "news_s", "held_s", "quiet_s", "airings")
}
FEATURES["summary"] = lambda candidates: candidates.rows["kind"] == TYPICAL
# The inputs of online learning, with each one's approximate mean and standard deviation.
ONLINE_SCALES = {
    "log_age_s": (5.0, 1.5),
    "log_free_flow_s": (2.5, 0.7),
    "log_delay_s": (2.5, 1.5),
    "log_news_s": (3.0, 1.5),
    "log_held_s": (4.0, 1.5),
    "log_airings": (1.5, 1.0),
    "highway": (0.0, 1.0),
    "wanted": (0.0, 0.5),
}


def is_feature_name(name: str) -> bool:
    """Return whether `name` is a built-in feature, or has an application's form, APPLICATION.FEATURE."""
    return name in FEATURES or ("." in name and all(part.isidentifier() for part in name.split(".", 1)))


class TrafficInfoRanker:
    """Scores 1 / (age + distance), both in seconds."""

    def score(self, candidates: Candidates) -> Column:
        scores: Column = 1 / (np.maximum(candidates["age_s"], 1) + candidates["distance_s"])
        return scores
