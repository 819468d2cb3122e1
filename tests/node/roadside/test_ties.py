import pytest

from roadword.node.roads.sketch import sketch_map
from roadword.node.roadside.ties import Ties


def test_sensors_map_to_directed_segments(street, ties):
    s = street.get_segment
    assert {sensor: mapping.segments for sensor, mapping in ties.tied.items()} == {
        "east": (s(2, 3), s(3, 4)),
        "west": (s(4, 3), s(3, 2)),
        "lane": (s(3, 6),),
        "facing west": (s(2, 1),),
        "overridden": (s(1, 2),),
        street.get_sensor_name(4, 5): (s(4, 5),),
    }
    unmatched = {entry["sensor"]: entry for entry in ties.to_json()["unmatched"]}
    assert unmatched.keys() == {"either way", "wrong way", "in a field", "nowhere", "typo", "lost"}
    assert set(unmatched["either way"]["candidates"]) == {
        street.get_sensor_name(1, 2),
        street.get_sensor_name(2, 1),
    }


def test_link_between_parallel_roads_is_unmatched(street):
    decks = sketch_map({1: (0, 0), 2: (500, 0), 3: (0, 2), 4: (500, 2)}, one_way=[(1, 2), (3, 4)])
    (ties := Ties(decks)).update(["A"], {"A": street.create_location((0, 0), (500, 0))})
    assert not ties.tied and len(ties.unmatched["A"].candidates) == 2


@pytest.mark.parametrize(("bend_m", "is_mapped"), [(5, False), (90, False), (300, True)])
def test_link_over_fork_is_mapped_only_if_one_branch_is_much_shorter(street, bend_m, is_mapped):
    points = {1: (0, 0), 2: (100, 0), 3: (400, 0), 4: (400, bend_m), 5: (700, 0), 6: (800, 0)}
    fork = sketch_map(points, one_way=[(1, 2), (2, 3), (3, 5), (2, 4), (4, 5), (5, 6)])
    (ties := Ties(fork)).update(["A"], {"A": street.create_location((0, 0), (800, 0))})
    assert ("A" in ties.tied, "A" in ties.unmatched) == (is_mapped, not is_mapped)
