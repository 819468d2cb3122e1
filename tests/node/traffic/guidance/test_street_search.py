import pytest
from hypothesis import given
from hypothesis.strategies import lists, sampled_from
from support.osm import format_node, format_way
from support.town import build_town, get_east_north, get_lat_lon

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.city import generate_city
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.traffic.guidance.street_search import search_streets

NAMES = [
    "Mühlstraße",
    "Mill Road",
    "Søndre Ringgade",
    "Bread and Butter Lane",
    "North 5th Avenue",
    "Тверская улица",
]
ROADS = build_town(
    *(
        format_node(100 + 2 * index + end, 5000 + 100 * end, 500 * index)
        for index in range(len(NAMES))
        for end in (0, 1)
    ),
    *(
        format_way(100 + index, (100 + 2 * index, 101 + 2 * index), name=name, ref="B 27" * (index == 0))
        for index, name in enumerate(NAMES)
    ),
)


def search_from(query, origin=(0, 0)):
    return search_streets(ROADS, query, get_geometry(ROADS).project_position(*get_lat_lon(*origin)))


@pytest.mark.parametrize(
    ("name", "queries"),
    [
        ("High Street", ["high street", "HIGH ST.", "street high", "hig", "high stret", "  High   Street "]),
        ("Rua São João", ["sao joao", "R. S. João", "Sa\u0303o"]),
        ("Mühlstraße", ["muhlstrasse", "Muehlstr.", "Mühl Straße", "Mühlstr"]),
        ("Søndre Ringgade", ["sondre", "soendre ringgade"]),
        ("B 27", ["b27", "B-27"]),
        ("Bread and Butter Lane", ["bread and butter"]),
        ("North 5th Avenue", ["n 5th ave"]),
        ("Тверская улица", ["тверская"]),
    ],
)
def test_names_as_people_type_them(name, queries):
    for query in queries:
        assert [result.name for result in search_from(query)[:1]] == [name], query


@pytest.mark.parametrize(
    "query", ["High & Mill", "high st and mill rd", "High/Mill", "High at Mill", "High, Mill"]
)
def test_crossing(query):
    [result] = search_from(query)
    assert (result.name, result.kind) == ("High Street & Mill Road", "crossing")
    assert get_east_north((result.lon, result.lat)) == pytest.approx((500, 0), abs=0.1)


def test_streets_with_one_name_are_separate_and_nearest_first():
    for origin, expected_m in ((0, 0), [500, 5050]), ((6000, 0), [5050, 500]):
        results = search_from("Mill Road", origin)
        assert [get_east_north((result.lon, result.lat))[0] for result in results] == pytest.approx(
            expected_m, abs=1
        )


@pytest.mark.parametrize("query", ["", " & ", "Park & High", "Zebra", ".*", "\0"])
def test_no_match(query):
    assert search_from(query) == []


@given(
    lists(sampled_from(["high", "mill", "&", " and ", "\n", "(", "\\", "5", "ß", " ", "\u0301"]), max_size=8)
)
def test_any_query_gives_sorted_results(parts):
    results = search_from("".join(parts))
    assert results == sorted(results)


def test_errors_name_the_cause():
    with pytest.raises(RoadwordError, match="200 characters"):
        search_from("a" * 201)
    with pytest.raises(RoadwordError, match="no street names"):
        search_streets(generate_city(1, 4), "Main")


def test_crossing_without_a_common_node():
    roads = build_town(
        format_node(30, 515, -15), format_node(31, 515, -300), format_way(30, (30, 31), name="Low Road")
    )
    [result] = search_streets(roads, "high & low")
    assert get_east_north((result.lon, result.lat)) == pytest.approx((500, 0), abs=0.1)


def test_crossing_at_a_large_roundabout():
    ring = {30: (3000, 200), 31: (2800, 0), 32: (3000, -200), 33: (3200, 0)}
    nodes = ring | {
        34: (3000, 900),
        35: (3000, -900),
        36: (4000, 0),
        37: (4050, 50),
        38: (4050, -50),
        39: (4900, 0),
    }
    roads = build_town(
        *(format_node(node, *position) for node, position in nodes.items()),
        format_way(30, (30, 31, 32), junction="roundabout"),
        format_way(31, (32, 33, 30), junction="roundabout", name="The Circus"),
        format_way(32, (4, 31), name="High Street"),
        format_way(33, (34, 30), name="Low Road"),
        format_way(34, (32, 35), name="Low Road"),
        format_way(35, (33, 36)),
        format_way(36, (36, 38, 37, 36), junction="roundabout"),
        format_way(37, (37, 39), name="Far Road"),
    )
    for query in "high & low", "low & high":
        [result] = search_streets(roads, query)
        assert tuple(map(round, get_east_north((result.lon, result.lat)))) in ring.values()
    assert search_streets(roads, "high & far") == search_streets(roads, "mill & low") == []
