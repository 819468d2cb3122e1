import pytest
from support.osm import format_restriction, format_tags, format_way

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.sources import import_map, open_map

# A crossroads at 5, with 1 to the west, 2 north, 3 east and 4 south.
POSITIONS = {1: (7.999, 50), 2: (8, 50.001), 3: (8.001, 50), 4: (8, 49.999), 5: (8, 50), 6: (8.002, 50)}
NODES = "".join(f'<node id="{node}" lon="{lon}" lat="{lat}"/>' for node, (lon, lat) in POSITIONS.items())
CROSSROADS = NODES + "".join(format_way(arm, [arm, 5]) for arm in (1, 2, 3, 4))


@pytest.fixture
def import_osm(tmp_path):
    def import_osm(*elements):
        (tmp_path / "in.osm").write_text(f'<osm version="0.6">{"".join(elements)}</osm>')
        return import_map(tmp_path / "in.osm")

    return import_osm


def get_endpoints(roads):
    return list(zip(roads.start_junction.tolist(), roads.end_junction.tolist(), strict=True))


def get_exits(roads, arm=1):
    return roads.end_junction[roads.get_successors(find_segment_between(roads, arm, 5))].tolist()


def test_reversed_one_way_opposes_node_order(import_osm):
    roads, _ = import_osm(NODES, format_way(1, [1, 5, 3], oneway="-1", maxspeed="36"))
    assert get_endpoints(roads) == [(3, 1)]
    assert roads.free_flow_s[0] == pytest.approx(14.295, abs=0.001)


def test_only_car_roads_create_junctions(import_osm):
    others = format_way(2, [2, 5], highway="footway"), format_way(3, [4, 5], access="private")
    roads, dropped = import_osm(NODES, format_way(1, [1, 5, 3]), *others)
    assert get_endpoints(roads) == [(1, 3), (3, 1), (4, 5), (5, 4)]
    assert (roads.main_count, roads.turns.tolist()) == (2, [1, 0])
    assert dropped == {"paths and other ways that are not roads": 1}


def test_clipped_way_is_split_at_missing_nodes(import_osm):
    roads, dropped = import_osm(NODES, format_way(1, [98, 1, 5, 99, 3, 6], oneway="yes"))
    assert get_endpoints(roads) == [(1, 5), (3, 6)]
    assert dropped == {"roads cut short by missing nodes": 1}
    assert len(roads.largest_component) == 1


def test_ways_may_precede_their_nodes(import_osm):
    assert get_endpoints(import_osm(format_way(1, [1, 5]), NODES)[0]) == [(1, 5), (5, 1)]


def test_accepts_negative_ids(import_osm):
    roads, _ = import_osm(
        NODES, '<node id="-1" lon="8" lat="50.002"/>', format_way(-1, [2, -1], oneway="yes")
    )
    assert get_endpoints(roads) == [(2, -1)]
    assert roads.length_m[0] == pytest.approx(111.2, abs=0.1)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"restriction": "no_left_turn"}, [3, 4]),
        ({"restriction": "only_left_turn"}, [2]),
        ({"restriction": "no_left_turn", "except": "psv;bicycle"}, [3, 4]),
        ({"restriction": "no_left_turn", "except": "psv; motorcar"}, [2, 3, 4]),
        ({"restriction:motorcar": "no_left_turn"}, [3, 4]),
        ({"type": "restriction:motorcar", "restriction": "no_left_turn"}, [3, 4]),
        ({"type": "restriction:hgv", "restriction": "no_left_turn"}, [2, 3, 4]),
        ({"restriction:hgv": "no_left_turn"}, [2, 3, 4]),
        ({"restriction:conditional": "no_left_turn @ (07:00-09:00)"}, [2, 3, 4]),
    ],
)
def test_turn_restrictions(import_osm, tags, expected):
    roads, _ = import_osm(CROSSROADS, format_restriction(tags))
    assert get_exits(roads) == expected
    assert get_exits(roads, arm=3) == [1, 2, 4]


def test_unreadable_conditions_are_counted(import_osm):
    conditions = "no @ market days", "no @ (Mo-Fr 07:00-09:00 AND weight>7.5)", "no"
    ways = (format_way(arm, [arm, 5], **{"hgv:conditional": text}) for arm, text in enumerate(conditions, 1))
    assert import_osm(NODES, *ways)[1] == {"conditions that cannot be read": 2}


def test_only_u_turn(import_osm):
    assert get_exits(
        import_osm(CROSSROADS, format_restriction({"restriction": "only_u_turn"}, targets=[1]))[0]
    ) == [1]


def test_no_entry_from_several_ways(import_osm):
    roads, _ = import_osm(CROSSROADS, format_restriction({"restriction": "no_entry"}, sources=[1, 3]))
    assert [get_exits(roads, arm) for arm in (1, 3, 4)] == [[3, 4], [1, 4], [1, 2, 3]]


def test_restriction_applies_between_only_two_ways(import_osm):
    roads, _ = import_osm(
        NODES,
        format_way(1, [1, 5]),
        format_way(2, [5, 3]),
        format_restriction({"restriction": "no_straight_on"}),
    )
    assert (get_exits(roads, arm=1), get_exits(roads, arm=3)) == ([1], [1])


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"via": 'type="way" ref="3"'}, "that do not name one drivable turn"),
        ({"targets": [99]}, "that do not name one drivable turn"),
        ({"targets": []}, "with missing members"),
    ],
)
def test_unusable_restrictions_are_counted_and_skipped(import_osm, members, reason):
    roads, dropped = import_osm(CROSSROADS, format_restriction({"restriction": "only_left_turn"}, **members))
    assert get_exits(roads) == [2, 3, 4]
    assert dropped == {f"turn restrictions {reason}": 1}


@pytest.mark.parametrize(
    ("tags", "segment_count"),
    [
        ({"barrier": "bollard"}, 4),
        ({"barrier": "bollard", "motorcar": "yes"}, 2),
        ({"barrier": "gate"}, 2),
        ({"barrier": "gate", "access": "private"}, 4),
    ],
)
def test_barrier_creates_two_dead_ends(import_osm, tags, segment_count):
    roads, _ = import_osm(
        NODES, f'<node id="7" lon="8" lat="50">{format_tags(tags)}</node>', format_way(1, [1, 7, 3])
    )
    assert (len(roads), len(roads.largest_component)) == (segment_count, 2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (NODES, "no road is open to cars"),
        (format_way(1, [1, 2]), "no road has two nodes"),
        (NODES + "<way>", "invalid OSM data: .*line 1"),
        ('<node id="1" lon="east" lat="50"/>', "invalid OSM data: .*east"),
        ('<node id="x" lon="8" lat="50"/>', "invalid OSM data: .*'x'"),
        ('<node id="7" lon="8" lat="95"/>' + format_way(1, [7, 1]), "node 7: lat or lon is out of range"),
        ("<node id='7' action='delete'/>", "line 1: .*action=delete"),
    ],
)
def test_invalid_file_raises_one_line_error(import_osm, body, message):
    with pytest.raises(RoadwordError, match=rf"^\S*in\.osm: .*{message}.*$"):
        import_osm(body)


def test_only_one_of_harrisburgs_restrictions_is_skipped(data):
    _, dropped = import_map(data / "maps/harrisburg.osm.pbf")
    assert sum(count for reason, count in dropped.items() if "restrictions" in reason) == 1


def test_ids_agree_between_the_two_chicago_files(data):
    downtown = open_map(data / "maps/chicago_downtown.graphml.gz", main_only=True)
    loop = open_map(data / "maps/chicago_loop.osm.pbf", main_only=True)
    junctions = {*downtown.start_junction.tolist(), *downtown.end_junction.tolist()}
    comparable = [index for index, pair in enumerate(get_endpoints(loop)) if junctions.issuperset(pair)]
    matched = {index: downtown.index_of.get(int(loop.ids[index])) for index in comparable}
    matched = {index: other for index, other in matched.items() if other is not None}
    assert (len(matched), len(comparable)) == (935, 957)
    assert loop.length_m[list(matched)] == pytest.approx(downtown.length_m[list(matched.values())], abs=3)
    assert len(downtown.largest_component) == pytest.approx(2750, rel=0.05)


@pytest.mark.parametrize("rule", ["no_right_turn_on_red", "no_left_turn_on_red", "no_turn_on_red"])
def test_no_turn_on_red_bans_no_turn(import_osm, rule):
    assert sorted(get_exits(import_osm(CROSSROADS, format_restriction({"restriction": rule}))[0])) == [
        2,
        3,
        4,
    ]


def test_node_height_limit_applies_only_to_adjacent_segments(import_osm):
    bar = f'lat="50">{format_tags({"barrier": "height_restrictor", "maxheight": "2.1"})}</node><node id="4"'
    ways = format_way(1, [1, 5, 3, 6], maxheight="4"), format_way(2, [2, 5], maxheight="4")
    roads, _ = import_osm(NODES.replace('lat="50"/><node id="4"', bar), *ways)
    heights_m = dict(zip(get_endpoints(roads), roads.max_height_m.tolist(), strict=True))
    assert heights_m == {(5, 6): 2.1, (6, 5): 2.1, (1, 5): 4, (5, 1): 4, (2, 5): 4, (5, 2): 4}
    assert roads.ids.tolist() == import_osm(NODES, *ways)[0].ids.tolist()
