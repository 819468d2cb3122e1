"""Learns the distribution of a normal traversal in this city, from the vehicle's own measurements.

A traversal takes free flow times a log-normal factor. With some probability, it then waits at the
intersection for a half-normal time. The model is a posterior over a grid of these parameters.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.roads.intersection_types import IntersectionType, get_intersection_types
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.traffic.parameters import DelayParameters
from roadword.node.traffic.traversal import SLOW_RATIO

# The grid's axes. A stored posterior is ignored if their sizes have changed.
RATIOS = np.array([0.87, 1.0, 1.1, 1.22, 1.35, 1.5, 1.75, 2.0, 2.4, 2.9, 3.5, 4.3, 5.3, 6.5])  # to free flow
SIGMAS = np.geomspace(0.06, 0.6, 6)
WAIT_SCALES_S = np.geomspace(7, 34, 4)
WAIT_PROBABILITIES = np.array(  # by hypothesis, for each IntersectionType
    [
        (0, minor, minor, crossing)
        for minor, crossing in [(0, 0), (0.03, 0.55), (0.25, 0.25), (0.25, 0.6), (0.5, 0.5), (0.75, 0.75)]
    ]
)
_SHAPE = len(RATIOS), len(SIGMAS), len(WAIT_SCALES_S), len(WAIT_PROBABILITIES)
_FREE_FLOW_INDEX = 1
# NumPy is slow on short rows, so samples are evaluated with ratio and sigma flattened into the last axis.
_FLAT_RATIOS, _FLAT_SIGMAS = RATIOS.repeat(len(SIGMAS)), np.tile(SIGMAS, len(RATIOS))
_DISTINCT_PROBABILITIES = [np.unique_inverse(column) for column in WAIT_PROBABILITIES.T]  # by type
MAX_PENDING_SAMPLES = 16
_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
_NORMAL_DENSITY = 1 / math.sqrt(2 * math.pi)
_LOGISTIC_SCALE = 1.702  # with it, the logistic function approximates the normal distribution function


def compute_drive_density(travel_s: Any, mean_s: Any, sigma: Any, library: Any = math) -> Any:
    """Return the log-normal density of `travel_s`. `library` is math for floats, or numpy for arrays."""
    z = library.log(travel_s / mean_s) / sigma + sigma / 2
    return _NORMAL_DENSITY / (sigma * travel_s) * library.exp(-z * z / 2)


def compute_wait_density(travel_s: Any, mean_s: Any, sigma: Any, scale_s: Any, library: Any = math) -> Any:
    """Return the density of `travel_s` for a drive and a wait, which is approximately skew-normal."""
    spread_s = library.hypot(scale_s, sigma * mean_s)
    z = (travel_s - mean_s) / spread_s
    skew = 1 + library.tanh(_LOGISTIC_SCALE / 2 * z * scale_s / (sigma * mean_s))
    return _NORMAL_DENSITY / spread_s * library.exp(-z * z / 2) * skew


class DelayModel:
    """`ratio`, `sigma` and `wait_scale_s` are the current estimates; they change only in `refit`.

    `compute_incident_density(travel_s, mean_s, library)` is the density of the outliers.
    """

    def __init__(
        self, roads: RoadMap, parameters: DelayParameters, compute_incident_density: Callable[..., Any]
    ) -> None:
        self._log_likelihoods = np.zeros((_SHAPE[3], _SHAPE[2], len(_FLAT_RATIOS)), np.float32)
        self._pending: list[tuple[int, float, float, float]] = []  # type, free flow, travel time, weight
        self._fitted_prior: Floats | None = None  # None if the likelihoods changed since the last fit
        self.sample_count = self._traversal_count = 0
        self.has_gps = self._is_slow = False
        self._free_flow_s, self._types = roads.free_flow_s, get_intersection_types(roads)
        self._parameters, self._compute_incident_density = parameters, compute_incident_density
        self.refit()

    @property
    def log_likelihoods(self) -> NDArray[np.float32]:
        """A new array with the log-likelihood of each grid point, given all samples."""
        self._evaluate_pending_samples()
        return self._log_likelihoods.T.copy().reshape(_SHAPE)

    def add_sample(self, intersection_type: int, free_flow_s: float, travel_s: float) -> None:
        """Add a traversal that ended at an intersection of `intersection_type`."""
        # Consecutive slow traversals are often one incident, so they are not independent evidence.
        was_slow, self._is_slow = self._is_slow, travel_s > SLOW_RATIO * free_flow_s + self.max_wait_s
        weight = self._parameters.slow_sample_weight if self._is_slow and was_slow else 1
        self._pending.append((intersection_type, free_flow_s, travel_s, weight))
        self._fitted_prior = None
        self.sample_count += 1
        if len(self._pending) >= MAX_PENDING_SAMPLES:
            self._evaluate_pending_samples()

    def add_traversal(self, segment: int, travel_s: float) -> None:
        """Add the node's own traversal of `segment`."""
        self._traversal_count += 1
        count, parameters = self._traversal_count, self._parameters
        if count <= parameters.dense_sample_count or count % parameters.sample_interval == 0:
            self.add_sample(self._types.item(segment), self._free_flow_s.item(segment), travel_s)

    def load_log_likelihoods(self, data: bytes) -> None:
        """Restore `log_likelihoods` from its bytes."""
        if len(data) == self.log_likelihoods.nbytes:
            values = np.frombuffer(data, np.float32).reshape(_SHAPE)
            if np.isfinite(values).all():
                self._log_likelihoods = values.reshape(self._log_likelihoods.T.shape).T.copy()
                self._pending, self._fitted_prior = [], None

    def refit(self) -> None:
        """Compute the posterior means. Free flow and no waits remain while their probability exceeds 0.5."""
        if (prior := self._get_prior()) is self._fitted_prior:
            return
        parameters, log_likelihoods, self._fitted_prior = self._parameters, self.log_likelihoods, prior
        posterior = np.exp(log_likelihoods - log_likelihoods.max()) * prior
        posterior /= posterior.sum()
        drive, waits = posterior.sum(axis=(2, 3)), posterior.sum(axis=(0, 1))
        ratio_posterior = drive.sum(axis=1)
        self.ratio = 1.0 if ratio_posterior.item(_FREE_FLOW_INDEX) > 0.5 else float(ratio_posterior @ RATIOS)
        self.sigma = float(drive.sum(axis=0) @ SIGMAS)
        wait_posterior = waits[:, 1:].sum(axis=1) + 1e-12
        wait_odds = float(wait_posterior.sum())
        self.wait_scale_s = float(wait_posterior @ WAIT_SCALES_S) / wait_odds
        self._wait_probabilities: list[float] = (waits.sum(axis=0) @ WAIT_PROBABILITIES).tolist()
        mean_waits_s = _HALF_NORMAL_MEAN * (WAIT_SCALES_S @ waits @ WAIT_PROBABILITIES)
        self._mean_waits_s: list[float] = (mean_waits_s * (wait_odds > 0.5)).tolist()
        self._wait_variances: list[float] = [
            probability * self.wait_scale_s**2 * (1 - probability * _HALF_NORMAL_MEAN**2)
            for probability in self._wait_probabilities
        ]
        # The wait that is exceeded in `wait_tail_probability` of the traversals, by the Chernoff bound.
        self._max_waits_s = [
            self.wait_scale_s
            * math.sqrt(2 * math.log(max(probability / parameters.wait_tail_probability, 1)))
            for probability in self._wait_probabilities
        ]
        self.max_wait_s = self._max_waits_s[IntersectionType.CROSSING]

    def compute_means_s(self) -> Floats:
        """Return a new array with the mean time of every segment."""
        means_s: Floats = self._free_flow_s * self.ratio
        if any(self._mean_waits_s):
            means_s += np.take(self._mean_waits_s, self._types)
        return means_s

    def get_mean_s(self, segment: int) -> float:
        """Return one element of `compute_means_s`."""
        return self._free_flow_s.item(segment) * self.ratio + self.get_mean_wait_s(segment)

    def get_mean_wait_s(self, segment: int) -> float:
        """Return the mean wait at the end of `segment`, over all traversals."""
        return self._mean_waits_s[self._types.item(segment)]

    def get_max_wait_s(self, segment: int) -> float:
        """Return the longest wait that the intersection at the end of `segment` explains."""
        return self._max_waits_s[self._types.item(segment)]

    def get_wait_probability(self, segment: int) -> float:
        """Return the probability of a wait at the end of `segment`."""
        return self._wait_probabilities[self._types.item(segment)]

    def get_wait_variance(self, segment: int) -> float:
        """Return the variance, in square seconds, of the wait at the end of `segment`."""
        return self._wait_variances[self._types.item(segment)]

    def get_variance(self, segment: int, mean_s: float) -> float:
        """Return the variance of a traversal of `segment` whose mean is `mean_s`."""
        intersection_type: int = self._types.item(segment)
        drive_s = mean_s - self._mean_waits_s[intersection_type]
        return (self.sigma * drive_s) ** 2 + self._wait_variances[intersection_type]

    def _evaluate_pending_samples(self) -> None:
        """Add the pending samples to the likelihoods. The result does not depend on the batch size."""
        if not (samples := self._pending):
            return
        parameters, log_likelihoods, self._pending = self._parameters, self._log_likelihoods, []
        _, free_flow_s, travel_s, _ = np.array(samples).T[..., None, None]
        means_s = _FLAT_RATIOS * free_flow_s
        drive = compute_drive_density(travel_s, means_s, _FLAT_SIGMAS, np)
        wait_gains = compute_wait_density(travel_s, means_s, _FLAT_SIGMAS, WAIT_SCALES_S[:, None], np) - drive
        outlier = self._compute_incident_density(travel_s, means_s, np) + parameters.error_density / travel_s
        bases = (drive + outlier).repeat(len(WAIT_SCALES_S), axis=1)
        for (intersection_type, _, _, weight), gain, base in zip(samples, wait_gains, bases, strict=True):
            probabilities, rows = _DISTINCT_PROBABILITIES[intersection_type]
            densities = probabilities[:, None, None] * gain
            densities += base
            np.log(densities, out=densities)
            log_likelihoods *= 1 - 1 / parameters.memory_count
            log_likelihoods += (densities if weight == 1 else densities * weight).take(rows, axis=0)

    def _get_prior(self) -> Floats:
        parameters = self._parameters
        no_wait = parameters.gps_no_wait_probability if self.has_gps else parameters.no_wait_probability
        return _compute_prior(parameters.free_flow_probability, no_wait, parameters.prior_sigma)


@functools.cache
def _compute_prior(free_flow_probability: float, no_wait_probability: float, sigma: float) -> Floats:
    ratios = RATIOS**-2
    ratios[_FREE_FLOW_INDEX] = 0
    ratios *= (1 - free_flow_probability) / ratios.sum()
    ratios[_FREE_FLOW_INDEX] = free_flow_probability
    waits = np.full(len(WAIT_PROBABILITIES), (1 - no_wait_probability) / (len(WAIT_PROBABILITIES) - 1))
    waits[0] = no_wait_probability
    sigmas = np.exp(-(np.log(SIGMAS / sigma) ** 2))
    prior: Floats = np.einsum("r,s,b,w->rsbw", ratios, sigmas, np.ones(len(WAIT_SCALES_S)), waits)
    return prior
