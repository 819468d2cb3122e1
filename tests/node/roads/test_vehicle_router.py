import math
from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest
from support.osm import (
    DEPOT,
    TOWN,
    build_osm_map,
    build_town,
    format_node,
    format_restriction,
    format_way,
    parse_tag_list,
)

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.access import PROFILES, Access
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between
from roadword.node.roads.vehicle_router import RoadPoint, create_router

ALL = " ".join(PROFILES)


def locate_node(roads, node, *, is_start=False):
    """Return the points at the dead end `node`, on the segments that leave or enter it."""
    junctions = roads.start_junction if is_start else roads.end_junction
    return [
        RoadPoint(segment, 0 if is_start else math.inf)
        for segment in np.flatnonzero(junctions == node).tolist()
    ]


def plan_trip(roads, profile="car", start=1, goal=4, time=None, **dimensions):
    utc_s = time and datetime.fromisoformat(time).timestamp()
    origin, goals = locate_node(roads, start, is_start=True)[0], locate_node(roads, goal)
    return create_router(roads, profile, **dimensions).plan_route(roads.free_flow_s, origin, goals, utc_s)


def takes_short_cut(roads, *args, **options):
    return plan_trip(roads, *args, **options).distance_m < 500


def list_short_cut_users(roads):
    return " ".join(profile for profile in PROFILES if takes_short_cut(roads, profile))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("", ALL),
        *((f"access={value}", "") for value in ("destination", "customers", "delivery", "private", "no")),
        ("access=no & motor_vehicle=yes", ALL),
        ("access=no & motorcar=yes", "car van"),
        ("hgv=no", "car van bus"),
        ("hgv=destination", "car van bus"),
        ("access:N3=destination", "car van bus"),
        ("goods=no", "car bus"),
        ("bus=no", "car van truck"),
        ("maxweight:hgv=7.5", "car van bus"),
        ("maxweight=7.5", "car van"),
        ("maxweight=7.5 & maxweight:bus=none", "car van bus"),
        ("maxweight:backward=7.5", ALL),
        ("maxheight=2.2", "car"),
        ("maxwidth=2", "car"),
        ("maxlength=14", "car van bus"),
        ("maxaxleload=8", "car van"),
        ("hov=designated & hov:minimum=2", "bus"),
        ("hov:lanes=designated|designated", "bus"),
        ("hov=designated & hov:lanes=designated|yes", ALL),
        ("impassable=yes", ""),
        ("service=emergency_access", ""),
        ("smoothness=impassable", ""),
        ("highway=service", ""),
        ("highway=service & motor_vehicle=yes", ""),
        ("highway=service & access=no & psv=yes", "bus"),
        ("highway=busway", "bus"),
        ("highway=busway & access=designated", "bus"),
        ("highway=pedestrian & bus=yes", "bus"),
        ("access=psv", "bus"),
        ("oneway=-1", ""),
        ("junction=roundabout & oneway=-1", ""),
        ("oneway=-1 & oneway:bus=no", "bus"),
        ("oneway=-1 & busway:left=opposite_lane", "bus"),
        ("oneway:hgv=-1", "car van bus"),
        ("motor_vehicle:conditional=no @ (weight>7.5)", "car van"),
        ("motor_vehicle:conditional=no @ (weight>=3.5 AND length<10)", "car truck bus"),
        ("motor_vehicle:conditional=no @ snow", ALL),
        ("motor_vehicle:conditional=no @ market days", ""),
        ("motor_vehicle=no & motor_vehicle:conditional=yes @ market days", ""),
    ],
)
def test_through_traffic_on_a_way(tags, expected):
    assert list_short_cut_users(build_town(tags)) == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        *((f"barrier={kind}", "") for kind in ("wall", "fence", "bar", "bollard", "block")),
        ("barrier=wall & access=yes", ""),
        ("barrier=gate", ALL),
        ("barrier=gate & access=private", ""),
        ("barrier=lift_gate & access=customers", ""),
        ("barrier=bollard & psv=yes", "bus"),
        ("barrier=bus_trap", "bus"),
        ("barrier=height_restrictor & maxheight=2.1", "car"),
        ("hgv=no", "car van bus"),
    ],
)
def test_through_traffic_at_a_node(tags, expected):
    assert list_short_cut_users(build_town("", tags)) == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("access=destination", ALL),
        ("highway=service", ALL),
        ("access=delivery", "van truck"),
        ("highway=pedestrian & vehicle=delivery", "van truck"),
        ("maxweight=3.5 & maxweight:conditional=none @ destination", ALL),
        ("access=private", ""),
        ("highway= & route=ferry & motorcar=yes & hgv=no", "car van bus"),
        ("highway= & route=ferry & foot=yes", ""),
    ],
)
def test_only_road_to_the_destination(tags, expected):
    roads = build_town(tags, has_detour=False)
    assert " ".join(profile for profile in PROFILES if plan_trip(roads, profile)) == expected


def test_roundabout_is_one_way_whatever_its_tag():
    roads = build_town("junction=roundabout & oneway=no")
    assert [takes_short_cut(roads, start=start, goal=goal) for start, goal in ((1, 4), (4, 1))] == [
        True,
        False,
    ]


def test_stated_dimensions_replace_the_profile():
    roads = build_town("maxweight=7.5 & maxaxleload=8")
    assert takes_short_cut(roads, "truck", weight_t=7.5)
    assert not takes_short_cut(roads, "van", weight_t=7.6)


def test_jam_does_not_divert_through_a_service_road():
    roads = build_town("highway=service")
    times_s = np.where(np.arange(len(roads)) < roads.main_count, 7200.0, 1.0)
    plan = create_router(roads).plan_route(
        times_s, locate_node(roads, 1, is_start=True)[0], locate_node(roads, 4)
    )
    assert max(plan.segments) < roads.main_count


def test_depot_joins_within_a_segment_and_changes_no_id():
    roads, plain = build_town("", "", *DEPOT), build_town()
    assert roads.get_main_roads().digest == plain.get_main_roads().digest
    inbound, outbound = plan_trip(roads, "truck", 1, 9), plan_trip(roads, "truck", 9, 4)
    assert [span[1:] for span in inbound.spans] == [pytest.approx((0, m), abs=0.1) for m in (100, 100, 80)]
    assert outbound.spans[1][1:] == pytest.approx((100, 200), abs=0.1)
    assert inbound.duration_s == pytest.approx(200 * 3.6 / 30 + 80 * 3.6 / 15, abs=0.1)


def test_bus_reaches_a_busway_behind_a_private_gate():
    roads = build_town(
        "", "", *DEPOT[:2], format_way(9, [7, 8, 9], highway="service", access="no", bus="yes")
    )
    assert plan_trip(roads, "bus", 1, 9).distance_m == pytest.approx(280, abs=0.1)
    assert plan_trip(roads, "car", 1, 9) is None


def test_depot_before_a_low_bridge_is_reachable():
    nodes = [format_node(node, *TOWN[node]) for node in (1, 7, 4)]
    roads = build_osm_map(*nodes, format_way(1, [1, 7]), format_way(2, [7, 4], maxheight="3"), *DEPOT)
    assert (roads.main_count, plan_trip(roads, "truck", 1, 4)) == (2, None)
    assert plan_trip(roads, "truck", 1, 9).distance_m == pytest.approx(280, abs=0.1)
    router, segment = create_router(roads, "truck"), find_segment_between(roads, 1, 4)
    assert [router.get_access(RoadPoint(segment, m)) for m in (100, 300)] == [Access.OPEN, Access.CLOSED]


def test_ferry_with_a_service_road_approach_carries_through_traffic():
    nodes = [format_node(node, *position) for node, position in (TOWN | {5: (0, -9000)}).items()]
    ferry = format_way(3, [7, 3], highway="", route="ferry", duration="00:05")
    ways = format_way(1, [1, 2]), format_way(2, [2, 7], highway="service"), ferry, format_way(4, [3, 4])
    plan = plan_trip(build_osm_map(*nodes, *ways, format_way(5, [2, 5, 3])))
    assert (plan.distance_m, plan.duration_s) == pytest.approx((400, 12 + 24 + 300 + 600 + 12), abs=0.5)


def test_u_turn_before_a_driveway_is_a_last_resort():
    driveway = format_node(8, 430, 0), format_way(8, [4, 8], highway="service")
    roads = build_town(
        "",
        "",
        *driveway,
        format_restriction({"restriction": "no_right_turn"}, [2], 'type="node" ref="3"', [4]),
    )
    router, stub = create_router(roads), find_segment_between(roads, 3, 4)
    turning = router.plan_route(
        roads.free_flow_s, RoadPoint(stub, 0), [RoadPoint(find_segment_between(roads, 2, 1))]
    )
    assert turning.segments[:2] == [stub, find_segment_between(roads, 4, 3)]
    short_cut, detour = sorted(
        np.flatnonzero((roads.start_junction == 3) & (roads.end_junction == 2)).tolist(),
        key=roads.length_m.item,
    )
    start = next(
        segment
        for segment in range(len(roads))
        if (roads.start_junction[segment], roads.length_m[segment]) == (2, roads.length_m[short_cut])
    )
    assert router.compute_costs_s(roads.free_flow_s, RoadPoint(start))[detour] > 86_400


def test_goal_ahead_on_the_same_segment_is_direct_and_goal_behind_needs_a_cycle():
    roads = build_town()
    router, segment = create_router(roads), find_segment_between(roads, 1, 2)
    ahead, behind = (
        router.plan_route(roads.free_flow_s, RoadPoint(segment, 40), [RoadPoint(segment, m)])
        for m in (70, 10)
    )
    assert ahead.spans == [pytest.approx((segment, 40, 70))]
    assert (behind.spans[0].from_m, behind.spans[-1]) == (pytest.approx(40), pytest.approx((segment, 0, 10)))
    assert all(second in roads.get_successors(first) for first, second in pairwise(behind.segments))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("restriction=no_straight_on", ""),
        ("restriction=no_straight_on & except=psv", "bus"),
        ("restriction:hgv=no_straight_on", "car van bus"),
        ("type=restriction:bus & restriction=no_straight_on", "car van truck"),
        ("restriction=only_straight_on", ALL),
    ],
)
@pytest.mark.parametrize("members", [{"via": 'type="node" ref="2"'}, {"via_ways": [2], "targets": [3]}])
def test_turn_restrictions_by_profile(tags, expected, members):
    assert (
        list_short_cut_users(build_town("", "", format_restriction(parse_tag_list(tags), **members)))
        == expected
    )


def test_restriction_via_a_way_binds_only_traffic_from_its_first_way():
    restriction = format_restriction({"restriction": "no_straight_on"}, via_ways=[2], targets=[3])
    roads = build_town("", "", restriction, format_node(8, 100, 50), format_way(8, [8, 2]))
    assert [takes_short_cut(roads, start=start) for start in (1, 8)] == [False, True]
    router = create_router(roads)
    via = min(
        np.flatnonzero(roads.start_junction == 2).tolist(),
        key=lambda segment: abs(roads.length_m[segment] - 200),
    )
    plans = [
        router.plan_route(
            roads.free_flow_s,
            RoadPoint(via, 50),
            locate_node(roads, 4),
            driven=[find_segment_between(roads, start, 2)],
        )
        for start in (1, 8)
    ]
    assert [plan.distance_m < 500 for plan in plans] == [False, True]


def test_only_restriction_via_a_way_forbids_leaving_it():
    restriction = format_restriction({"restriction": "only_straight_on"}, via_ways=[2], targets=[3])
    roads = build_town("", "", restriction, *DEPOT)
    assert plan_trip(roads, goal=9).distance_m == pytest.approx(400 + 100 + 100 + 80, abs=0.5)


@pytest.mark.parametrize(
    ("tags", "open_time", "closed_time"),
    [
        ("hgv:conditional=no @ (22:00-06:00)", "2027-01-07T20:30Z", "2027-01-07T21:30Z"),
        ("hgv:conditional=no @ (22:00-06:00)", "2027-07-07T19:30Z", "2027-07-07T20:30Z"),
        ("hgv:conditional=no @ (22:00-06:00)", "2027-01-07T20:59:00Z", "2027-01-07T20:59:50Z"),
        ("hgv:conditional=no @ (Su,PH)", "2027-01-08T12:00Z", "2027-01-01T12:00Z"),
        (
            "access:conditional=no @ (Mo 07:00-09:00; Sa); destination @ Nov-Mar",
            "2027-06-07T09:00Z",
            "2027-06-07T06:00Z",
        ),
        ("vehicle=no & vehicle:conditional=yes @ (06:00-11:00)", "2027-01-07T07:00Z", "2027-01-07T12:00Z"),
        ("maxweight:conditional=7.5 @ (22:00-06:00)", "2027-01-07T12:00Z", "2027-01-07T23:00Z"),
        ("oneway:conditional=-1 @ (Mo-Fr 07:00-09:00)", "2027-01-09T07:00Z", "2027-01-07T07:00Z"),
    ],
)
def test_time_conditional_ban_uses_local_time_at_arrival(tags, open_time, closed_time):
    roads = build_town(tags)
    assert [takes_short_cut(roads, "truck", time=time) for time in (open_time, closed_time, None)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "tags",
    [
        "restriction:conditional=no_straight_on @ (Mo-Fr 07:00-09:00)",
        "restriction=no_straight_on & day_on=Monday & day_off=Friday & hour_on=7 & hour_off=09:00",
        "restriction=no_straight_on & restriction:conditional=none @ (10:00-15:00)",
    ],
)
@pytest.mark.parametrize("members", [{"via": 'type="node" ref="2"'}, {"via_ways": [2], "targets": [3]}])
def test_time_conditional_turn_restriction(tags, members):
    roads = build_town("", "", format_restriction(parse_tag_list(tags), **members))
    assert [takes_short_cut(roads, time=f"2027-01-07T{hour}:00+01:00") for hour in ("08", "12")] == [
        False,
        True,
    ]


def test_routes_equal_those_of_router_on_a_map_without_rules():
    roads = generate_city(blocks=8)
    plain, router = Router(roads), create_router(roads)
    for start, goal in np.random.default_rng(0).choice(len(roads), (40, 2)).tolist():
        assert router.find_route(roads.free_flow_s, start, goal) == plain.find_route(
            roads.free_flow_s, start, goal
        )
        assert router.distances_s(start).tolist() == plain.distances_s(start).tolist()


def test_unknown_profile_is_rejected():
    with pytest.raises(RoadwordError, match="profile must be one of car, van, truck, bus, not 'tram'"):
        create_router(build_town(), "tram")


def build_zone(zone_tags, exit_tags="", node_tags=""):
    """Return the street 1-2-3-4-5 with dead ends at 2, 3 and 4. It has `zone_tags` from 1 to 4."""
    tags = parse_tag_list(zone_tags)
    return build_osm_map(
        *(
            format_node(node, 100 * node, 0, **parse_tag_list(node_tags * (node == 3)))
            for node in range(1, 6)
        ),
        *(format_node(10 + node, 100 * node, 50) for node in (2, 3, 4)),
        *(format_way(10 + node, [node, 10 + node], **tags) for node in (2, 3, 4)),
        format_way(1, [1, 2, 3], **tags),
        format_way(2, [3, 4], **tags | parse_tag_list(exit_tags)),
        format_way(3, [4, 5]),
    )


@pytest.mark.parametrize("tags", ["hgv=no", "maxweight=7.5", "hgv:conditional=no @ (22:00-06:00)"])
def test_vehicle_on_a_closed_road_is_led_out_but_not_in(tags):
    roads, time = build_zone(tags), "2027-01-07T23:00Z"
    assert plan_trip(roads, "truck", 1, 5, time).distance_m == pytest.approx(400, abs=0.5)
    assert plan_trip(roads, "truck", 5, 1, time) is None
    start = RoadPoint(find_segment_between(roads, 2, 12), 0)  # towards a dead end
    plan = create_router(roads, "truck").plan_route(roads.free_flow_s, start, locate_node(roads, 5))
    assert plan.distance_m == pytest.approx(400, abs=0.5)


@pytest.mark.parametrize(
    "tags",
    [
        ("maxheight=3",),
        ("hgv=no", "maxheight=3"),
        ("hgv=no", "impassable=yes"),
        ("hgv=no", "oneway=-1 & oneway:bus=no"),
        ("maxweight=7.5", "maxweight=3"),
        ("hgv=no", "", "barrier=bollard"),
        ("hgv=no", "", "maxheight=3"),
    ],
)
def test_route_out_of_a_closed_road_obeys_other_rules(tags):
    assert plan_trip(build_zone(*tags), "truck", 1, 5) is None


def test_route_leaves_a_closed_road_at_the_first_exit():
    nodes = [format_node(node, *position) for node, position in TOWN.items()]
    ways = format_way(1, [1, 2, 7, 3], hgv="no"), format_way(3, [3, 4]), format_way(4, [2, 5, 6, 3])
    assert not takes_short_cut(build_osm_map(*nodes, *ways), "truck")
