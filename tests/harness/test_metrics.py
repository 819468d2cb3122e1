import numpy as np
import pytest
from support.simulation import create_simulation

from roadword.harness.metrics import RouteSampler
from roadword.harness.mobility.built_in import BuiltInMobility
from roadword.harness.scenario import Scenario, load_scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.routing import compute_cost_s


def test_run_without_samples_raises(router):
    scenario = Scenario(vehicles=1)
    mobility = BuiltInMobility(router, scenario, 1)
    mobility.absent = {0}
    sampler = RouteSampler(router, mobility, scenario)
    sampler.sample_routes(0, fleet=None)
    with pytest.raises(RoadwordError, match="no equipped vehicle was on the road"):
        sampler.compute_means()


def test_cached_best_routes_give_the_same_regret_as_a_full_search(router):
    simulation, fleet = create_simulation(router, load_scenario("accident", vehicles=20, minutes=8), "paper")
    regrets_s = []
    for now_ms in range(0, simulation.measured_ms, 1000):
        simulation.step(fleet)
        true_times_s = simulation.mobility.get_true_times_s(now_ms)
        for index in simulation.sampler.get_due_vehicles(now_ms):
            route = simulation.mobility.vehicles[index].route
            best = router.find_route(true_times_s, route[0], route[-1])
            regrets_s.append(compute_cost_s(route, true_times_s) - compute_cost_s(best, true_times_s))
    assert simulation.sampler.compute_means()["regret_s"] == pytest.approx(np.mean(regrets_s))
    assert max(regrets_s) > 0
