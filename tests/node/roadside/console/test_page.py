"""`roadword console` without a node, in Chromium."""

import json
import subprocess
from contextlib import ExitStack
from importlib.metadata import entry_points
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from support.browser import TIMEOUT_MS, expect_text, launch_browser, open_page
from support.console import query_sites, serve_sites, set_time

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND
from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture
from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.forecast.calendar_settings import save_calendar
from roadword.node.advisor.history import Event, Site

END_S = 1_710_317_700  # Wednesday 2024-03-13, 08:15 UTC
INJECTION_TEXT = "<img src=x onerror=alert(1)>\"'&amp;</script>"

browser = pytest.fixture(scope="module")(launch_browser)


@pytest.fixture
def start_console():
    with ExitStack() as stack:

        def start(*arguments):
            command = [*ROADWORD_COMMAND, "console", "--port", "0", *map(str, arguments)]
            start.process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(start.process.wait)
            stack.callback(start.process.terminate)
            return start.process.stdout.readline().split()[4].rstrip(".")

        yield start


def open_console(browser, url, width=1400):
    """Open the page in a time zone that differs from the site's."""
    return open_page(browser, url, width, timezone_id="Asia/Tokyo")


def fetch_status(url, body=None, **headers):
    try:
        with urlopen(Request(url, body and json.dumps(body).encode(), headers)) as response:
            return response.status
    except HTTPError as error:
        return error.code


def test_saved_event_informs_advice_and_is_escaped(browser, start_console, street, tmp_path):
    site = street.write_history(tmp_path / "site", END_S, [INJECTION_TEXT, "B2"], [4, 2 * 288 + 4])
    url = start_console(site.directory)
    with open_console(browser, url, width=390) as page:
        expect_text(page, "#notice", "stale")
        expect_text(page, "#recommendations", "Nothing is recommended")
        page.click("#show-last")
        expect_text(page, "#recommendations", "No action is on record")
        expect_text(page, ".cause-name", "unknown")
        expect_text(page, "#tiles", INJECTION_TEXT)
        expect_text(page, "#legend", "Mon 11 Mar")
        expect_text(page, "#forecast", "In 15 min, 08:30")

        set_time(page, "2024-03-11T08:15")
        expect_text(page, "#as-of", "Mon 11 Mar 2024, 08:15")
        page.click("#save")
        expect_text(page, "#save-status", "Not saved")
        page.get_by_label("Cause").fill(f"burst main {INJECTION_TEXT}")
        page.get_by_label("What was done").fill("pumps")
        page.click("#save")
        expect_text(page, "#cause", "From the log")
        page.get_by_label("What was done").fill(f"diversion {INJECTION_TEXT}")
        page.click("#save")
        expect_text(page, "#save-status", "Saved")  # a past view omits later amendments
        [event] = Site(site.directory).events
        assert event.sensors == (INJECTION_TEXT,) and 0 <= END_S - 2 * 86400 - event.start_s <= 1200

        set_time(page, "2024-03-13T08:15")
        expect_text(page, "#cause", "of the vote")
        expect_text(page, ".cause-name", f"burst main {INJECTION_TEXT}")
        expect_text(page, ".option h3", f"diversion {INJECTION_TEXT}")

        entry = {"start": "2024-03-13T08:00", "cause": "x"}
        assert fetch_status(f"{url}api/events", entry, Origin="http://other.example") == 403
        assert fetch_status(f"{url}api/advice", Host="other.example") == 403
        assert fetch_status(f"{url}api/events", entry | {"sensors": ["none"]}) == 422
        assert fetch_status(f"{url}api/events", entry | {"outcome": "nan"}) == 422
        assert (
            fetch_status(f"{url}api/events", {"cause": 1}) == fetch_status(f"{url}api/advice?now_s=1") == 400
        )
        assert fetch_status(f"{url}api/advice?at=soon") == fetch_status(f"{url}api/match", {"k": 1}) == 422
        assert Site(site.directory).events == [event]
        start_console.process.terminate()
        assert start_console.process.wait() == 0
        page.click("#live")
        expect_text(page, "#notice", "Not connected")


@pytest.mark.parametrize("sensors", [("B2",), ()], ids=["nearby", "whole site"])
def test_new_entry_does_not_overwrite_earlier_entry(browser, start_console, street, tmp_path, sensors):
    site = street.write_history(tmp_path / "site", END_S, ["A1", "B2"], [4])
    first = site.record(Event(END_S - 5400, cause="crash", sensors=sensors))
    with open_console(browser, start_console(site.directory, "--at", "last")) as page:
        expect_text(page, "#form-location", "A1")
        expect(page.locator("#form-title")).to_have_text("Record what happened")
        page.get_by_label("Cause").fill("flood")
        page.click("#save")
        expect_text(page, "#log", "flood")
        page.get_by_role("button", name="New entry").click()
        expect(page.get_by_label("Cause")).to_have_value("")
        expect_text(page, "#amend", "flood")
    earlier, later = Site(site.directory).events
    assert earlier == first and (later.cause, later.sensors) == ("flood", ("A1",))


def test_concurrent_amendments_report_conflict(browser, start_console, street, tmp_path):
    site = street.write_history(tmp_path / "site", END_S, ["A1", "B2"], [4])
    site.record(Event(END_S - 1200, cause="crash", sensors=("A1",), id="e1"))
    url = start_console(site.directory, "--at", "last")
    with open_console(browser, url) as first, open_console(browser, url) as second:
        for page, cause in (first, "fire"), (second, "flood"):
            page.click("#amend")
            page.get_by_label("Cause").fill(cause)
        first.get_by_label("What was done").fill("closure")
        first.click("#save")
        expect_text(first, "#save-status", "Saved")
        second.click("#save")
        expect_text(second, "#save-status", "Cause is now “fire”")
        expect(second.get_by_label("Cause")).to_have_value("flood")
        assert (
            fetch_status(f"{url}api/events", {"id": "e1", "start": "2024-03-13T07:55", "cause": "x"}) == 409
        )
        assert Site(site.directory).events[0].cause == "fire"
        second.click("#save")
        expect_text(second, "#save-status", "Saved")
    [event] = Site(site.directory).events
    assert (event.cause, event.intervention) == ("flood", "closure")


def test_amendment_at_past_time_preserves_redacted_fields(browser, start_console, street, tmp_path):
    site = street.write_history(tmp_path / "site", END_S, ["A1", "B2"], [12])
    site.record(Event(END_S - 3600, END_S - 600, "crash", "", 40, ("A1",), note="two lanes"))
    with open_console(browser, start_console(site.directory, "--at", "last")) as page:
        page.click("#log .list-item")
        page.click("#entry summary")
        expect(page.get_by_label("Note")).to_have_value("two lanes")
        page.get_by_label("What was done").fill("diversion")
        set_time(page, "2024-03-13T07:30")
        for name in "end", "outcome", "note":
            expect(page.locator(f"#entry [name={name}]")).to_have_value("")
        page.get_by_label("Note").fill("overwritten")
        page.click("#save")
        expect_text(page, "#save-status", "conflict in note")
        page.get_by_label("Note").fill("")
        page.click("#save")
        expect_text(page, "#save-status", "Saved")  # a past view omits later amendments
    [event] = Site(site.directory).events
    assert (event.end_s, event.outcome, event.note) == (END_S - 600, 40, "two lanes")
    assert event.intervention == "diversion"


def test_cross_site_queries_and_sensor_selection_on_map(browser, start_console, street, tmp_path):
    incidents = [4, *(288 * day + 41 * day % 100 for day in range(2, 20, 2))]
    north = street.write_history(tmp_path / "north", END_S, ["A1", "B2"], incidents)
    north.locate(
        {"A1": street.create_location((0, 0), (400, 0)), "B2": street.create_location((400, 0), (0, 0))}
    )
    south = street.write_history(
        tmp_path / "south", END_S, [INJECTION_TEXT], [steps_ago - 4 for steps_ago in incidents[1:]]
    )
    with ClusterFixture(tmp_path) as cluster, serve_sites(cluster, {"site": north, "south": south}):
        url = start_console(north.directory, "--at", "last", "--config", cluster.config)
        wait_until(lambda: fetch_status(f"{url}api/impact", {"site": "south"}) == 200, TIMEOUT_MS / 1000, 0.2)
        wait_until(lambda: fetch_status(f"{url}api/impact", {"site": "site"}) == 200, TIMEOUT_MS / 1000, 0.2)
        with open_console(browser, url) as page:
            expect_text(page, "#site-results", "site")
            box = page.locator("#map").bounding_box()
            page.locator("#map").click(position={"x": box["width"] / 2, "y": box["height"] / 2 - 8})
            expect(page.locator("#sensor")).to_have_value("B2")  # westbound, so drawn on the north side
            page.click(".problem")
            for button, text in ("#impact", f"{INJECTION_TEXT}:speed"), ("#match", "3 variables at 2 sites"):
                wait_until(
                    lambda button=button, text=text: text in query_sites(page, button), TIMEOUT_MS / 1000
                )
            set_time(page, "2024-03-11T07:30")
            expect(page.locator("#site-results")).to_be_empty()


def test_default_site_is_simulated(browser, start_console):
    assert entry_points(group="roadword.console"), "install Roadword again"
    with open_console(browser, start_console()) as page:
        expect_text(page, ".option", "Cost")
        expect(page.get_by_text("Simulated data")).to_be_visible()
        expect(page.locator("#chart .day")).to_have_count(5, timeout=TIMEOUT_MS)


def test_point_sensor_labels_are_escaped_and_do_not_overlap(browser, start_console, street, tmp_path):
    points = {"overlapping": (0, 0), "adjacent": (20, 0), INJECTION_TEXT: (0, 900)}
    site = street.write_history(tmp_path / "site", END_S, list(points), [])
    site.locate({name: street.create_location(point) for name, point in points.items()})
    with open_console(browser, start_console(site.directory, "--at", "last")) as page:
        expect(page.locator(".leaflet-tooltip")).to_have_count(2, timeout=TIMEOUT_MS)
        assert set(page.locator(".leaflet-tooltip").all_text_contents()) == {"adjacent", INJECTION_TEXT}


def test_holiday_is_shown_as_the_cause(browser, start_console, street, tmp_path):
    site = street.write_history(tmp_path / "site", END_S + 113 * 86400, ["A1", "B2"], [4])  # 4 July
    save_calendar(site, "US")
    with open_console(browser, start_console(site.directory, "--at", "last")) as page:
        expect_text(page, "#problems", "Holiday: Independence Day")
        expect_text(page, ".cause-name", "holiday: Independence Day")
        expect_text(page, "#cause", "From the site's calendar.")


def test_empty_site_shows_placeholders(browser, start_console, tmp_path):
    with open_console(browser, start_console(Site.create(tmp_path / "site").directory)) as page:
        expect_text(page, "#notice", "Too little data")
        expect_text(page, "#chart", "nothing to plot")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none"], "not a site"),
        (["site", "--at", "noon"], "not a time"),
        (["site", "--host", "elsewhere"], "token"),
    ],
)
def test_invalid_arguments_print_one_error_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Site.create("site")
    result = subprocess.run(
        [*ROADWORD_COMMAND, "console", *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
