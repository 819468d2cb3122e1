"""The ranker interface, and two rankers that need no model."""

from typing import Protocol

import numpy as np

from roadword.node.gossip.ranking.features import Candidates, Column


class Ranker(Protocol):
    def score(self, candidates: Candidates) -> Column:
        """Return one score per report. A node keeps and sends those with the highest."""


class RandomRanker:
    """Hashes the ids with the salt. It draws no numbers, so creating a snapshot cannot change a run."""

    def score(self, candidates: Candidates) -> Column:
        salted_ids = candidates.rows["id"] ^ np.uint64(candidates.viewpoint.salt)
        scores: Column = salted_ids * np.uint64(0x9E3779B97F4A7C15) / 2**64
        return scores


class AgeRanker:
    """Scores 1 / age."""

    def score(self, candidates: Candidates) -> Column:
        scores: Column = 1 / np.maximum(candidates["age_s"], 1)
        return scores
