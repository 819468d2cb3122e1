"""Trips as /api/route and /api/stops show them."""

import pytest
from support.osm import format_node, format_way
from support.town import TripFixture, build_town, get_east_north

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.sketch import find_segment_between
from roadword.node.vehicle import Node


@pytest.fixture
def create_car(tmp_path):
    cars = []
    yield lambda **options: cars.append(TripFixture(tmp_path, **options)) or cars[-1]
    for car in cars:
        car.driver.close()


@pytest.fixture
def car(create_car):
    """A vehicle that heads east on High Street, 200 m from its start."""
    car = create_car()
    car.drive((100, 0), (200, 0))
    return car


def get_endpoints(route):
    lines = [feature["geometry"]["coordinates"] for feature in route["features"]]
    return [*get_east_north(lines[0][0]), *get_east_north(lines[-1][-1])]


def list_instructions(route):
    return [step["instruction"] for step in route["steps"]]


def test_route_runs_from_the_vehicle_to_the_chosen_point(car):
    car.set_stops((1300, 15))
    route = car.get_route()
    assert get_endpoints(route) == pytest.approx([200, 0, 1300, 0], abs=1)
    assert route["distance_m"] == route["next_turn"]["distance_m"] == pytest.approx(1100, abs=1)
    assert list_instructions(route) == ["Head east on High Street", "Arrive on High Street"]


def test_distance_to_the_next_turn_counts_down(car):
    car.set_stops((700, 200))
    expected = {"step": 1, "instruction": "Turn left onto Mill Road"}
    assert car.get_route()["next_turn"] == expected | {"distance_m": pytest.approx(300, abs=1)}
    car.drive((210, 0), (420, 0))
    assert car.get_route()["next_turn"] == expected | {"distance_m": pytest.approx(80, abs=1)}


@pytest.mark.parametrize(("stop_m", "speed_mps"), [(700, 10), (725, 50), (995, 30), (1005, 30)])
def test_rolling_past_the_destination_does_not_restart_the_trip(create_car, stop_m, speed_mps):
    car = create_car()
    car.drive((0, 0), (100, 0), speed_mps=speed_mps)
    car.set_stops((stop_m, 0))
    car.drive((100 + speed_mps, 0), (600, 0), speed_mps=speed_mps)
    assert not car.get_route()["arrived"]
    car.drive((600 + speed_mps, 0), (1300, 0), speed_mps=speed_mps)
    route = car.get_route()
    assert (route["arrived"], route["remaining_s"], route["features"]) == (True, 0, [])
    assert route["reached_stop"]["name"] == "High Street" and car.node.destination is None
    car.restart()
    assert car.trip.point is None


def test_reroute_reaches_the_point_from_the_other_direction(car):
    car.set_stops((700, 200))
    car.drive((210, 0), (900, 0))
    route = car.get_route()
    assert (route["reroute"]["reason"], route["reroute"]["saving_s"]) == ("off_route", None)
    assert route["distance_m"] == pytest.approx(100 + 200 + 300, abs=1)


def test_reroute_names_the_congestion_and_the_saving(car):
    car.set_stops((1500, 0))
    assert car.get_route()["reroute"] is None
    car.report_time(2, 3, 400)
    reroute = car.get_route()["reroute"]
    times_s, roads = car.node.travel_times_s, car.node.roads
    direct_s, *detour_s = (
        times_s[find_segment_between(roads, *pair)] for pair in [(2, 3), (2, 11), (11, 12), (12, 3)]
    )
    assert (reroute["reason"], reroute["street"]) == ("congestion", "High Street")
    assert reroute["saving_s"] == pytest.approx(direct_s - sum(detour_s), rel=0.05)
    assert reroute["message"] == "New route avoids slow traffic on High Street, and saves 5 min"
    car.report_time(2, 3, 60)
    reroute = car.get_route()["reroute"]
    assert (reroute["reason"], reroute["saving_s"]) == ("faster_route", pytest.approx(48, abs=3))


def test_congestion_on_the_last_segment_selects_the_other_direction(car):
    car.set_stops((980, 0))
    car.report_time(2, 3, 400)
    assert car.get_route()["distance_m"] == pytest.approx(300 + 200 + 500 + 200 + 20, abs=1)


def test_reroute_for_a_ban_that_starts(create_car):
    car = create_car(roads=build_town(**{"motor_vehicle:conditional": "no @ (09:05-12:00)"}))
    car.drive((100, 0), (200, 0))  # at 09:00 local time
    car.set_stops((1500, 0))
    assert len(car.get_route()["steps"]) == 2
    car.advance_clock(300)
    assert car.get_route()["reroute"]["reason"] == "restriction"


def test_stops_are_visited_in_order_and_survive_a_restart(car):
    car.set_stops((400, 0), (700, 200), (1500, 0))
    assert [stop["remaining_s"] for stop in car.get_stops()] == pytest.approx([24, 84, 204], abs=1)
    car.drive((210, 0), (450, 0))
    route = car.get_route()
    assert not route["arrived"] and route["reached_stop"]["name"] == "High Street" and not route["reroute"]
    car.restart()
    car.drive((450, 0), (490, 0))
    assert [stop["name"] for stop in car.get_stops()] == ["Park Lane", "High Street"]
    assert get_endpoints(car.get_route())[2:] == pytest.approx([700, 200], abs=1)


def test_point_on_an_isolated_road_moves_to_a_reachable_one(create_car):
    car = create_car(
        roads=build_town(format_node(30, 600, -90), format_node(31, 800, -90), format_way(30, (30, 31)))
    )
    car.drive((100, 0), (200, 0))
    car.set_stops((700, -80))
    assert get_endpoints(car.get_route())[2:] == pytest.approx([700, 0], abs=1)


def test_a_rejected_list_changes_nothing(car):
    car.set_stops((700, 200))
    with pytest.raises(RoadwordError, match="no road within 500 m"):
        car.set_stops((400, 0), (400, 5000))
    assert [stop["name"] for stop in car.get_stops()] == ["Park Lane"]


@pytest.mark.parametrize("content", [None, b"\xff", b'{"format": 2, "stops": []}'])
def test_destination_in_the_database_opens_without_a_usable_trip_file(car, content):
    car.driver.set_destination(find_segment_between(car.node.roads, 11, 12))
    if content:
        (car.directory / "trip.json").write_bytes(content)
    car.restart()
    car.drive((100, 0), (200, 0))
    assert get_endpoints(car.get_route())[2:] == pytest.approx([1000, 200], abs=1)


def test_reload_keeps_the_stops(car):
    car.set_stops((700, 200), (1500, 0))
    car.node = car.factory.create_node(Node, bytes(32), car.mono_ms)
    car.trip.replace_node(car.node, car.factory)
    car.drive((200, 0), (300, 0))
    assert len(car.get_stops()) == 2 and car.get_route()["distance_m"] == pytest.approx(600, abs=1)


@pytest.mark.parametrize(("stop_m", "heading"), [(1900, "east"), (1300, "west")])
def test_car_park_100_m_from_the_road_has_a_route_and_advice(create_car, stop_m, heading):
    car = create_car()
    car.drive((1600, -100))
    car.set_stops((stop_m, 0))
    route = car.get_route()
    assert route["approach"]["instruction"] == "Drive to High Street, to the north"
    assert route["approach"]["distance_m"] == pytest.approx(100, abs=1)
    assert route["distance_m"] == pytest.approx(300, abs=1) and route["arrival"]
    assert list_instructions(route)[0] == f"Head {heading} on High Street"


def test_reroute_is_explained_after_a_start_in_a_car_park(create_car):
    car = create_car()
    car.drive((200, -100))
    car.set_stops((1500, 0))
    car.drive((200, -90), (200, 0), (300, 0))
    assert car.get_route()["approach"] is None
    car.report_time(2, 3, 400)
    assert car.get_route()["reroute"]["reason"] == "congestion"


def test_advice_does_not_lead_onto_a_motorway(create_car):
    motorway = (
        format_node(30, 1000, -170),
        format_way(30, (30, 31, 4), highway="motorway"),
        format_node(31, 2000, -170),
    )
    car = create_car(roads=build_town(*motorway))
    car.drive((1600, -100))
    car.set_stops((100, 0))
    assert car.get_route()["approach"]["street"] == "High Street"


def test_far_from_the_road_there_is_only_advice(create_car):
    car = create_car()
    car.drive((1600, -400))
    car.set_stops((100, 0))
    route = car.get_route()
    assert route["remaining_s"] is None and route["approach"]["distance_m"] == pytest.approx(400, abs=1)


def test_trip_ends_on_a_service_road(car):
    car.set_stops((1105, -140))
    assert list_instructions(car.get_route())[1:] == ["Turn right", "Arrive at the destination"]
    car.drive((210, 0), (1100, 0), (1100, -100))
    assert car.get_route()["distance_m"] == pytest.approx(40, abs=2)
    car.drive((1100, -110), (1100, -130))
    assert car.get_route()["arrived"]


def test_parking_search_continues_past_the_destination(create_car):
    car = create_car(settings="node.applications.parking = {}")
    car.drive((100, 0), (200, 0))
    car.set_stops((700, 0), (1900, 0))
    car.drive((210, 0), (720, 0))
    assert car.node.get_output(car.now(), "parking")["searching"]
    car.node.send_input(car.now(), "parking", {"parked": True})
    car.drive((720, 0))
    assert len(car.get_stops()) == 1


def test_truck_within_a_closed_area_gets_a_route_out(create_car):
    nodes = {30: (0, -300), 31: (0, -600), 32: (200, -300), 33: (-200, -300)}
    roads = build_town(
        *(format_node(node, *position) for node, position in nodes.items()),
        format_way(30, (31, 30, 1), name="Old Town", hgv="no"),
        format_way(31, (32, 30, 33), hgv="no"),
    )
    truck = create_car(roads=roads, settings='vehicle.profile = "truck"')
    truck.drive((0, -550), (0, -450))
    truck.set_stops((300, 0))
    assert truck.get_route()["distance_m"] == pytest.approx(750, abs=15)
    truck.drive((0, -450), (0, 0), (300, 0))
    assert truck.get_route()["arrived"]
