"""Online learning: a logistic regression that corrects the score of a frozen ranker."""

from collections.abc import Mapping

import numpy as np

from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.gossip.ranking.rankers import Ranker
from roadword.node.gossip.settings import OnlineLearningParameters

MAX_LOGIT = 20.0


class OnlineRanker:
    """Starts equal to `base`. Its inputs are a constant, the base score and the features in `scales`.

    `scales` gives each feature's approximate mean and standard deviation, so that one prior suits all.
    """

    def __init__(
        self, base: Ranker, scales: Mapping[str, tuple[float, float]], parameters: OnlineLearningParameters
    ) -> None:
        self._base, self._parameters, self._features = base, parameters, list(scales)
        self._means, self._deviations = np.array(list(scales.values())).T
        self._size = len(scales) + 2
        self._weights = np.zeros(self._size)
        self._hessian = np.zeros((self._size, self._size))

    def dump_state(self) -> list[float]:
        """Return the weights and the Hessian."""
        return [*self._weights.tolist(), *self._hessian.ravel().tolist()]

    def load_state(self, state: list[float]) -> None:
        """Restore the result of `dump_state`. A `state` of another size is ignored."""
        size = self._size
        if len(state) == size * (size + 1):
            self._weights, self._hessian = np.array(state[:size]), np.reshape(state[size:], (size, size))

    def score(self, candidates: Candidates) -> Column:
        return self._compute_logits(candidates)[0]

    def partial_fit(self, candidates: Candidates, labels: Column) -> None:
        """Take one Newton step towards `labels`, which are from 0 to 1."""
        logits, inputs = self._compute_logits(candidates)
        probabilities = 1 / (1 + np.exp(-logits.clip(-MAX_LOGIT, MAX_LOGIT)))
        residuals = labels - probabilities
        # A confident error has almost no curvature, and would cause a very large step.
        curvatures = np.maximum(probabilities * (1 - probabilities), np.abs(residuals) / 4)
        self._hessian *= (1 - 1 / self._parameters.memory_examples) ** len(labels)
        self._hessian += inputs.T * curvatures @ inputs
        prior = self._parameters.prior_precision * np.eye(self._size)
        self._weights += np.linalg.solve(self._hessian + prior, residuals @ inputs)

    def _compute_logits(self, candidates: Candidates) -> tuple[Column, Column]:
        base_scores = self._base.score(candidates)
        inputs = np.ones((len(base_scores), self._size))
        inputs[:, 2:] = (candidates.matrix(self._features) - self._means) / self._deviations
        inputs[:, 1] = base_scores.clip(-MAX_LOGIT, MAX_LOGIT) / 2
        return base_scores + inputs @ self._weights, inputs
