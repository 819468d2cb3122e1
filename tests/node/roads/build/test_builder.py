import math
import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.raw_network import RawNetwork, Road
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.network import RoadType
from roadword.node.roads.segment_ids import compute_segment_ids
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.roads.sources import open_map

# A 4 x 3 grid with 100 m spacing and node 0 in the south-west.
POSITIONS = {node: to_lon_lat((node % 4 * 100, node // 4 * 100)) for node in range(12)}


def build_grid_map(*roads, **options):
    return build_map(RawNetwork(positions=POSITIONS, roads=list(roads), **options))


def get_endpoints(roads):
    return list(zip(roads.start_junction.tolist(), roads.end_junction.tolist(), strict=True))


def test_segment_merges_consecutive_roads():
    roads = build_grid_map(
        Road([0, 1], RoadType.PRIMARY, 72, 72, max_height_m=4),
        Road([3, 2, 1], RoadType.TERTIARY, 36, 18, max_height_m=3, max_weight_t=7.5),
    )
    assert get_endpoints(roads) == [(0, 3), (3, 0)]
    assert roads.length_m == pytest.approx([300, 300], abs=0.05)
    assert roads.free_flow_s == pytest.approx([5 + 40, 5 + 20], abs=0.05)
    assert roads.road_type.tolist() == [RoadType.TERTIARY] * 2
    assert (roads.max_height_m[0], roads.max_weight_t[0]) == (3, 7.5)
    assert roads.get_shape(1) == pytest.approx(np.array([POSITIONS[node] for node in (3, 2, 1, 0)]), abs=1e-7)


def test_change_to_one_way_creates_junction():
    assert get_endpoints(build_grid_map(Road([0, 1]), Road([1, 2], backward_kph=0))) == [
        (0, 1),
        (1, 0),
        (1, 2),
    ]


def test_isolated_cycle_starts_at_lowest_node():
    roads = build_grid_map(Road([5, 1, 2, 6, 5]))
    assert get_endpoints(roads) == [(1, 1), (1, 1)]
    assert roads.turns.tolist() == [0, 1]


def test_duplicate_roads_are_merged():
    roads = build_grid_map(Road([0, 1, 2]), Road([2, 1, 0], forward_kph=72, backward_kph=72))
    assert roads.free_flow_s == pytest.approx([10, 10], abs=0.01)


def test_coincident_nodes_give_positive_length_and_time():
    roads = build_map(RawNetwork(positions={1: (8, 50), 2: (8, 50)}, roads=[Road([1, 1, 2])]))
    assert roads.length_m.min() > 0
    assert roads.free_flow_s.min() > 0


def test_u_turn_is_legal_only_without_another_exit():
    junctions = {1: (0, 0), 2: (100, 0), 3: (200, 0), 4: (100, 50)}
    roads = sketch_map(junctions, two_way=[(1, 2, 3), (2, 4)], banned_turns=[(4, 2, 1), (4, 2, 3)])

    def get_exits(start, end):
        return roads.end_junction[roads.get_successors(find_segment_between(roads, start, end))].tolist()

    assert get_exits(1, 2) == [3, 4]
    assert get_exits(2, 3) == [2]
    assert get_exits(4, 2) == [4]


def test_sketch_preserves_junctions_and_lengths():
    roads = sketch_map({1: (0, 0), 2: (30, 40), 3: (30, 140)}, one_way=[(1, 2, 3)])
    assert get_endpoints(roads) == [(1, 2), (2, 3)]
    assert roads.free_flow_s.tolist() == [5, 10]
    assert roads.max_height_m.tolist() == [math.inf] * 2


def test_parallel_segment_ids_survive_geometry_change():
    stubs = Road([4, 5]), Road([6, 7])
    before = build_grid_map(*stubs, Road([5, 6]), Road([5, 9, 10, 6]))
    after = build_grid_map(*stubs, Road([5, 9, 6]), Road([6, 5]))
    assert before.ids.tolist() == after.ids.tolist()
    assert (before.length_m > 150).tolist() == (after.length_m > 150).tolist()


def test_id_of_missing_parallel_segment_is_not_reused():
    parallel_ids = compute_segment_ids(np.array([5, 5]), np.array([6, 6]))
    assert len({*parallel_ids, *compute_segment_ids(np.array([5]), np.array([6]))}) == 3


def test_rejects_node_over_degree_limit():
    with pytest.raises(RoadwordError, match="node 0: 200 roads leave it"):
        sketch_map({node: (node, 0) for node in range(201)}, [(0, node) for node in range(1, 201)])


ROAD_LISTS = st.lists(
    st.builds(
        lambda nodes, backward_kph: Road(nodes, backward_kph=backward_kph),
        st.lists(st.integers(0, 11), min_size=2, max_size=5, unique=True),
        st.sampled_from([0, 36]),
    ),
    min_size=1,
    max_size=8,
)


@given(ROAD_LISTS, st.sets(st.integers(0, 11), max_size=2))
def test_random_network_gives_valid_map_with_each_link_once(tmp_path_factory, raw_roads, barriers):
    roads = build_grid_map(*raw_roads, barriers=barriers)
    links = {link for road in raw_roads for link in pairwise(road.nodes)}
    links |= {link for road in raw_roads if road.backward_kph for link in pairwise(road.nodes[::-1])}
    total_m = sum(math.dist(divmod(a, 4), divmod(b, 4)) * 100 for a, b in links)
    assert roads.length_m.sum() == pytest.approx(total_m, rel=1e-3)
    path = tmp_path_factory.getbasetemp() / "random.map"
    save_map(roads, path)
    assert open_map(path).digest == roads.digest


@given(ROAD_LISTS)
def test_map_is_independent_of_road_order_and_splitting(raw_roads):
    links = [road._replace(nodes=link) for road in raw_roads for link in pairwise(road.nodes)]
    random.Random(0).shuffle(links)
    assert build_grid_map(*links).digest == build_grid_map(*raw_roads).digest
