import cmath
import math
from itertools import pairwise

import numpy as np
import pytest
from support.osm import build_osm_map, format_node, format_way
from support.town import TOWN, get_lat_lon

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.city import generate_city
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.vehicle_router import RoadPoint, create_router
from roadword.node.traffic.guidance.directions import plan_trip
from roadword.node.traffic.guidance.instructions import build_steps, find_next_turn
from roadword.node.traffic.guidance.shapes import Shapes


def build_map(nodes, *ways):
    """`nodes` maps ids to metres east and north. A way is its nodes and its tags."""
    return build_osm_map(
        *(format_node(node, *position) for node, position in nodes.items()),
        *(format_way(index, way, **tags) for index, (way, tags) in enumerate(ways, 1)),
    )


def plan_steps(roads, origin, destination):
    points = (get_geometry(roads).project_position(*get_lat_lon(*point)) for point in (origin, destination))
    plan = plan_trip(create_router(roads), roads.free_flow_s, *points, 0)
    return build_steps(roads, plan.spans, roads.free_flow_s)


def list_turns(*arguments):
    return [step.instruction for step in plan_steps(*arguments)[1:-1]]


def test_each_step_has_its_street_distance_and_time():
    assert [step[:5] for step in plan_steps(TOWN, (100, 0), (800, 200))] == [
        ("Head east on High Street", "High Street", 400, 48, "depart"),
        ("Turn left onto Mill Road", "Mill Road", 200, 24, "left"),
        ("Turn right onto Park Lane", "Park Lane", 300, 36, "right"),
        ("Arrive on Park Lane", "Park Lane", 0, 0, "arrive"),
    ]


def test_route_between_junctions_has_no_turn_at_either_end():
    assert list_turns(TOWN, (500, 0), (500, 200)) == []


def test_name_change_within_a_segment_is_a_step_but_no_turn():
    nodes = {1: (0, 0), 2: (300, 0), 3: (600, 0)}
    steps = plan_steps(build_map(nodes, ((1, 2), {"name": "A"}), ((2, 3), {"ref": "B 27"})), (0, 0), (500, 0))
    assert (steps[1].instruction, steps[0].distance_m) == ("Continue onto B 27", 300)
    assert find_next_turn(steps) == (2, 500)


@pytest.mark.parametrize(
    ("angle_deg", "rival_deg", "name", "expected"),
    [
        (0, 90, "A", []),
        (55, -90, "A", []),  # a bend past a side street
        (90, 0, "A", ["Turn left to stay on A"]),
        (-90, 90, "A", ["Turn right to stay on A"]),
        (-140, 0, "B", ["Turn sharp right onto B"]),
        (15, -15, "B", ["Keep left onto B"]),
        (-30, 0, "B", ["Keep right onto B"]),
        (0, 90, "B", ["Continue onto B"]),
    ],
)
def test_junction(angle_deg, rival_deg, name, expected):
    target, rival = (cmath.rect(200, math.radians(angle)) for angle in (angle_deg, rival_deg))
    nodes = {1: (-200, 0), 2: (0, 0), 3: (target.real, target.imag), 4: (rival.real, rival.imag)}
    roads = build_map(nodes, ((1, 2), {"name": "A"}), ((2, 3), {"name": name}), ((2, 4), {"name": "C"}))
    assert list_turns(roads, nodes[1], nodes[3]) == expected


@pytest.mark.parametrize(("arm", "ordinal"), [(1, "1st"), (3, "2nd")])
def test_roundabout_counts_only_the_roads_that_leave_it(arm, ordinal):
    ring = {index + 1: -20j * 1j**index for index in range(4)}  # anticlockwise from the south
    nodes = {
        node + 10 * outer: ((point := inner * 10**outer).real, point.imag)
        for node, inner in ring.items()
        for outer in (0, 1)
    }
    arms = [
        ((index + 11, index + 1), {"name": f"Arm {index}", "oneway": "yes" * (index == 2)})
        for index in range(4)
    ]
    roads = build_map(nodes, ((1, 2, 3, 4, 1), {"junction": "roundabout"}), *arms)
    assert list_turns(roads, nodes[11], nodes[11 + arm]) == [
        f"At the roundabout, take the {ordinal} exit onto Arm {arm}",
        f"Exit the roundabout onto Arm {arm}",
    ]


def test_motorway_exit_and_merge():
    nodes = {
        1: (0, 0),
        2: (500, 0),
        3: (2000, 0),
        4: (800, -60),
        5: (1000, -400),
        6: (1000, -100),
        7: (1000, -2000),
    }
    roads = build_map(
        nodes,
        ((1, 2, 3), {"highway": "motorway", "ref": "A 4"}),
        ((6, 5, 7), {"highway": "motorway", "ref": "A 7"}),
        ((2, 4, 5), {"highway": "motorway_link", "oneway": "yes", "destination": "Kassel;Fulda"}),
    )
    assert list_turns(roads, nodes[1], nodes[3]) == []
    assert list_turns(roads, nodes[1], nodes[7]) == [
        "Take the exit on the right towards Kassel, Fulda",
        "Merge onto A 7",
    ]


def test_steps_and_lines_cover_random_routes_on_a_map_without_names():
    roads, rng = generate_city(1, 6), np.random.default_rng(0)
    router = create_router(roads)
    for start, goal in rng.choice(roads.largest_component, (30, 2)).tolist():
        plan = router.plan_route(roads.free_flow_s, RoadPoint(start, 10), [RoadPoint(goal, 20)])
        steps, lines = (
            build_steps(roads, plan.spans, roads.free_flow_s),
            Shapes(roads, plan.segments).slice_lines(plan.spans),
        )
        assert sum(step.distance_m for step in steps) == pytest.approx(plan.distance_m, abs=0.2)
        assert sum(step.duration_s for step in steps) == pytest.approx(plan.duration_s, abs=0.2)
        assert all(first[-1] == second[0] for first, second in pairwise(lines))
        assert (steps[0].location, steps[-1].location) == (lines[0][0], lines[-1][-1])


@pytest.mark.parametrize(
    ("name", "expected"), [("Rhine Ferry", "Take the ferry Rhine Ferry"), ("", "Take the ferry")]
)
def test_ferry(name, expected):
    roads = build_map(
        {1: (0, 0), 2: (300, 0), 3: (600, 300), 4: (900, 0), 5: (1200, 0)},
        ((1, 2), {"name": "West Quay"}),
        ((2, 3, 4), {"highway": "", "route": "ferry", "name": name, "duration": "00:05"}),
        ((4, 5), {"name": "East Quay"}),
    )
    _, boarding, landing, _ = plan_steps(roads, (100, 0), (1100, 0))
    assert (boarding.instruction, boarding.maneuver) == (expected, "ferry")
    assert boarding.duration_s == pytest.approx(300 + 600, abs=0.5)
    assert (landing.instruction, landing.maneuver) == ("Leave the ferry onto East Quay", "ferry_exit")


def test_endpoint_moves_off_an_isolated_road_but_not_across_a_river():
    nodes = {1: (0, 0), 2: (100, 0), 3: (400, 0), 4: (900, 0), 5: (600, 60), 6: (650, 60)}
    roads = build_map(nodes, ((1, 2), {}), ((3, 4), {}), ((5, 6), {}))
    for trip in ((850, 0), (620, 60)), ((620, 60), (850, 0)):
        assert plan_steps(roads, *trip)[0].distance_m == pytest.approx(230, abs=0.5)
    for trip in ((50, 0), (450, 0)), ((450, 0), (50, 0)):
        with pytest.raises(RoadwordError, match="no road that this car may use leads"):
            plan_steps(roads, *trip)
