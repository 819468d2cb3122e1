"""Today's ordinary deviations from the typical times: a first-order autoregressive process per segment."""

import math
from itertools import chain

import numpy as np

from roadword.node.roads.network import Floats

MAX_SEGMENTS = 2000
MIN_TYPICAL_RATIO = 0.25  # keeps every estimate positive


class Deviations:
    """A segment's estimate is `(1 - weight) * typical + total_s`. Both terms decay with `lifetime_s`.

    This form stays valid when a typical time changes, for example because of the same measurement.
    """

    def __init__(self, lifetime_s: float, min_change_s: float) -> None:
        self._lifetime_s, self._min_change_s = lifetime_s, min_change_s
        self._states: dict[int, tuple[float, float, int]] = {}  # by segment: weight, total_s, Unix time

    def compute_decay(self, elapsed_s: float) -> float:
        """Return the correlation of a deviation with itself after `elapsed_s`."""
        return math.exp(-elapsed_s / self._lifetime_s) if elapsed_s > 0 else 1.0

    def get_deviation_s(self, segment: int, typical_s: float, utc_s: int) -> float:
        """Return the seconds by which `segment` is slower than `typical_s` at `utc_s`."""
        if not (state := self._states.get(segment)):
            return 0.0
        return (state[1] - state[0] * typical_s) * self.compute_decay(utc_s - state[2])

    def add_observation(self, segment: int, gain: float, increment_s: float, utc_s: int) -> None:
        """Multiply the estimate of `segment` by `1 - gain`, and add `increment_s`."""
        weight, total_s, time_s = self._states.pop(segment, (0.0, 0.0, utc_s))
        retained = (1 - gain) * self.compute_decay(utc_s - time_s)
        self._states[segment] = weight * retained + gain, total_s * retained + increment_s, utc_s
        if len(self._states) > MAX_SEGMENTS:
            del self._states[next(iter(self._states))]

    def remove_segment(self, segment: int) -> None:
        """Return `segment` to its typical time."""
        self._states.pop(segment, None)

    def apply_deviations(self, times_s: Floats, utc_s: int) -> None:
        """Add the deviations to the typical `times_s` in place, and discard those that have decayed."""
        if not self._states:
            return
        segments = np.fromiter(self._states, np.intp, len(self._states))
        weights, totals_s, state_times_s = np.fromiter(chain(*self._states.values()), float).reshape(-1, 3).T
        decays = np.exp(np.minimum(state_times_s - utc_s, 0) / self._lifetime_s)
        typical_s = times_s[segments]
        deviations_s = (totals_s - weights * typical_s) * decays
        times_s[segments] = np.maximum(typical_s + deviations_s, MIN_TYPICAL_RATIO * typical_s)
        for segment in segments[np.abs(deviations_s) < self._min_change_s / 4].tolist():
            del self._states[segment]
