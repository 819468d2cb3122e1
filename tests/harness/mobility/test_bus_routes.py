import json
from itertools import pairwise

import numpy as np
import pytest
from support.simulation import create_simulation

from roadword.harness.mobility.bus_routes import build_bus_circuits
from roadword.harness.scenario import Line, Point, load_scenario
from roadword.node.common.errors import RoadwordError


@pytest.fixture
def route(router):
    roads = router.roads
    return router.find_route(roads.free_flow_s, *roads.largest_component[[3, 200]].tolist())


def test_buses_follow_their_line_despite_congestion(router, route, tmp_path):
    points = np.concatenate([router.roads.get_shape(segment) for segment in route]).tolist()
    (tmp_path / "7.geojson").write_text(json.dumps({"type": "LineString", "coordinates": points}))
    (tmp_path / "s.toml").write_text('base = "incidents"\n[[Lines]]\nfile = "7.geojson"\nbuses = 2')
    scenario = load_scenario(tmp_path / "s.toml", vehicles=4, minutes=5)
    simulation, fleet = create_simulation(router, scenario, "roadword")
    vehicles = simulation.mobility.vehicles
    assert [vehicle.measured_trip_count > 0 for vehicle in vehicles] == [True, True, False, False]
    first, second = vehicles[2].route, vehicles[3].route
    assert first[: len(route)] == route and first[0] != second[0] and set(first) == set(second)
    while vehicles[2].trip_index < 2:
        simulation.step(fleet)
        assert vehicles[2].route == first[-len(vehicles[2].route) :]
        assert fleet.nodes[2].route[0] == vehicles[2].route[0]


def test_line_of_points_becomes_a_legal_circuit(router, route):
    waypoints = [route[0], route[len(route) // 2], route[-1]]
    points = tuple(
        Point(lat=lat, lon=lon) for lon, lat in (router.roads.get_shape(segment)[-1] for segment in waypoints)
    )
    [circuit] = build_bus_circuits(router, Line(points=points))
    assert circuit[0] == circuit[-1] and all(
        b in router.roads.get_successors(a) for a, b in pairwise(circuit)
    )
    assert set(router.roads.end_junction[waypoints]) <= set(router.roads.end_junction[circuit])


def test_degenerate_or_distant_line_is_rejected(router):
    lon, lat = router.roads.origin
    with pytest.raises(RoadwordError, match="must span more than one junction"):
        build_bus_circuits(router, Line(points=(Point(lat, lon),) * 2))
    with pytest.raises(RoadwordError, match=r"lines\.points: lat -8.* km from the drivable roads"):
        build_bus_circuits(router, Line(points=(Point(lon, lat),) * 2))
