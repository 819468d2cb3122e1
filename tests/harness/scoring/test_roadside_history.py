"""The bias of simulated roadside units' histories."""

from roadword.harness.scenario import load_scenario
from roadword.harness.scoring import roadside_history
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router


def test_estimates_cover_steps_without_reports():
    scenario = load_scenario(
        "incidents", roadside={"count": 2}, incidents={"count": 3}, vehicles=10, minutes=30
    )
    biases = roadside_history.measure_bias(Router(generate_city(blocks=8)), scenario, 1)
    before, after = biases.values()
    assert after.value_count > before.value_count
    assert abs(after.stored_mean - after.all_steps_true_mean) < abs(
        before.stored_mean - before.all_steps_true_mean
    )
    assert list(roadside_history.format_table(biases))[2].split()[3] == f"{after.stored_mean:.2f}"
