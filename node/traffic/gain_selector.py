"""Learns a gain from how well each candidate value predicts the node's own next measurements."""

import math
from collections.abc import Callable, Sequence
from operator import add

MAX_SQUARED_ERROR = 9.0  # in variances; bounds the influence of one measurement


class GainSelector:
    """A posterior over `candidates`, each `prior_ratio` times as probable as the one before it.

    `value` is the posterior mean. Evidence is forgotten with a time constant of `memory_count` measurements.
    """

    def __init__(self, candidates: Sequence[float], prior_ratio: float, memory_count: int) -> None:
        self._candidates, self._retention = candidates, 1 - 1 / memory_count
        self._log_prior = [index * math.log(prior_ratio) for index in range(len(candidates))]
        self.load_state([])

    def load_state(self, log_likelihoods: list[float]) -> None:
        """Replace `log_likelihoods`. A list of the wrong length restores the prior."""
        is_valid = len(log_likelihoods) == len(self._candidates)
        self.log_likelihoods = log_likelihoods if is_valid else [0.0] * len(self._candidates)
        logits = list(map(add, self.log_likelihoods, self._log_prior, strict=True))
        best = max(logits)
        weights = [math.exp(logit - best) for logit in logits]
        self.value: float = math.sumprod(weights, self._candidates) / sum(weights)

    def add_measurement(self, compute_error: Callable[[float], float], variance: float) -> None:
        """Score each candidate by `compute_error(candidate)`, for a measurement with `variance`."""
        self.load_state(
            [
                self._retention * previous - min(compute_error(gain) ** 2 / variance, MAX_SQUARED_ERROR) / 2
                for previous, gain in zip(self.log_likelihoods, self._candidates, strict=True)
            ]
        )
