import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.reports import Report
from roadword.node.parking.application import PARKING_KIND
from roadword.node.plugins.contracts import check_application
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import find_segment_between, sketch_map, to_lon_lat
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node

SCARCE_SPACES = {"prior_free_per_km": 0.5, "prior_weight_km": 20}
SIDE = 9  # junctions; 10 * row + column is 100 * column m east and 100 * row m north
ROWS = [tuple(10 * row + column for column in range(SIDE)) for row in range(SIDE)]
ROADS = sketch_map(
    {junction: (100 * (junction % 10), 100 * (junction // 10)) for row in ROWS for junction in row},
    two_way=[*ROWS, *zip(*ROWS, strict=True)],
)


def find_segment(start, end):
    return find_segment_between(ROADS, start, end)


def format_id(start, end):
    return f"{ROADS.ids.item(find_segment(start, end)):016x}"


class Car:
    def __init__(self, network, seed=b"a", **parameters):
        settings = NodeSettings(applications={"parking": SCARCE_SPACES | parameters})
        self.node = Node(Router(ROADS), load_policy("roadword"), settings, seed, 0)
        self.get_timestamp = network.get_timestamp

    def move_to(self, time_s, segment):
        self.node.update_position(self.get_timestamp(time_s), RoadPosition(segment, 10, 10))
        self.node.handle_timer(self.get_timestamp(time_s))

    def send_input(self, time_s, **data):
        self.node.send_input(self.get_timestamp(time_s), "parking", data)
        self.node.handle_timer(self.get_timestamp(time_s))

    def get_output(self, time_s):
        return self.node.get_output(self.get_timestamp(time_s), "parking")

    def start_search(self, time_s):
        self.node.set_destination(find_segment(44, 45))
        self.move_to(time_s, find_segment(42, 43))


@pytest.fixture
def car(network):
    return Car(network)


def test_application_passes_its_contract():
    check_application("parking")


def test_neighbour_is_sent_to_a_reported_space_until_it_is_taken(network, car):
    observer = Car(network, b"b")
    observer.move_to(0, find_segment(54, 55))
    car.start_search(0)
    assert car.node.destination != find_segment(54, 55)

    observer.node.send_input(network.get_timestamp(1), "parking", {"free": 1})
    network.exchange_frames([observer.node, car.node], 1, 4)
    assert car.node.route[-1] == find_segment(54, 55)
    assert car.get_output(4)["recommended"].items() >= {"segment_id": format_id(54, 55), "free": 1}.items()

    observer.node.send_input(network.get_timestamp(5), "parking", {"free": 0})
    network.exchange_frames([observer.node, car.node], 5, 8)
    assert car.node.destination != find_segment(54, 55)
    assert car.get_output(8)["spaces"] == []


@pytest.mark.parametrize(("near_age_s", "expected"), [(0, (55, 56)), (600, (74, 75))])
def test_recommendation_trades_walking_against_age(car, near_age_s, expected):
    car.send_input(600 - near_age_s, free=1, segment_id=format_id(55, 56))
    car.send_input(600, free=1, segment_id=format_id(74, 75))
    car.node.set_destination(find_segment(54, 55))
    car.move_to(600, find_segment(52, 53))
    assert car.node.destination == find_segment(*expected)


def test_search_without_reports_covers_new_streets_near_the_destination(car):
    car.start_search(0)
    visited = []
    for time_s in range(10, 170, 10):
        visited.append(car.node.route[1])
        car.node.update_position(car.get_timestamp(time_s), RoadPosition(visited[-1], 0, 10))
        car.send_input(time_s, free=0)
    assert len(set(visited)) >= 12
    assert all(2 <= junction // 10 <= 6 for junction in ROADS.end_junction[visited])


def test_guidance_starts_only_near_the_destination(car):
    car.node.set_destination(find_segment(87, 88))
    car.move_to(0, find_segment(1, 2))
    assert car.node.destination == find_segment(87, 88)
    assert car.get_output(0) == {"searching": False, "recommended": None, "spaces": []}


@pytest.mark.parametrize("ending", ["parked", "timeout", "cleared"])
def test_search_ends(car, ending):
    car.start_search(0)
    assert car.get_output(0)["searching"]
    if ending == "parked":
        car.send_input(1, parked=True)
    elif ending == "cleared":
        car.node.set_destination(None)
    time_s = 1801 if ending == "timeout" else 2
    car.move_to(time_s, find_segment(43, 44))
    assert car.node.destination is None and not car.get_output(time_s)["searching"]


def test_search_resumes_around_the_original_destination_after_a_restart(network, car):
    car.send_input(0, free=1, segment_id=format_id(54, 55))
    car.start_search(0)
    restarted = Car(network, b"b")
    restarted.node.restore_snapshot(car.node.create_snapshot(network.get_timestamp(1)))
    for vehicle in (car, restarted):
        vehicle.move_to(1, find_segment(42, 43))
        vehicle.send_input(2, free=0, segment_id=format_id(54, 55))
    assert restarted.get_output(2)["searching"]
    assert restarted.node.destination == car.node.destination != find_segment(54, 55)


@pytest.mark.parametrize("ends", [(44, 45), (45, 44)])
def test_coordinates_prefer_the_direction_of_travel(car, ends):
    car.move_to(0, find_segment(*ends))
    lon, lat = to_lon_lat((450, 404))
    car.send_input(0, free=2, lat=lat, lon=lon)
    [space] = car.get_output(60)["spaces"]
    assert (space["segment_id"], space["free"], space["age_s"]) == (format_id(*ends), 2, 60)
    assert (space["lon"], space["lat"]) == pytest.approx(to_lon_lat((450, 400)), abs=1e-5)
    assert 0 < car.get_output(600)["spaces"][0]["probability"] < space["probability"] < 1
    assert car.get_output(1000)["spaces"] == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "free .* is required"),
        ({"free": -1}, "free"),
        ({"free": 1}, "no position"),
        ({"free": 1, "lat": 1}, "must be set together"),
        ({"free": 1, "lat": 80, "lon": 100}, "no street"),
        ({"free": 1, "segment_id": "7"}, "segment_id 7"),
    ],
)
def test_invalid_input_is_rejected(car, data, message):
    with pytest.raises(RoadwordError, match=message):
        car.send_input(0, **data)


def test_implausible_report_is_rejected_and_state_is_bounded(network):
    car = Car(network, max_segments=3)
    reports = [
        Report(index + 1, ROADS.ids.item(index), network.start_s, free, PARKING_KIND)
        for index, free in enumerate([1, 1, 1, 1, 1, 60_000])
    ]
    car.node.receive_frames(network.get_timestamp(0), [network.create_frame(reports)])
    assert car.node.counters["report_absurd"] == 1
    assert len(car.get_output(0)["spaces"]) == 3
