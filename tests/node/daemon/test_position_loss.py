"""Without a current position on the map, no interface gives a route or an arrival time."""

import json

import pytest
from playwright.sync_api import expect
from support.browser import launch_browser, open_page

from roadword.harness.bench.polling import wait_until

VOID_FIX = json.dumps({"class": "TPV", "mode": 1}).encode() + b"\n"

browser = pytest.fixture(scope="module")(launch_browser)


def start_trip(node):
    """Drive `node` one segment, set a destination and return the last fix."""
    node.drive(fixes := node.create_fixes(4, 5))
    assert node.request("PUT", "/api/destination", node.get_point(8, -50))[0] == 200
    wait_until(lambda: node.get("/api/route")["arrival"])
    return fixes[-1]


def move_north(fix, distance_m):
    return fix._replace(lat=fix.lat + distance_m / 111_195)


def assert_no_route(node, position_state):
    route, position = node.get("/api/route"), node.get_status()["position"]
    assert (route["remaining_s"], route["delay_s"], route["arrival"]) == (None, None, None)
    assert (route["features"], route["position_state"]) == ([], position_state)
    assert (position["has_fix"], position["on_map"]) == (position_state == "off_map", False)
    assert (node.get("/api/position")["geometry"] is None) == (position_state == "no_fix")


def assert_recovery(node, fixes):
    node.drive(fixes)
    route = wait_until(lambda: (route := node.get("/api/route"))["arrival"] and route)
    assert route["features"] and route["position_state"] == "on_map"
    assert node.get_status()["position"]["on_map"]


def test_no_arrival_time_before_the_first_fix(create_vehicle):
    node = create_vehicle().start()
    assert node.request("PUT", "/api/destination", node.get_point(8, -50))[0] == 200
    assert_no_route(node, "no_fix")


@pytest.mark.parametrize("fix_count", [1, 30])  # the map matcher treats the first 10 s as outliers
def test_no_arrival_time_12_km_from_the_map(create_vehicle, fix_count):
    node = create_vehicle().start()
    node.drive([move_north(start_trip(node), 12_000)] * fix_count)
    assert_no_route(node, "off_map")
    assert_recovery(node, node.create_fixes(5, 6))


def test_no_arrival_time_after_driving_off_the_map(create_vehicle):
    node = create_vehicle().start()
    last_fix = start_trip(node)
    node.drive([move_north(last_fix, distance_m) for distance_m in range(10, 200, 10)])
    assert_no_route(node, "off_map")
    return_fixes = [move_north(last_fix, distance_m) for distance_m in range(180, 0, -10)]
    assert_recovery(node, return_fixes + node.create_fixes(5, 6))


@pytest.mark.parametrize("receiver_output", [VOID_FIX, b""], ids=["void", "silent"])
def test_no_arrival_time_after_the_fix_is_lost(create_vehicle, receiver_output):
    node = create_vehicle().start()
    start_trip(node)

    def is_fix_lost():
        node.send_gps(receiver_output)
        return not node.get_status()["position"]["has_fix"]

    wait_until(is_fix_lost)
    assert_no_route(node, "no_fix")
    assert_recovery(node, node.create_fixes(5, 6))


def test_page_explains_missing_arrival_time(browser, create_vehicle):
    node = create_vehicle().start()
    with open_page(browser, f"http://{node.config['http']['listen']}", 800, 450) as page:

        def expect_trip_text(text, fix=None):
            """Wait for `text`, resending `fix` so that it does not expire."""

            def has_text():
                if fix:
                    node.drive([fix])
                page.wait_for_timeout(200)
                return text in page.locator("#trip").inner_text()

            wait_until(has_text)
            if text != "Arrive":
                expect(page.locator("#trip")).not_to_contain_text("Arrive")

        expect_trip_text("No GPS fix")
        last_fix = start_trip(node)
        expect_trip_text("Arrive", last_fix)
        expect_trip_text("Off the map", move_north(last_fix, 12_000))
        expect_trip_text("No GPS fix")
        node.drive(fixes := node.create_fixes(5, 6))
        expect_trip_text("Arrive", fixes[-1])
