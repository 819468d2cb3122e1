import numpy as np
import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.city import generate_city
from roadword.node.roads.network import RoadType


def test_city_is_determined_by_seed():
    assert generate_city(1).digest == generate_city(1).digest != generate_city(2).digest


def test_default_city_matches_chicago_west_statistics():
    city = generate_city()
    assert len(city) == pytest.approx(2750, rel=0.1)
    assert np.median(city.length_m) == pytest.approx(102, rel=0.1)
    assert city.length_m.sum() / city.free_flow_s.sum() * 3.6 == pytest.approx(36, rel=0.1)
    pairs = set(zip(city.start_junction.tolist(), city.end_junction.tolist(), strict=True))
    assert 0.15 < np.mean([(end, start) not in pairs for start, end in pairs]) < 0.4


@pytest.mark.parametrize("blocks", [*range(4, 20), 30, 100])
def test_every_size_is_connected_and_has_expressways(blocks):
    city = generate_city(seed=blocks, blocks=blocks)
    assert len(city.largest_component) >= 0.99 * len(city)
    assert city.is_highway[city.largest_component].sum() >= 8
    assert (city.road_type[city.largest_component] == RoadType.RAMP).sum() >= 8


def test_rejects_too_few_blocks():
    with pytest.raises(RoadwordError, match="blocks must be from 4 to 500, got 3"):
        generate_city(blocks=3)
