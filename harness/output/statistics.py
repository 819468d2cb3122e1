"""Paired differences with Student-t intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # the interval's half-width; None for a single pair, which has no variance

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)

    @property
    def is_significant(self) -> bool:
        """Whether the confidence interval exists and excludes zero."""
        return self.margin is not None and abs(self.mean) > self.margin


def compute_paired_difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    """Return the mean of `values[i] - baseline[i]`, with its 95% confidence interval."""
    deltas = np.array([value - base for value, base in zip(values, baseline, strict=True)])
    mean = float(deltas.mean())
    if len(deltas) < 2 or not math.isfinite(mean):
        return Difference(mean, None)
    quantile = stdtrit(len(deltas) - 1, (1 + CONFIDENCE) / 2)
    return Difference(mean, float(quantile * deltas.std(ddof=1) / math.sqrt(len(deltas))))
