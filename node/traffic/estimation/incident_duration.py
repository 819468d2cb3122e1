"""How long an incident lasts, and how often a single report of one is false. Both are learned."""

import math
from collections.abc import Callable
from functools import lru_cache

from roadword.node.traffic.parameters import IncidentDurationParameters

STEP_S = 30  # the resolution of the cached likelihoods
COMPONENT_COUNT = 5


class IncidentDurationModel:
    """A mixture of false reports and four Weibull durations. `weights` of the wrong length are ignored."""

    def __init__(self, parameters: IncidentDurationParameters, weights: list[float]) -> None:
        shared = (1 - parameters.false_probability - parameters.long_probability) / 3
        self._prior = [parameters.false_probability, shared, shared, shared, parameters.long_probability]
        self.weights = weights if len(weights) == COMPONENT_COUNT else self._prior
        self._parameters = parameters
        medium_s, ratio = parameters.medium_s, parameters.scale_ratio
        scales_s = medium_s / ratio, medium_s, medium_s * ratio, parameters.long_s
        self._compute_likelihoods = _create_likelihood_table(scales_s, parameters.weibull_shape)

    def compute_survival(self, observed_s: int, elapsed_s: int) -> float:
        """Return the probability that an incident observed for `observed_s` remains `elapsed_s` later."""
        observed, survived = self._compute_likelihoods(-(-observed_s // STEP_S), elapsed_s // STEP_S)
        return math.sumprod(self.weights, survived) / (math.sumprod(self.weights, observed) + 1e-12)

    def update_weights(self, observed_s: int, elapsed_s: int, is_congested: bool) -> None:
        """Apply Bayes' rule for congestion observed for `observed_s`, and again `elapsed_s` later."""
        parameters, rate = self._parameters, self._parameters.forgetting_rate
        likelihoods = self._compute_likelihoods(-(-observed_s // STEP_S), elapsed_s // STEP_S)
        posterior = [
            weight
            * (
                parameters.congested_noise + survived
                if is_congested
                else parameters.clear_noise + observed - survived
            )
            for weight, observed, survived in zip(self.weights, *likelihoods, strict=True)
        ]
        total = sum(posterior)
        self.weights = [
            (1 - rate) * weight / total + rate * prior
            for weight, prior in zip(posterior, self._prior, strict=True)
        ]


@lru_cache(8)
def _create_likelihood_table(
    scales_s: tuple[float, ...], shape: float
) -> Callable[[int, int], tuple[list[float], list[float]]]:
    """Return a cached function of the observed and the elapsed steps, shared by all equal models.

    It gives each component's likelihood of the observations, and of those together with survival until now.
    A false report is not made twice, so a second report excludes that component.
    """
    max_steps = round(max(scales_s) / STEP_S)  # no component would explain a longer duration

    def compute_survival(steps: int) -> list[float]:
        return [math.exp(-math.pow(steps * STEP_S / scale_s, shape)) for scale_s in scales_s]

    @lru_cache(4096)
    def compute_likelihoods(observed: int, elapsed: int) -> tuple[list[float], list[float]]:
        observed = min(observed, max_steps)
        return [0.0 if observed else 1.0, *compute_survival(observed)], [
            0.0,
            *compute_survival(observed + elapsed),
        ]

    return compute_likelihoods
