import networkx
import numpy as np
import pytest

from roadword.node.roads.build.raw_network import Road
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import MAX_DISTANCE_S, Router, compute_cost_s
from roadword.node.roads.sketch import find_segment_between, sketch_map
from roadword.node.roads.sources import open_map


def assert_costs_equal_networkx(roads):
    rng = np.random.default_rng(0)
    times_s = roads.free_flow_s * rng.choice([1, 1, 8], len(roads))
    graph = networkx.DiGraph()
    graph.add_weighted_edges_from(
        (segment, successor, times_s[successor])
        for segment in range(len(roads))
        for successor in roads.get_successors(segment).tolist()
    )
    router = Router(roads)
    for start, goal in rng.choice(roads.largest_component, (25, 2)).tolist():
        route = router.find_route(times_s, start, goal)
        assert (route[0], route[-1]) == (start, goal)
        assert networkx.is_path(graph, route)
        assert compute_cost_s(route, times_s) == pytest.approx(
            networkx.dijkstra_path_length(graph, start, goal)
        )
        known_route = router.find_route(roads.free_flow_s, start, goal)
        assert compute_cost_s(router.find_route(times_s, start, goal, known_route), times_s) == pytest.approx(
            compute_cost_s(route, times_s)
        )


def test_route_costs_equal_networkx_on_the_generated_city():
    assert_costs_equal_networkx(generate_city())


@pytest.mark.parametrize("name", ["chicago_downtown.graphml.gz", "harrisburg.osm.pbf"])
def test_route_costs_equal_networkx_on_real_maps(data, name):
    assert_costs_equal_networkx(open_map(data / "maps" / name))


def test_distance_ends_at_segment_start_and_unreachable_route_is_empty():
    roads = sketch_map({1: (0, 0), 2: (100, 0), 3: (300, 0), 4: (600, 0)}, one_way=[(1, 2, 3, 4)])
    first, second, third = (find_segment_between(roads, start, start + 1) for start in (1, 2, 3))
    router = Router(roads)
    assert router.distances_s(first)[[first, second, third]].tolist() == [0, 0, 20]
    assert router.distances_s(third)[first] == MAX_DISTANCE_S
    assert router.find_route(roads.free_flow_s, third, first) == []


@pytest.mark.parametrize(("limit", "dimension"), [("max_height_m", "height_m"), ("max_weight_t", "weight_t")])
def test_no_route_when_vehicle_exceeds_limit_of_only_road(limit, dimension):
    junctions = {n: (100 * n, 0) for n in range(4)}
    roads = sketch_map(
        junctions, one_way=[(0, 1), (2, 3)], roads=[Road([1, 2], backward_kph=0, **{limit: 3})]
    )
    route = [find_segment_between(roads, n, n + 1) for n in range(3)]
    for vehicle_size, expected in ((3, route), (3.1, [])):
        router = Router(roads, **{dimension: vehicle_size})
        assert router.find_route(roads.free_flow_s, route[0], route[-1]) == expected
