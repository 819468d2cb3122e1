import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from roadword.harness.routing.alt_router import LandmarkRouter
from roadword.harness.routing.router_factory import create_shared_router
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import sketch_map


def add_dead_ends(roads):
    """Remove the turns of every tenth segment, so that some goals and landmarks are unreachable."""
    counts = np.diff(roads.turn_starts)
    has_turns = np.arange(len(roads)) % 10 > 0
    starts = np.concatenate([[0], np.cumsum(counts * has_turns)]).astype(np.int32)
    return replace(roads, turn_starts=starts, turns=roads.turns[np.repeat(has_turns, counts)])


@pytest.mark.parametrize("transform", [replace, add_dead_ends])
def test_routes_equal_dijkstra_including_ties(transform):
    roads, rng = transform(generate_city(3, 10)), np.random.default_rng(1)
    dijkstra, alt, free_s = Router(roads), LandmarkRouter(roads, 0), roads.free_flow_s
    congested_s = free_s * np.where(rng.random(len(roads)) < 0.1, 8, 1)
    specialized, lengths = alt.specialize_for(congested_s), set()
    for times_s in (free_s, congested_s, free_s * rng.uniform(0.3, 2, len(roads)), np.full(len(roads), 20.0)):
        for start, goal in [*rng.integers(len(roads), size=(150, 2)).tolist(), (5, 5)]:
            route = alt.find_route(times_s, start, goal)
            assert (
                route
                == dijkstra.find_route(times_s, start, goal)
                == specialized.find_route(times_s, start, goal)
            )
            assert route == dijkstra.find_route(times_s, start, goal, route)
            lengths.add(len(route))
    assert max(lengths) > 10
    assert transform is replace or 0 in lengths


def test_falls_back_to_dijkstra_without_numba(monkeypatch):
    roads = generate_city(3, 10)
    assert type(create_shared_router(roads)) is LandmarkRouter
    monkeypatch.setitem(sys.modules, "roadword.harness.routing.alt_router", None)
    assert type(create_shared_router(roads)) is Router


@pytest.mark.parametrize("chains", [[(0, 1)], [(0, 1, 2)], [(0, 1, 0), (2, 3, 4, 2)]])
def test_routes_are_equal_on_tiny_and_disconnected_maps(chains):
    roads = sketch_map({n: (100 * n, 80 * (n % 2)) for n in range(5)}, one_way=chains)
    dijkstra, alt = Router(roads), LandmarkRouter(roads, 0)
    for endpoints in product(range(len(roads)), repeat=2):
        assert alt.find_route(roads.free_flow_s, *endpoints) == dijkstra.find_route(
            roads.free_flow_s, *endpoints
        )


@pytest.mark.parametrize("scale", [1e-3, 1, 1e5])
def test_routes_are_equal_when_costs_saturate_first_or_last_bucket(scale):
    roads, rng = generate_city(4, 10), np.random.default_rng(2)
    times_s = roads.free_flow_s * rng.uniform(1, 9, len(roads)) * scale
    dijkstra, alt = Router(roads), LandmarkRouter(roads, 0)
    for endpoints in rng.integers(len(roads), size=(100, 2)).tolist():
        route = dijkstra.find_route(times_s, *endpoints)
        assert (
            alt.find_route(times_s, *endpoints)
            == route
            == alt.specialize_for(times_s).find_route(times_s, *endpoints)
        )
