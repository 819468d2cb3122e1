import numpy as np
import pytest

from roadword.harness.reproduce.generator import AGES, CURRENT_PERIOD, Interpretation, Region, Trials
from roadword.node.gossip.reports import Report
from roadword.node.roads.routing import compute_cost_s
from roadword.node.traffic.estimation.digital_map import PERIOD_S, DigitalMap
from roadword.node.traffic.parameters import TrafficParameters


def is_route_changed(router, route, segment, travel_s, own_period, age):
    """Return the reference label, by applying the paper's steps to a node's digital map."""
    roads, digital_map = router.roads, DigitalMap(router.roads, TrafficParameters(), lambda _: None)
    digital_map.add_report(
        Report(1, 0, own_period * PERIOD_S, roads.free_flow_s[segment] * 10),
        segment,
        CURRENT_PERIOD * PERIOD_S,
    )
    digital_map.add_report(
        Report(2, 0, (CURRENT_PERIOD - age) * PERIOD_S, travel_s * 10), segment, CURRENT_PERIOD * PERIOD_S
    )
    digital_map.update_estimates(CURRENT_PERIOD * PERIOD_S * 1000)
    best = router.find_route(digital_map.times_s, route[0], route[-1])
    return compute_cost_s(best, digital_map.times_s) < compute_cost_s(route, digital_map.times_s) - 1e-6


@pytest.mark.parametrize("factor", [0.05, 4])
def test_labels_match_reference_implementation(router, factor):
    rng = np.random.default_rng(0)
    region = Region(router.roads, 15, 1, [0], float)
    trips, positive_count = region.epochs[0], 0
    for segment in rng.choice(router.roads.largest_component, 40).tolist():
        periods, travel_s = rng.integers(1, CURRENT_PERIOD, 15), factor * router.roads.free_flow_s[segment]
        trials = region.evaluate_report(trips, segment, travel_s, periods)
        for vehicle, (route, period) in enumerate(zip(trips.routes, periods.tolist(), strict=True)):
            assert trials.distance[vehicle] == pytest.approx(router.distances_s(route[0])[segment], abs=1e-3)
            for age in CURRENT_PERIOD - period - 1, CURRENT_PERIOD - period, CURRENT_PERIOD - period + 1:
                changed = is_route_changed(router, route, segment, travel_s, period, age)
                assert changed == (age < trials.changed_ages[vehicle])
                positive_count += changed
    assert positive_count > 10


def test_negatives_are_downsampled_to_match_the_positives():
    trials = Trials(np.array([5.0, 9.0]), np.array([True, False]), np.array([3, 0]))
    examples = trials.to_balanced_examples(np.random.default_rng(0))
    assert examples.labels.tolist() == [1, 1, 1, 0, 0, 0]
    assert examples.matrix[:3].tolist() == [[0, 5, 1], [1, 5, 1], [2, 5, 1]]


def test_unset_period_makes_labels_independent_of_age(router):
    trials = Region(router.roads, 30, 10, [0], float).draw_trials(
        Interpretation(period="unset"), np.random.default_rng(0)
    )
    assert set(trials.changed_ages.tolist()) == {0, len(AGES)}
