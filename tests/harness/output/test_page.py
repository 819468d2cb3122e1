"""The report page, in Chromium."""

import re
from contextlib import ExitStack
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import launch_browser, open_page
from support.experiments import INJECTION_TEXT, make_experiment

from roadword.harness.output.delta_encoding import encode_table
from roadword.harness.output.writer import write_report

COUNT_CONGESTED_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, i) => i % 4 === 0 && red > 220 && data[i + 2] < 80).length;
}"""


browser = pytest.fixture(scope="module")(launch_browser)


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that writes an experiment's report and opens it."""
    with ExitStack() as stack:

        def open_experiment(experiment, reduced_motion="reduce", width=1000):
            url = write_report(experiment, tmp_path).as_uri()
            page = stack.enter_context(open_page(browser, url, width, 800, reduced_motion=reduced_motion))
            if experiment.runs[0].playback:
                page.locator("[data-count=awareness]:not(:empty)").last.wait_for()
            return page

        yield open_experiment


def capture_canvases(page):
    """Return the image of each panel's traffic canvas after the next frame."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator(".traffic").evaluate_all("canvases => canvases.map(canvas => canvas.toDataURL())")


def test_playback_autostarts_and_pauses(open_report):
    page = open_report(make_experiment(), reduced_motion="no-preference")
    first = capture_canvases(page)
    expect(page.locator("#clock")).not_to_have_text(page.inner_text("#clock"))
    page.get_by_role("button", name="Pause").click()
    paused = capture_canvases(page)
    assert paused[0] != first[0]
    assert paused[1] != first[1]
    assert capture_canvases(page) == paused
    assert page.locator(".traffic").first.evaluate(COUNT_CONGESTED_PIXELS) > 100


def test_reduced_motion_starts_paused_and_controls_update_both_maps(open_report):
    page = open_report(make_experiment())
    expect(page.locator("#play")).to_have_text("Play")
    expect(page.locator("#clock")).to_have_text("5:00 / 10:00")
    expect(page.locator(".counters dd")).to_have_text(["0%", "3", "15 min", "0", "50%", "1", "5 min", "2"])

    recorded_frame = capture_canvases(page)
    page.locator("#scrubber").fill("310")
    assert capture_canvases(page) != recorded_frame, "vehicles move between recorded frames"

    page.locator(".map-panel select").first.select_option("paper")
    expect(page.locator(".description")).to_have_text(["about paper"] * 2)
    left, right = capture_canvases(page)
    assert left == right

    page.get_by_role("button", name="Zoom in").click()
    page.locator(".map").first.press("ArrowLeft")
    page.wait_for_timeout(400)  # the pan animation lasts 250 ms
    moved_left, moved_right = capture_canvases(page)
    assert moved_left == moved_right != left

    page.locator(".map").last.drag_to(page.locator(".map").last, target_position={"x": 50, "y": 50})
    dragged_left, dragged_right = capture_canvases(page)
    assert dragged_left == dragged_right != moved_left

    page.get_by_role("button", name="Fit").click()
    assert capture_canvases(page) == [left, right]
    page.mouse.move(300, 400)
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 0")
    assert capture_canvases(page) == [left, right], "without Ctrl the wheel does not zoom"


def test_default_settings_are_collapsed(open_report):
    page = open_report(replace(make_experiment(), scenario={"minutes": 10.0, "vehicles": 100}))
    assert page.locator(".settings div:visible").all_text_contents() == ["minutes10"]
    page.click("summary")
    assert page.locator(".settings div:visible").all_text_contents() == ["minutes10", "vehicles100"]


def test_names_are_escaped_and_fit_narrow_viewport(open_report):
    page = open_report(
        make_experiment(
            {INJECTION_TEXT: [9, 9], "age": [20, 20]}, name=INJECTION_TEXT, map_name=INJECTION_TEXT
        ),
        width=360,
    )
    for selector in ("h1", ".run", ".map-panel option", ".chart tbody th", ".settings"):
        expect(page.locator(selector).first).to_contain_text(INJECTION_TEXT)
    expect(page.locator(".description").last).to_have_text(f"about {INJECTION_TEXT}")
    assert page.title() == f"Roadword: {INJECTION_TEXT} on {INJECTION_TEXT}"
    expect(page.locator(".map").first).to_contain_text("Leaflet")
    expect(page.locator(".map").first).to_contain_text("OpenStreetMap")


def test_single_run_without_congestion(open_report):
    page = open_report(make_experiment({"none": [0]}, jammed=False))
    expect(page.locator("[data-count=awareness]")).to_have_text(["No jams"])
    expect(page.locator(".lead")).to_contain_text("One seed gives no interval")
    assert page.locator(".traffic").evaluate(COUNT_CONGESTED_PIXELS) == 0


def test_roadside_units_have_distinct_marker(open_report):
    experiment = make_experiment()

    def find_roadside_markers(page):
        count_white_pixels = COUNT_CONGESTED_PIXELS.replace("data[i + 2] < 80", "data[i + 2] > 240")
        return page.get_by_text("Roadside unit").count(), page.locator(".traffic").last.evaluate(
            count_white_pixels
        ) > 20

    assert find_roadside_markers(open_report(experiment)) == (0, False)
    runs = [replace(run, vehicles=9) for run in experiment.runs]
    assert find_roadside_markers(open_report(replace(experiment, runs=runs))) == (1, True)


def test_charts_render_without_playback(open_report):
    page = open_report(make_experiment({"none": [30], "paper": [10]}, recorded=False))
    assert page.locator(".traffic").count() == 0
    expect(page.locator(".chart")).to_have_text([re.compile("paper")] * 4)


def test_delta_encoding_round_trips_through_browser(browser):
    rng = np.random.default_rng(0)
    tables = [
        np.empty((0, 2)),
        *(rng.integers(-limit, limit, (9, 3, 2)) for limit in (2, 2**10, 2**20, 2**29)),
    ]
    page = browser.new_page()
    page.add_script_tag(
        content=(files("roadword.harness.output") / "assets/delta_encoding.js").read_text("utf-8")
    )
    for table in tables:
        assert (
            page.evaluate("async table => [...await decodeTable(table)]", encode_table(table))
            == table.ravel().tolist()
        )
