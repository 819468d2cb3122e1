"""Learns whether isolated claims of a large slowdown are mostly false, by a CUSUM test for each report kind.

Real congestion is soon reported again at a similar slowdown, and a random value is not.
"""

from roadword.node.gossip.reports import MEASURED, STUCK
from roadword.node.traffic.parameters import CorroborationParameters


class ClaimRecord:
    """`scores` rise by 1 with each isolated claim, and fall by `confirmation_weight` with a confirmed one."""

    def __init__(self, parameters: CorroborationParameters) -> None:
        self.scores = {MEASURED: 0.0, STUCK: 0.0}  # no second report confirms a forecast
        self._parameters = parameters

    def get_tested_kind(self, kind: int, slowdown: float) -> int | None:
        """Return `kind` if a claim of `slowdown` counts. Real small ones often stay unconfirmed."""
        return kind if kind in self.scores and slowdown >= self._parameters.large_slowdown else None

    def add_claim(self, kind: int) -> bool:
        """Count an isolated claim, and return whether those of its `kind` are still accepted."""
        threshold = self._parameters.max_unconfirmed
        self.scores[kind] = min(self.scores[kind] + 1, 2 * threshold)
        return self.scores[kind] <= threshold

    def add_confirmation(self, kind: int) -> None:
        """Record that a claim of `kind` was confirmed."""
        self.scores[kind] = max(self.scores[kind] - self._parameters.confirmation_weight, 0.0)

    def decay_scores(self, running_s: float) -> None:
        """Lower the scores for `running_s` of operation, so that rare claims never accumulate."""
        decrement = self._parameters.unconfirmed_rate_hz * running_s
        self.scores = {kind: max(score - decrement, 0.0) for kind, score in self.scores.items()}
