"""Decides which deviations become alarms: those with enough vehicles, and a score within the budget."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.advice.state import MERGE_GAP_S, State
from roadword.node.advisor.detect import Detector, alarm_budget
from roadword.node.advisor.detect.significance import Significance, SignificanceScorer
from roadword.node.advisor.history.variables import Values
from roadword.node.advisor.seasonal import is_weekend
from roadword.node.common.jit import jit_kernel

MIN_VEHICLES = 5
# A weighted sensor with this level and score is a candidate, even if its control charts are in range.
CANDIDATE_LEVEL, CANDIDATE_SCORE = math.log(1.5), 0.7


class AlarmFilter:
    """Filters sensor states with a threshold that is calibrated daily to `alarms_per_day`."""

    def __init__(
        self,
        detector: Detector,
        scorer: SignificanceScorer,
        neighbours: list[set[int]],
        alarms_per_day: float,
    ) -> None:
        self._detector, self._scorer, self._alarms_per_day = detector, scorer, alarms_per_day
        self._neighbour_bounds = np.cumsum([0, *map(len, neighbours)])
        self._neighbours = np.array([other for others in neighbours for other in others], np.int64)
        self._gap_steps = max(1, MERGE_GAP_S // detector.site.grid.step_s)
        self._peaks: dict[int, Values] = {}
        self._thresholds: dict[int, float] = {}
        # By the first step of a day that may still change: its levels and candidate scores.
        self._open_days: dict[int, Values] = {}

    def filter_states(self, states: NDArray[np.uint8], start: int, stop: int) -> None:
        """Filter the rows of `states` from `start` to `stop` in place. Earlier rows are already filtered."""
        detector = self._detector
        for first, end in detector.split_days(start, stop):
            day = detector.get_day(first)
            if not first or day != detector.get_day(first - 1):
                self._begin_day(day, first)
            significance = self._scorer.score_steps(first, end)
            scores = self._apply_threshold(states[:end], significance, self._thresholds[day])
            day_start = max(step for step in self._open_days if step <= first)
            earlier = self._open_days[day_start][:, : first - day_start]
            self._open_days[day_start] = np.concatenate([earlier, [significance.levels, scores]], axis=1)

    def filter_forecast(self, states: NDArray[np.uint8], step: int, target: int, values: Values) -> None:
        """Filter in place the one row of `states` for `values`, as forecast at `step` for `target`."""
        significance = self._scorer.score_forecast(step, target, values)
        self._apply_threshold(states, significance, self._thresholds[self._detector.get_day(step)])

    def _apply_threshold(
        self, states: NDArray[np.uint8], significance: Significance, threshold: float
    ) -> Values:
        scores = np.full(significance.scores.shape, -np.inf, np.float32)
        arrays = tuple(np.ascontiguousarray(array, np.float32) for array in significance)
        _filter_states(states, arrays, self._scorer.is_weighted, self._gap_steps, threshold, scores)
        return scores

    def _begin_day(self, day: int, first: int) -> None:
        if first:
            previous_start = max(step for step in self._open_days if step < first)
            levels, scores = self._open_days[previous_start]
            if levels.any():
                self._scorer.record_day(previous_start, levels)
                is_peak = _find_peaks(scores, self._neighbour_bounds, self._neighbours, self._gap_steps)
                self._peaks[self._detector.get_day(previous_start)] = -np.sort(-scores[is_peak])
                for expired_day in list(self._peaks)[: -alarm_budget.MAX_DAYS]:
                    del self._peaks[expired_day]
        self._scorer.begin_day(day)
        threshold = alarm_budget.compute_threshold(self._peaks, self._alarms_per_day)
        is_calibrated = any(is_weekend(other) <= is_weekend(day) for other in self._peaks)
        self._thresholds[day] = threshold if is_calibrated else max(threshold, CANDIDATE_SCORE)
        self._open_days[first] = np.zeros((2, 0, len(self._scorer.is_weighted)), np.float32)
        if len(self._open_days) > 3:  # only the last hour is ever rescanned
            del self._open_days[min(self._open_days)]


@jit_kernel
def _filter_states(
    states: Any,
    significance: Any,
    is_weighted: Any,
    gap_steps: int,
    threshold: float,
    candidate_scores: Any,
) -> None:
    """Filter the last rows of `states` by `significance`, and write the `candidate_scores`."""
    levels, scores, vehicle_counts, is_supported, is_recovered = significance
    for row in range(len(scores)):
        step = len(states) - len(scores) + row
        for sensor in range(states.shape[1]):
            state, score = states[step, sensor], scores[row, sensor]
            is_slow = (
                is_weighted[sensor]
                and levels[row, sensor] >= CANDIDATE_LEVEL
                and not is_recovered[row, sensor]
            )
            if state < State.UNUSUAL.value and not (is_slow and state >= State.NORMAL.value):
                continue
            age = 1  # steps since this sensor's last alarm
            while age <= min(gap_steps, step) and states[step - age, sensor] < State.UNUSUAL.value:
                age += 1
            is_recent = age <= min(gap_steps, step)
            # An UNUSUAL count needs no slow vehicles.
            is_candidate = vehicle_counts[row, sensor] >= MIN_VEHICLES and (
                state == State.UNUSUAL.value
                or (
                    is_supported[row, sensor] > 0
                    and (state == State.CONGESTED.value or score >= CANDIDATE_SCORE)
                )
            )
            if is_candidate:
                candidate_scores[row, sensor] = score
            if (is_recent and age == 1) or (is_candidate and (is_recent or score > threshold)):
                states[step, sensor] = state if state >= State.UNUSUAL.value else State.CONGESTED.value
            elif state >= State.UNUSUAL.value:
                states[step, sensor] = State.MIXED.value


@jit_kernel
def _find_peaks(scores: Any, bounds: Any, neighbours: Any, gap_steps: int) -> Any:
    """Return a mask of the `scores` that are highest within `gap_steps` at a sensor and its neighbours."""
    is_peak = np.zeros(scores.shape, np.bool_)
    for step in range(len(scores)):
        for sensor in range(scores.shape[1]):
            score = scores[step, sensor]
            is_maximum = score > -np.inf
            for other_step in range(max(0, step - gap_steps), min(len(scores), step + gap_steps + 1)):
                if not is_maximum:
                    break
                own_score = scores[other_step, sensor]
                is_maximum = own_score < score or (own_score == score and other_step >= step)
                for index in range(bounds[sensor], bounds[sensor + 1]):
                    is_maximum &= scores[other_step, neighbours[index]] <= score
            is_peak[step, sensor] = is_maximum
    return is_peak
