"""A Gaussian process surrogate for the loss, with a prior transferred from past runs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.features import SEARCH_FEATURES
from roadword.node.advisor.tuning.chromosome import GENES, SIZES, from_choices, to_choices

type Floats = NDArray[np.float64]
type Choices = NDArray[np.int64]  # settings x genes
Observations = Mapping[ForecastSettings, float]

TERMS = 48  # stored runs have one effect per term, so changing the terms requires a new version
WEIGHTS = list(dict.fromkeys(SEARCH_FEATURES))
# The loss is linear in the terms, plus smooth, rough and noise components. Their standard deviations and
# inverse length scales are rounded maximum-likelihood estimates.
SMOOTH_STD, ROUGH_STD, NOISE_STD = 0.21, 0.1, 0.03
SMOOTH_RATES = np.array([1.8, 0.4, 0.8, 0.3, 0.2, 2.3, 0.6, 0.7, *[0.7] * len(WEIGHTS)])
ROUGH_RATES = np.array([0.5, 0.5, 0.3, 7.8, 3.5, 2.3, 0.3, 0.25, *[0.6] * len(WEIGHTS)])
DIFFUSE_STD, TRANSFER_STD = 0.25, 0.03  # prior of an effect: without past runs, and added to their variance
SHARED_VARIANCE = 0.3  # the fraction of the variance between past runs that is not noise
MAX_OBSERVATIONS = 256  # only the best are fitted, which bounds the fit time
GENERATIONS, OFFSPRING, PARENTS, MUTATION_RATE = 5, 100, 4, 0.15  # for optimizing the acquisition function


class EncodedPoints(NamedTuple):
    axes: Floats
    terms: Floats


class Surrogate:
    """The prior is the `weights`-weighted distribution of past runs' `effects`. Ignores `inactive_genes`."""

    def __init__(
        self,
        effects: Sequence[Sequence[float]] = (),
        weights: Sequence[float] = (),
        inactive_genes: Collection[str] = (),
    ) -> None:
        self._inactive = inactive_genes
        self._mean, self._covariance = np.zeros(TERMS), DIFFUSE_STD**2 * np.eye(TERMS)
        if effects:
            self._mean = np.average(effects, axis=0, weights=weights)
            covariance = np.cov(effects, rowvar=False, aweights=weights, ddof=0) if len(effects) > 1 else 0
            self._covariance = SHARED_VARIANCE * covariance + TRANSFER_STD**2 * np.eye(TERMS)

    def propose_settings(self, evaluated: Observations, rng: np.random.Generator) -> ForecastSettings:
        """Return the unevaluated settings that minimize the lower confidence bound (mean minus one std).

        They are found by mutating the PARENTS best entries of `evaluated` for GENERATIONS generations.
        """
        choices, losses, noise = _prepare_observations(evaluated)
        observed, parents = self._encode_points(choices), choices[:PARENTS]
        inverse, alpha = self._fit(observed, losses, noise, self._covariance)
        for _ in range(GENERATIONS):
            offspring = parents[rng.integers(len(parents), size=OFFSPRING)]
            genes = rng.integers(SIZES, size=offspring.shape)
            is_mutated = rng.random(offspring.shape) < MUTATION_RATE
            offspring = np.vstack([parents, np.where(is_mutated, genes, offspring)])
            points = self._encode_points(offspring)
            cross = _compute_kernel(points, observed, self._covariance)
            linear_variance = (points.terms @ self._covariance * points.terms).sum(axis=1)
            variance = linear_variance + SMOOTH_STD**2 + ROUGH_STD**2 + 1
            std = np.sqrt(np.maximum(variance - (cross @ inverse * cross).sum(axis=1), 0))
            lower_bounds = points.terms @ self._mean + cross @ alpha - std
            lower_bounds[cdist(points.axes, observed.axes).min(axis=1) < 1e-9] = np.inf
            parents = offspring[np.argsort(lower_bounds, kind="stable")[:PARENTS]]
        return from_choices(parents[0].tolist())

    def estimate_effects(self, evaluated: Observations) -> tuple[float, ...]:
        """Return the posterior mean of the terms' effects, from `evaluated`, for use as a later prior."""
        choices, losses, noise = _prepare_observations(evaluated)
        observed = self._encode_points(choices)
        _, alpha = self._fit(observed, losses, noise, DIFFUSE_STD**2 * np.eye(TERMS))
        return tuple((self._mean + DIFFUSE_STD**2 * observed.terms.T @ alpha).round(3).tolist())

    def _fit(
        self, observed: EncodedPoints, losses: Floats, noise: Floats, covariance: Floats
    ) -> tuple[Any, Any]:
        """Return the inverse covariance of `losses`, and its product with their residuals from the prior."""
        inverse = np.linalg.inv(_compute_kernel(observed, observed, covariance) + np.diag(noise**2))
        residuals = losses - observed.terms @ self._mean
        return inverse, inverse @ (residuals - residuals.mean())

    def _encode_points(self, choices: Choices) -> EncodedPoints:
        """Map `choices` to kernel axes in [0, 1] and linear terms. Feature weights are normalized."""
        indices = dict(zip(GENES, choices.T, strict=True))
        value = {name: np.array(GENES[name])[indices[name] * (name not in self._inactive)] for name in GENES}
        value["nearby"] = value["nearby"] * (value["neighbours"] > 0)
        weights = np.array([value[name] for name in WEIGHTS])
        fractions = weights / np.maximum(weights.sum(axis=0), 1)
        k_rank, k_noise, bin_width = indices["k"] / 15, np.sqrt(12 / value["k"]), np.sqrt(8 / value["bins"])
        binning, lags, isolation = indices["binning"], indices["lags"] / 7, 1 / (1 + value["neighbours"])
        unadjusted, band, linear = 1 - value["adjust"], value["band"], 2 - 2 * value["trust"]
        roots = np.sqrt(fractions)
        quadratic = np.array([k_noise, lags, unadjusted, band, linear])
        interactions = [*(np.array([unadjusted, linear, band]) * k_noise), unadjusted * linear, band * linear]
        axes = [k_rank, bin_width, binning, lags, isolation, unadjusted, band, linear, roots]
        terms = [bin_width**2, binning, isolation, quadratic, quadratic**2, interactions, roots, fractions]
        return EncodedPoints(np.vstack(axes).T, np.vstack([*terms, 2 * unadjusted * roots]).T)


def _prepare_observations(evaluated: Observations) -> tuple[Choices, Floats, Floats]:
    """Return choices, losses and noise, best first. A log transform limits the influence of large losses."""
    ordered = sorted(evaluated, key=evaluated.__getitem__)[:MAX_OBSERVATIONS]
    losses = np.array([evaluated[settings] for settings in ordered])
    scaled = np.log1p(50 * (losses - losses[0]) / max(abs(losses[0]), 1e-3))
    noise = NOISE_STD + 0.15 * np.maximum(scaled - 0.5, 0)
    return np.array([to_choices(settings) for settings in ordered]), scaled, noise


def _compute_kernel(left: EncodedPoints, right: EncodedPoints, covariance: Floats) -> Floats:
    """Return the sum of a linear, a Matern 3/2, an exponential and a constant kernel."""
    smooth = np.sqrt(3) * cdist(left.axes * SMOOTH_RATES, right.axes * SMOOTH_RATES)
    rough = cdist(left.axes * ROUGH_RATES, right.axes * ROUGH_RATES)
    linear = left.terms @ covariance @ right.terms.T
    matern = SMOOTH_STD**2 * (1 + smooth) * np.exp(-smooth)
    return np.asarray(linear + matern + ROUGH_STD**2 * np.exp(-rough) + 1)
