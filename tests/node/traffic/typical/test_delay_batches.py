"""Deferred evaluation of the delay model's samples."""

import random
from functools import partial

import numpy as np

from roadword.node.roads.city import generate_city
from roadword.node.traffic.estimation.assessment import compute_incident_density
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS
from roadword.node.traffic.typical.delay_model import DelayModel


def test_reading_the_likelihoods_between_samples_changes_no_result():
    roads, generator = generate_city(blocks=4), random.Random(1)
    density = partial(compute_incident_density, DEFAULT_PARAMETERS.estimator)
    eager, batched, restored = (DelayModel(roads, DEFAULT_PARAMETERS.delay, density) for _ in range(3))
    for _ in range(50):
        sample = generator.randrange(4), generator.uniform(5, 10), generator.uniform(15, 60)
        eager.add_sample(*sample)
        batched.add_sample(*sample)
        assert eager.log_likelihoods.any()
    restored.load_log_likelihoods(eager.log_likelihoods.tobytes())
    for model in eager, batched, restored:
        model.refit()
        assert np.array_equal(model.log_likelihoods, eager.log_likelihoods)
        assert model.ratio == eager.ratio > 1
