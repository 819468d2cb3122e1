import pytest

from roadword.harness.mobility.trips import generate_itinerary
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sketch import sketch_map


def test_map_without_a_cycle_is_rejected():
    roads = sketch_map({1: (0, 0), 2: (100, 0), 3: (200, 0)}, one_way=[(1, 2, 3)])
    with pytest.raises(RoadwordError, match="no trips"):
        next(generate_itinerary(roads, 1, 0))
