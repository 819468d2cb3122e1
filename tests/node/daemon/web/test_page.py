"""The vehicle's page, in Chromium."""

import math
import re
from threading import Thread
from wsgiref.simple_server import demo_app, make_server

import pytest
from playwright.sync_api import expect
from support.browser import TIMEOUT_MS, expect_text, launch_browser, open_page
from support.osm import format_node, format_way
from support.town import build_town, get_lat_lon

from roadword.harness.bench.polling import wait_until
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.position import GpsFix

EQUATOR_METRES_PER_PIXEL = 2.389  # Web Mercator at the page's initial zoom level, 16
# Defines `pollNow`, which ends the page's wait of 1 s between two polls.
POLL_SCRIPT = """() => {
  const { setTimeout } = window;
  window.setTimeout = (callback, delayMs, ...rest) => {
    if (delayMs === 1000) window.pollNow = callback;
    return setTimeout(callback, delayMs, ...rest);
  };
}"""

browser = pytest.fixture(scope="module")(launch_browser)


def get_url(node):
    return f"http://{node.config['http']['listen']}"


def test_driver_plans_and_edits_a_trip_on_a_phone(browser, create_vehicle, tmp_path):
    name = "<b>Depot</b> Way"
    roads = build_town(format_node(30, 500, -300), format_way(30, (2, 30), name=name))
    save_map(roads, tmp_path / "ring.map")
    node, (lat, lon) = create_vehicle(policy="roadword"), get_lat_lon(400, 0)
    node.roads = roads
    node.start()

    def get_stop_names():
        return [feature["properties"]["name"] for feature in node.get("/api/stops")["features"]]

    def wait_for_text(selector, text):
        """Wait for `text`, and resend the fix so that it does not expire."""

        def has_text():
            node.drive([GpsFix(lat, lon, 5, 90)])
            page.evaluate("window.pollNow?.()")
            return text in page.locator(selector).inner_text()

        wait_until(has_text, period_s=0.2)  # longer than the debounce of the road loader

    def tap_map(east_m, north_m, count=1):
        vehicle = page.locator(".vehicle-marker").bounding_box()
        scale = 1 / (EQUATOR_METRES_PER_PIXEL * math.cos(math.radians(lat)))
        page.mouse.click(
            vehicle["x"] + 17 + (east_m - 400) * scale, vehicle["y"] + 17 - north_m * scale, click_count=count
        )

    with open_page(browser, get_url(node), 780, 390) as page:
        page.evaluate(POLL_SCRIPT)
        expect_text(page, "h1", "No GPS fix")  # so the first fix must zoom in, as `tap_map` assumes
        node.drive([GpsFix(*get_lat_lon(east_m, 0), 10) for east_m in range(300, 401, 10)])
        wait_for_text("#map", name)  # a street label
        for credit in "Leaflet", "OpenStreetMap":
            expect_text(page, "#map", credit)
        expect(page.locator(".vehicle-marker svg")).to_have_css("rotate", "90deg", timeout=TIMEOUT_MS)
        tap_map(500, 100)
        wait_for_text("#turn", "Turn left onto Mill Road")
        expect_text(page, "#turn-distance", "100 m")
        expect_text(page, "#interval", re.compile(r"^90% likely: \d+:\d\d.* \u2013 \d+:\d\d"))
        map_box = page.locator("#map").bounding_box()
        for panel in "#turn", "aside":
            box = page.locator(panel).bounding_box()
            assert box["x"] + box["width"] <= map_box["x"] + 1

        tap_map(700, 0, count=2)
        page.wait_for_timeout(400)
        assert page.locator("#choice").is_hidden() and get_stop_names() == ["Mill Road"]
        page.locator("#map").press("Enter")
        page.get_by_text("Cancel").click()
        page.locator("#show-search").click()
        page.locator("#query").fill("high & joao")
        page.locator("#results button").click()
        page.get_by_text("Add stop").click()
        page.get_by_text("2 stops").click()
        page.get_by_label("Remove stop 1").click()
        expect_text(page, "#undo-text", "Stop removed")
        assert get_stop_names() == ["High Street & Rua São João"]

        for _ in range(3):
            node.deliver_frame(node.create_frame(2, 3, 600, map_tag=1))
        wait_for_text("aside", "avoids slow traffic on High Street, and saves")
        wait_for_text("#warnings", "Some nearby vehicles cannot share traffic")
        page.get_by_text("End trip").click()
        wait_for_text("h1", "No destination")
        page.get_by_text("Undo").click()
        expect(page.locator("#undo-bar")).to_be_hidden(timeout=TIMEOUT_MS)
        wait_for_text("#detail", "Arrive")
        assert get_stop_names() == ["High Street & Rua São João"]

        page.route("**/api/**", lambda route: route.abort())
        page.get_by_text("End trip").click()
        expect_text(page, "#error", "The device does not respond")
        page.evaluate("window.pollNow?.()")
        expect_text(page, "h1", "Not connected")
        page.unroute("**/api/**")
        wait_for_text("#detail", "Arrive")
        assert not page.locator("#error").text_content()
        page.locator("#map").press("ArrowLeft")
        expect(page.locator("#follow")).to_have_attribute("aria-pressed", "false")


def test_cross_origin_page_cannot_use_api(browser, create_vehicle):
    node = create_vehicle().start()
    assert node.request("PUT", "/api/destination", node.get_point(8, -50))[0] == 200
    script = "([url, options]) => fetch(url, options).then(() => 'allowed', () => 'blocked')"
    with make_server("127.0.0.1", 0, demo_app) as other_server, browser.new_page() as page:
        Thread(target=other_server.handle_request, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}")
        for options in {"method": "DELETE"}, {}, {"mode": "no-cors"}:
            assert page.evaluate(script, [f"{get_url(node)}/api/destination", options]) == "blocked"
    assert node.get("/api/destination")["geometry"]
