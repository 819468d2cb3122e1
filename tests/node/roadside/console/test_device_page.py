"""The console of a running roadside unit, with a live feed and a second site, in Chromium."""

import json
import re
import shutil
import time
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
from paho.mqtt.publish import single as publish_message
from playwright.sync_api import expect
from support.browser import TIMEOUT_MS, expect_text, launch_browser, open_page
from support.console import query_sites, serve_sites, set_time

from roadword.harness.bench import polling
from roadword.harness.bench.daemon.daemon_fixture import HOST, DaemonFixture
from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture
from roadword.node.advisor.history import Event, Reading, Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.roads.mapfile import save_map

POLL_INTERVAL_MS = 10_000
POINTS_M = {"A1": (600, 0), "B2": (1000, 0), "C3": (2000, -300), "D4": (2400, 0)}
STREET_NAMES = "sensor,street\nA1,Ash <img src=x> Road\nB2,Birch Way\nC3,Cedar Lane\n"
INCIDENTS = [288 * day + 41 * day % 100 for day in range(2, 20, 2)]  # in steps before the end

browser = pytest.fixture(scope="module")(launch_browser)
wait_until = partial(polling.wait_until, timeout_s=TIMEOUT_MS / 1000, period_s=0.1)


def create_sites(street, directory, end_s):
    """Return the unit's site, in which A1 is congested and C3 lacks its last 6 steps, and a second site."""
    site = street.write_history(directory / "site", end_s - 1800, list(POINTS_M), INCIDENTS)
    site.locate({s: street.create_location(p) for s, p in POINTS_M.items()}, [("A1", "B2"), ("C3", "D4")])
    (directory / "names.csv").write_text(STREET_NAMES)
    import_files([directory / "names.csv"], site.directory)
    site.append(
        Reading(end_s - 300 * age, f"{sensor}:speed", speed + age / 10)
        for sensor, speed in (("A1", 10), ("B2", 50), ("D4", 50))
        for age in range(6)
    )
    for number in range(1, 9):
        start_s = end_s - number * 86400 - 43200
        site.record(Event(start_s, start_s + 60, f"works {number}", sensors=("B2",), id=f"e{number}"))
    return site, street.write_history(directory / "south", end_s, ["E5"], [age + 2 for age in INCIDENTS])


@pytest.fixture(scope="module")
def unit(tmp_path_factory, street, browser):
    directory, end_s = tmp_path_factory.mktemp("unit"), int(time.time()) // 300 * 300
    save_map(street.roads, directory / "street.map")
    site, south = create_sites(street, directory, end_s)
    with ClusterFixture(directory) as cluster:
        mqtt = {"host": HOST, "port": cluster.port, "name": "north", "tls": False}
        daemon = DaemonFixture(directory / "north", directory / "street.map", role="roadside", mqtt=mqtt)
        location = street.create_location((1400, 0))
        daemon.configure(
            position={"source": "fixed", "lat": location.lat, "lon": location.lon},
            site={"folder": str(site.directory), "retune": False, "take_feed": True, "match": True},
            policy="paper",
        )
        shutil.copy(directory / "secrets" / "sites.key", daemon.paths.get_secret_path("sites.key"))
        with daemon, serve_sites(cluster, {"south": south}):
            daemon.start()
            wait_until(lambda: (s := daemon.poll_status()) and s["mqtt"]["connected"] and s["site"]["advice"])
            url = f"http://{daemon.config['http']['listen']}/"
            with open_page(browser, url, mock_clock=True) as page:
                yield SimpleNamespace(site=site, end_s=end_s, port=cluster.port, url=url, page=page)


@pytest.fixture
def page(unit):
    """The shared page, with live data, an empty form and the problem at A1 selected."""
    page = unit.page
    if page.is_visible("#cancel"):
        page.click("#cancel")
    if not page.url.endswith("#live"):
        page.click("#live")
    page.click("#problems >> text=Road")
    return page


def read_causes(unit):
    return [event.cause for event in Site(unit.site.directory).events]


def test_feed_updates_the_page_and_typed_text_stays_with_its_problem(unit, page):
    def poll_advice():
        page.clock.fast_forward(POLL_INTERVAL_MS)
        with suppress(AssertionError):
            expect(page.locator("#problems")).to_contain_text("Cedar Lane", timeout=1000)
            return True

    expect_text(page, "#sensor-status", "Ash <img src=x> Road (A1): congested")
    page.get_by_label("Cause").fill("crash")
    page.select_option("#sensor", "C3")
    expect_text(page, "#mismatch", "This entry is for Ash")
    expect_text(page, "#cause", "has no problem")
    records = [{"time": unit.end_s - 300 * age, "speed": 8 + age / 10} for age in range(6)]
    publish_message("roadword/feed/north/C3", json.dumps(records), 1, hostname=HOST, port=unit.port)
    wait_until(poll_advice)
    expect_text(
        page, "#sensor-status", re.compile(r"\(C3\): congested.*speed 8, usually \d.*Problem: congestion")
    )
    expect_text(page, "#problems [aria-pressed=true]", "Cedar Lane")
    expect_text(page, "#forecast .today b", re.compile("^8$"))
    expect_text(page, "#legend", "Alarm")
    expect_text(page, "#form-location", "Ash")

    page.click("#log .list-item")
    expect_text(page, "#save-status", "Save or cancel")
    page.get_by_role("button", name="Move to Cedar Lane").click()
    expect(page.locator("#mismatch")).to_be_hidden()
    page.click("#save")
    expect_text(page, "#save-status", "Saved")
    expect_text(page, "#cause", "From the log")
    expect(page.get_by_label("Cause")).to_have_value("crash")
    assert [e.sensors for e in Site(unit.site.directory).events if e.cause == "crash"] == [("C3",)]
    page.click("#problems >> text=Road")
    expect(page.locator("#save-status")).to_be_empty()
    expect(page.get_by_label("Cause")).to_have_value("")


def test_log_is_paged_searched_corrected_and_restored(unit, page):
    page.fill("#log-search", "birch WORKS")
    expect_text(page, "#log-range", "1\N{EN DASH}6 of 8")
    page.click("#log-older")
    page.click("#log >> text=works 8")
    page.get_by_label("Cause").fill("works, corrected")
    page.get_by_label("Cause").press("Enter")
    expect_text(page, "#log", "works, corrected")
    expect_text(page, "#save-status", "Saved")
    for title in "works, corrected", "works 7":
        page.get_by_label(f"Delete “{title}”").click()
        expect_text(page, "#undo-message", title)
    expect_text(page, "#log", "works 1")  # the second page is now empty
    expect(page.locator("#save-status")).to_be_empty()
    assert read_causes(unit)[0] == "works 6"
    page.click("#undo")
    expect_text(page, "#undo-message", "works, corrected")
    page.click("#undo")
    expect_text(page, "#log-range", "of 8")
    assert read_causes(unit)[:2] == ["works, corrected", "works 7"]


def test_time_change_keeps_the_sensor_and_agrees_with_the_address(unit, page):
    def expect_time(fragment, is_live):
        expect_text(page, "#as-of", "As of" if is_live else fragment[-5:])
        assert page.url == f"{unit.url}#{fragment}"
        assert page.get_attribute("#live", "aria-pressed") == str(is_live).lower()
        assert (page.input_value("#time") == earlier) != is_live and page.input_value("#sensor") == "B2"

    earlier, held_requests = unit.site.grid.format(unit.end_s - 86400 - 3600)[:16], []
    page.select_option("#sensor", "B2")
    page.route("**/advice?*at=*", lambda route: held_requests.append(route))
    page.fill("#time", earlier)
    page.press("#time", "Enter")
    expect_text(page, "#as-of", "Loading")
    wait_until(lambda: page.get_attribute("main", "aria-busy") == "true" and held_requests)
    page.unroute("**/advice?*at=*")  # this releases the held request
    expect_time(earlier, is_live=False)
    page.go_back()
    expect_time("live", is_live=True)
    page.goto(f"{unit.url}#{earlier}")
    expect_time(earlier, is_live=False)
    page.evaluate("location.hash = 'noon'")
    expect_text(page, "#notice", "not a time")
    expect_time(earlier, is_live=False)


def test_chart_shows_a_day_or_a_week_and_the_map_finds_a_sensor(page):
    for name, pattern in ("Week", r"^(\w{3} \d+ ?){6,}$"), ("Day", r"\d\d:00 \d\d:00"):
        page.get_by_role("button", name=name, exact=True).click()
        page.wait_for_selector("#chart svg")
        labels = page.locator("#chart text[y='226']").all_text_contents()
        assert re.search(pattern, " ".join(labels))
    label = page.locator(".leaflet-tooltip", has_text="D4")
    for _ in range(3):
        page.click("#zoom-in")
    expect(label).not_to_be_in_viewport()
    page.select_option("#sensor", "D4")
    expect(label).to_be_in_viewport()


def test_unit_queries_the_other_site(unit, page):
    wait_until(lambda: "at 2 sites" in query_sites(page, "#match"))
    result = wait_until(lambda: "What followed at south" in (text := query_sites(page, "#impact")) and text)
    assert "Ash <img src=x> Road (A1:speed) is 10" in result and "E5:speed" in result
    page.select_option("#site", "south")
    wait_until(lambda: "Nothing at south" in query_sites(page, "#impact"))
    set_time(page, unit.site.grid.format(unit.end_s - 7200)[:16])
    expect(page.locator("#site-results")).to_be_empty()
