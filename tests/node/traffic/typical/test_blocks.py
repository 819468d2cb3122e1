import numpy as np

from roadword.node.roads.sketch import sketch_map
from roadword.node.traffic.typical.blocks import get_blocks


def create_grid(columns):
    junctions = {100 * x + y: (150 * x, 150 * y) for x in columns for y in range(12)}
    chains = [[100 * x + y for y in range(12)] for x in columns]
    return sketch_map(junctions, two_way=[*chains, *zip(*chains, strict=True)])


def get_member_ids(roads):
    blocks = get_blocks(roads)
    return {
        block_id: roads.ids[members[members < len(roads)]].tolist()
        for block_id, members in zip(blocks.ids.tolist(), blocks.members, strict=True)
    }


def test_each_segment_is_in_exactly_one_block():
    roads = create_grid(range(12))
    blocks = get_blocks(roads)
    assert np.sort(blocks.members[blocks.members < len(roads)]).tolist() == list(range(len(roads)))
    assert all(segment in blocks.members[blocks.block_of[segment]] for segment in range(len(roads)))


def test_overlapping_maps_have_equal_blocks_away_from_their_edges():
    west_map, east_map = create_grid(range(24)), create_grid(range(4, 28))
    west, east = get_member_ids(west_map), get_member_ids(east_map)
    shared_ids = west.keys() & east.keys()
    assert all(west[block_id] == east[block_id] for block_id in shared_ids)
    overlap_count = len(np.intersect1d(west_map.ids, east_map.ids))
    assert sum(len(west[block_id]) for block_id in shared_ids) > 0.7 * overlap_count
    assert {get_blocks(east_map).get(block_id) for block_id in west.keys() - shared_ids} == {None}


def test_map_of_one_segment_has_one_block():
    roads = sketch_map({1: (0, 0), 2: (100, 0)}, one_way=[(1, 2)])
    assert list(get_member_ids(roads).values()) == [roads.ids.tolist()]
