from pathlib import Path

import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sources import open_map

SAMPLES = Path(__file__).with_name("samples")


def test_positions_on_way_nodes_are_used():
    roads = open_map(SAMPLES / "overpass_geom.osm")
    assert (len(roads.ids), roads.bounds) == (2, pytest.approx((20, 10, 20.004, 10)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("overpass_partial.osm", 'incomplete.*Query timed out in "print"'),
        ("overpass_remark.osm", 'incomplete.*Query timed out in "query"'),
        ("overpass.json", "ask for OSM XML"),
    ],
)
def test_an_unusable_reply_is_rejected(name, message):
    with pytest.raises(RoadwordError, match=message):
        open_map(SAMPLES / name)
