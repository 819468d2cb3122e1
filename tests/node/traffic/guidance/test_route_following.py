import pytest
from support.town import TOWN, get_lat_lon

from roadword.node.roads.position import GpsFix
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.vehicle_router import RoadPoint, Span
from roadword.node.traffic.guidance.route_following import follow_route

FIRST, SECOND, SIDE, REVERSE = (
    find_segment_between(TOWN, *pair) for pair in [(1, 2), (2, 3), (2, 11), (2, 1)]
)


@pytest.mark.parametrize(
    ("matched", "point", "expected"),
    [
        ((SIDE, 15), (510, 15), (SECOND, 10)),  # noise at the junction
        ((SIDE, 40), (500, 40), (SIDE, 40)),  # a wrong turn
        ((REVERSE, 50), (450, 0), (REVERSE, 50)),  # a U-turn
        ((SECOND, 5), (505, 40), (SECOND, 5)),
    ],
)
def test_only_a_real_deviation_leaves_the_route(matched, point, expected):
    spans, fix = [Span(FIRST, 0, 500), Span(SECOND, 0, 300)], GpsFix(*get_lat_lon(*point))
    assert follow_route(TOWN, spans, RoadPoint(FIRST, 490), RoadPoint(*matched), fix) == pytest.approx(
        expected, abs=0.1
    )
