import numpy as np
import pytest
from scipy.special import expit

from roadword.node.gossip.ranking.features import (
    GENERIC_FEATURES,
    ROW_DTYPE,
    Candidates,
    RankingContext,
    create_log_feature,
)
from roadword.node.gossip.ranking.online_ranker import OnlineRanker
from roadword.node.gossip.settings import OnlineLearningParameters

CONTEXT = RankingContext(1000, 0, 0, GENERIC_FEATURES | {"log_news_s": create_log_feature("news_s")})
SCALES = {"log_news_s": (3.0, 1.5), "log_age_s": (5.0, 1.5), "log_held_s": (4.0, 1.5)}


class ScaledRanker:
    """Returns `factor` times the true logit."""

    def __init__(self, factor):
        self.factor = factor

    def score(self, candidates):
        return self.factor * (candidates["log_news_s"] - 4)


def generate_batch(rng, row_count):
    rows = np.zeros(row_count, ROW_DTYPE)
    rows["significance_s"] = np.expm1(rng.uniform(0, 6, row_count))
    rows["time_s"] = rows["stored_s"] = CONTEXT.utc_s - rng.integers(0, 900, row_count)
    candidates = Candidates(rows, CONTEXT)
    return candidates, expit(ScaledRanker(1).score(candidates))


@pytest.mark.parametrize("factor", [1, 0, -1, -5])
def test_online_learning_converges_from_any_base_ranker(factor):
    rng, ranker = (
        np.random.default_rng(0),
        OnlineRanker(ScaledRanker(factor), SCALES, OnlineLearningParameters()),
    )
    for _ in range(300):
        candidates, probabilities = generate_batch(rng, 4)
        ranker.partial_fit(candidates, (rng.random(4) < probabilities).astype(float))
    candidates, probabilities = generate_batch(rng, 500)
    assert np.abs(expit(ranker.score(candidates)) - probabilities).mean() < 0.05
