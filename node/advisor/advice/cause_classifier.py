"""Classifies a problem's cause by a weighted k-NN vote of past cases, with novelty detection.

Similarity alone cannot reject a cause, because any two surges are similar. A cause is therefore excluded if
the problem is a k-NN distance outlier among its cases, in onset time or in traffic level.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.cases import Case
from roadword.node.advisor.advice.incident_tracker import TrackedIncident
from roadword.node.advisor.advice.schema import UNKNOWN, RuledOut
from roadword.node.advisor.advice.sensor_state import SensorStateTracker
from roadword.node.advisor.detect import Flag
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints
from roadword.node.advisor.history.variables import casefold_name

type Floats = NDArray[np.float64]
MIN_VOTE_SIMILARITY = 0.6
MIN_SIMILARITY = 0.3  # for a case to count in the outlier test
TEMPERATURE = 0.07  # a case that is this much less similar has 1/e of the vote
UNLOGGED_WEIGHT = 0.15  # of a match with no event; low, because the log may be incomplete
MAX_CASES = 60
OUTLIER_RATIO = 2.0  # times the upper quartile of the cases' own k-NN distances
LEVEL_STEPS = 3  # readings averaged into a level
# For each outlier test: the minimum number of cases, and the distance that is always accepted.
TIMING_CASES, TIMING_TOLERANCE_S = 8, HOUR_S
LEVEL_CASES, LEVEL_TOLERANCE = 3, 0.25


class CausePrediction(NamedTuple):
    cause: str
    confidence: float  # the cause's fraction of the vote
    ruled_out: list[RuledOut]


def predict_cause(
    tracker: SensorStateTracker,
    incident: TrackedIncident,
    step: int,
    cases: list[Case],
    unlogged: list[float],
) -> CausePrediction:
    """Predict the cause of `incident` from `cases`, which are sorted by descending similarity.

    `unlogged` holds the similarities of matches with no event, which vote for UNKNOWN.
    """
    by_cause: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.event.cause.strip() and case.similarity >= MIN_SIMILARITY:
            by_cause[casefold_name(case.event.cause.strip())].append(case)
    votes, ruled_out = {UNKNOWN: UNLOGGED_WEIGHT * _sum_votes(unlogged)}, list[RuledOut]()
    for key, group in by_cause.items():
        cause = UNKNOWN if key == UNKNOWN else group[0].event.cause.strip()
        if close := [case.similarity for case in group if case.similarity >= MIN_VOTE_SIMILARITY]:
            if cause != UNKNOWN and (reason := _find_mismatch(tracker, incident, step, group[:MAX_CASES])):
                ruled_out.append({"cause": cause, "reason": reason})
            else:
                votes[cause] = votes.get(cause, 0) + _sum_votes(close)
    winner = max(votes, key=votes.__getitem__)
    confidence = 0.0 if winner == UNKNOWN else votes[winner] / sum(votes.values())
    return CausePrediction(winner, confidence, ruled_out)


def _sum_votes(similarities: list[float]) -> float:
    return float(np.exp((np.array(similarities) - 1) / TEMPERATURE).sum())


def _find_mismatch(
    tracker: SensorStateTracker, incident: TrackedIncident, step: int, cases: list[Case]
) -> str:
    """Return the reason why `incident` is an outlier among `cases`, or an empty string."""
    starts = np.array([incident.start, *(case.start for case in cases)])
    clock_s = tracker.detector.to_local_s(starts)
    distances_s = np.abs((clock_s[:, None] - clock_s + DAY_S // 2) % DAY_S - DAY_S // 2)
    if _is_outlier(distances_s.astype(float), TIMING_CASES, TIMING_TOLERANCE_S):
        return "its cases began at other times of day"
    if incident.start <= step:
        levels = _compute_levels(tracker, incident.sensors, starts, step)
        distances = np.sqrt(_nanmean((levels[:, None] - levels) ** 2, axis=2))
        if _is_outlier(distances, LEVEL_CASES, LEVEL_TOLERANCE):
            return "its cases had other readings at this stage"
    return ""


def _compute_levels(tracker: SensorStateTracker, sensors: Ints, starts: Ints, step: int) -> Floats:
    """Return starts x sensors: the log count (or primary variable) at the incident's age after each start.

    Counts discriminate better: a queue keeps growing, but its outflow is the road's remaining capacity.
    """
    detector, age = tracker.detector, step - int(starts[0])
    variables = np.where(tracker.flow[sensors] >= 0, tracker.flow[sensors], tracker.primary[sensors])
    steps = (starts[:, None] + age - np.arange(min(LEVEL_STEPS, age + 1))).ravel()
    values = detector.get_values(steps, variables).astype(float)
    values[detector.flags[np.ix_(steps, variables)] >= Flag.STUCK.value] = np.nan
    means = _nanmean(values.reshape(len(starts), -1, len(variables)), axis=1)
    return np.asarray(np.log(np.abs(means) + detector.get_ratio_offset(step)[variables]))


def _is_outlier(distances: Floats, min_cases: int, tolerance: float) -> bool:
    """Test the first row of the square matrix `distances` against the cases in the others. NaN is unknown."""
    valid = np.flatnonzero(np.isfinite(distances[0]))
    if len(valid) <= min_cases:
        return False
    # k is at least 2, because the nearest case may be an outlier. Each case's row includes itself.
    k, ordered = max(2, len(valid) // 10), np.sort(distances[np.ix_(valid, valid[1:])])
    return bool(ordered[0, k - 1] > np.maximum(tolerance, OUTLIER_RATIO * np.quantile(ordered[1:, k], 0.75)))


def _nanmean(values: Floats, axis: int) -> Floats:
    """Equivalent to `np.nanmean`, without its warning for an all-NaN slice."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / np.isfinite(values).sum(axis))
