from itertools import pairwise

import numpy as np
import pytest
from support.simulation import create_simulation

from roadword.harness.mobility.route_following import merge_routes
from roadword.harness.scenario import load_scenario


@pytest.mark.parametrize(
    ("planned", "expected"),
    [
        ([0, 1, 7, 4], [1, 7, 4]),  # starts one segment behind
        ([0, 8, 3, 9, 4], [1, 2, 3, 9, 4]),  # starts with a missed turn
        ([8, 9, 4], [1, 2, 3, 4]),  # starts on the wrong road
    ],
)
def test_routes_merge_at_their_first_common_segment(planned, expected):
    assert merge_routes([1, 2, 3, 4], planned) == expected


def test_vehicles_follow_legal_routes_under_gps_noise(router):
    scenario = load_scenario("rough", vehicles=8, minutes=6)
    simulation, fleet = create_simulation(router, scenario, "roadword")
    is_same_segment, is_same_route = [], []
    for _ in range(360):
        simulation.step(fleet)
        for node, vehicle in zip(fleet.nodes, simulation.mobility.vehicles, strict=True):
            route = vehicle.route
            assert route[-1] == node.destination
            assert all(b in router.roads.get_successors(a) for a, b in pairwise(route[:4]))
            is_same_segment.append(node.position.segment == route[0])
            is_same_route.append(node.route[-len(route) :] == route)
    assert 0.5 < np.mean(is_same_segment) < 0.98 and np.mean(is_same_route) > 0.8
    assert sum(node.counters["reports_made"] for node in fleet.nodes) > 10
