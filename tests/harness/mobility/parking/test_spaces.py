import pytest

from roadword.harness.mobility.parking.spaces import Spaces
from roadword.harness.parking_settings import ParkingSettings
from roadword.node.roads.city import generate_city

ROADS = generate_city(blocks=12)


def count_spaces(spaces):
    return [spaces.count_free(segment) for segment in range(len(ROADS))]


def test_turnover_keeps_the_occupancy_and_depends_only_on_the_seed():
    capacities = count_spaces(Spaces(ROADS, ParkingSettings(occupancy=0), 1, 0))
    assert not any(capacity for capacity, flag in zip(capacities, ROADS.is_highway, strict=True) if flag)
    first, second = (Spaces(ROADS, ParkingSettings(occupancy=0.8, stay_minutes=10), 1, 0) for _ in range(2))
    initial = count_spaces(first)
    for _ in range(900):
        first.advance(1)
        second.advance(1)
    assert initial != count_spaces(first) == count_spaces(second)
    assert sum(count_spaces(first)) == pytest.approx(0.2 * sum(capacities), rel=0.15)


def test_vehicle_takes_one_space_and_frees_its_previous_one():
    spaces = Spaces(ROADS, ParkingSettings(), 1, 1)
    before = count_spaces(spaces)
    spaces.take_space(segment := before.index(1), 0)
    assert spaces.count_free(segment) == 0 and sum(count_spaces(spaces)) == sum(before)
