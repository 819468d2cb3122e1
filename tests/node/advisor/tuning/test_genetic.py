import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.tuning import meta_learner
from roadword.node.advisor.tuning.chromosome import (
    BITS,
    GENES,
    compute_median_settings,
    decode,
    encode,
    to_choices,
)
from roadword.node.advisor.tuning.genetic import SURROGATE_EVALUATIONS, run_genetic_search
from roadword.node.advisor.tuning.surrogate import Surrogate


@given(st.lists(st.booleans(), min_size=BITS, max_size=BITS))
def test_chromosome_round_trip(bits):
    settings = decode(np.array(bits))
    assert msgspec.json.decode(msgspec.json.encode(settings), type=ForecastSettings) == settings
    assert encode(settings).tolist() == bits


def test_genes_encode_all_default_settings():
    assert set(GENES) == set(ForecastSettings.__struct_fields__)
    assert decode(encode(ForecastSettings())) == ForecastSettings()


def test_adjacent_values_differ_by_one_bit():
    genes = np.array([encode(ForecastSettings(k=k)) for k in GENES["k"]])
    assert (genes[1:] != genes[:-1]).sum(axis=1).tolist() == [1] * 15


def test_median_settings_are_gene_wise():
    population = [
        ForecastSettings(k=12, lags=8),
        ForecastSettings(k=40, lags=1),
        ForecastSettings(k=240, lags=16),
    ]
    assert compute_median_settings(population) == ForecastSettings(k=40, lags=8)


def compute_distances(candidates):
    return [
        float(np.abs(np.subtract(to_choices(settings), to_choices(ForecastSettings()))).sum())
        for settings in candidates
    ]


def test_search_improves_within_budget_and_is_deterministic():
    runs = [list(run_genetic_search(compute_distances, 125, seed)) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    losses = [loss for _, loss in runs[0]]
    assert len(losses) == 125
    assert min(losses) < 0.7 * min(losses[:12])


def test_starts_are_evaluated_first():
    starts = [ForecastSettings(k=12), ForecastSettings(k=240)]
    assert [settings for settings, _ in run_genetic_search(compute_distances, 2, 0, starts)] == starts


def create_meta_features(**overrides):
    return meta_learner.MetaFeatures(
        **dict.fromkeys(meta_learner.MetaFeatures.__struct_fields__, 0.0) | overrides
    )


def test_warm_start_uses_nearest_runs():
    effects = meta_learner.load_prior_runs()[0].effects
    runs = [
        meta_learner.PastRun(create_meta_features(regularity=0.9 + n / 100), ForecastSettings(k=20), effects)
        for n in range(6)
    ]
    runs += [
        meta_learner.PastRun(create_meta_features(regularity=n / 100), ForecastSettings(k=200))
        for n in range(6)
    ]  # as in version 1
    assert [
        meta_learner.suggest_warm_start(runs, create_meta_features(regularity=query))[0].k
        for query in (0.8, 0.2)
    ] == [20, 200]


def create_quadratic_loss(k, band):
    def losses(candidates):
        return [
            1 + 0.01 * np.log(settings.k / k) ** 2 + 0.05 * (settings.band - band) ** 2
            for settings in candidates
        ]

    return losses


def test_prior_from_similar_runs_converges_faster():
    runs = []
    for regularity, losses in (0, create_quadratic_loss(12, 0)), (1, create_quadratic_loss(240, 1)):
        candidates = dict(run_genetic_search(losses, 60, 0))
        runs += [
            meta_learner.PastRun(
                create_meta_features(regularity=regularity),
                ForecastSettings(),
                Surrogate().estimate_effects(candidates),
            )
        ] * 20

    def compute_mean_loss(surrogate):
        results = [
            list(run_genetic_search(create_quadratic_loss(240, 1), 4, seed, [ForecastSettings()], surrogate))[
                1:
            ]
            for seed in range(3)
        ]
        return np.mean([loss - 1 for run in results for _, loss in run])

    similar, dissimilar = (
        compute_mean_loss(meta_learner.suggest_warm_start(runs, create_meta_features(regularity=query))[1])
        for query in (1, 0)
    )
    assert 2 * similar < min(dissimilar, compute_mean_loss(Surrogate()))


@pytest.mark.parametrize("losses", [compute_distances, lambda candidates: [0.0] * len(candidates)])
def test_surrogate_proposals_are_unique_and_precede_genetic_search(losses):
    run = list(
        run_genetic_search(
            losses,
            SURROGATE_EVALUATIONS + 7,
            0,
            [ForecastSettings(k=13)],
            Surrogate(inactive_genes={"neighbours"}),
        )
    )
    assert len(run) == SURROGATE_EVALUATIONS + 7
    assert len(dict(run[:SURROGATE_EVALUATIONS])) == SURROGATE_EVALUATIONS
    assert run[0][0] == ForecastSettings(k=12)  # the nearest encodable value


def test_shipped_prior_covers_both_objectives():
    assert {run.meta_features.is_classification for run in meta_learner.load_prior_runs() if run.effects} == {
        0,
        1,
    }
