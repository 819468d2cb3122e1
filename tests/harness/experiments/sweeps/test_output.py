import csv
import shutil
from dataclasses import replace
from html import unescape

import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console
from support.experiments import INJECTION_TEXT, make_experiment

from roadword.harness.experiments.sweeps.curves import build_curves
from roadword.harness.experiments.sweeps.output import print_sweep, write_sweep
from roadword.harness.experiments.sweeps.plots import lay_out_plots
from roadword.harness.experiments.sweeps.runner import SweepResult

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SAME, LESS, HALF = [29, 33, 34], [20, 22, 25], [10, 11, 12]


def make_sweep(regrets_by_value, axis="vehicles"):
    points = [
        ({axis: value}, make_experiment({"none": [30, 32, 34][: len(regrets)], "roadword": regrets}))
        for value, regrets in regrets_by_value.items()
    ]
    return SweepResult("mine", [axis], points, 0, 1.0)


@pytest.mark.parametrize(
    ("regrets", "finding"),
    [
        ({200: HALF, 10: SAME, 50: LESS}, "from 50 vehicles up, and halved it from 200 vehicles."),
        ({10: HALF, 50: SAME, 200: LESS}, "from 200 vehicles up."),
        ({10: LESS, 50: SAME}, "at 1 of 2 values of vehicles."),
        ({10: SAME}, "at any of these values."),
        ({10: [1], 50: [1]}, "on one seed."),
    ],
)
def test_threshold_requires_all_larger_values_to_pass(regrets, finding):
    [curve] = build_curves(make_sweep(regrets))
    assert curve.build_headline().finding.endswith(finding)


@pytest.mark.parametrize("seed_count", [1, 3])
def test_gain_is_measured_against_solo(capsys, seed_count):
    regrets = {"none": [330, 331, 332], "solo": [30, 32, 34], "roadword": [20, 33, 34]}
    experiment = make_experiment(
        {policy: values[:seed_count] for policy, values in regrets.items()}, recorded=False
    )
    print_sweep(
        SweepResult("mine", ["vehicles"], [({"vehicles": 10}, experiment)], 0, 1.0), Console(width=400)
    )
    text = capsys.readouterr().out
    assert "Against “solo”" in text and "unclear" in text
    assert "%" not in text.replace("95% interval", "") and "” clearly cut" not in text


@pytest.mark.parametrize("others", [["none"], ["paper", "none"], ["oracle"], ["paper", "newest", "roadword"]])
def test_solo_is_in_the_table_and_the_headline_whenever_it_ran(capsys, others):
    experiment = make_experiment(dict.fromkeys(others, LESS) | {"solo": SAME}, recorded=False)
    print_sweep(
        SweepResult("mine", ["vehicles"], [({"vehicles": 10}, experiment)], 0, 1.0), Console(width=400)
    )
    text = capsys.readouterr().out
    table, _, headline = text.partition("Against")
    assert "solo," in table and "“solo”" in headline


def test_marker_positions_match_the_values():
    [curve] = build_curves(make_sweep({10: SAME, 100: LESS, 1000: HALF}))
    regret, saved, *_ = lay_out_plots(curve)
    assert regret.x_ticks == [(5, "10"), (50, "100"), (95, "1,000")]
    assert regret.y_ticks == [(0, "0"), (25, "10"), (50, "20"), (75, "30"), (100, "40")]
    assert [marker.y for marker in regret.lines["none"]] == [80] * 3
    assert saved.lines["roadword"][-1].text == "21.0\N{NO-BREAK SPACE}s"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
def test_page_is_offline_fits_360_pixels_and_escapes_text(tmp_path):
    path, requests = write_sweep(make_sweep({INJECTION_TEXT: LESS, "b.map": HALF}, "map"), tmp_path), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.locator(".figures td").first.inner_text() == INJECTION_TEXT
        assert page.locator("polyline").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert requests == [path.as_uri()]
    assert (tmp_path / "results.csv").read_text().splitlines()[1].startswith("\"'=1+1")


def test_regret_increase_is_not_described_as_a_saving():
    [curve] = build_curves(make_sweep({10: [45, 48, 51], 50: [15, 16, 17]}))
    assert "added 50% to that time with 10 vehicles; and saved 50% of" in curve.build_headline().evidence


def test_narrow_terminal_does_not_split_numbers(capsys):
    print_sweep(make_sweep({10: [145, 248, 351]}), Console(width=50))
    [row] = [line for line in capsys.readouterr().out.splitlines() if "248.0" in line and "unclear" in line]
    assert "+216.0 ± 250.9" in row


def test_nested_axis_with_dots_and_list_values_is_written(tmp_path):
    axis = 'node.applications."mine.py:MyApp".radii_m'
    points = [
        ({axis: value}, replace(make_experiment(), scenario={"node": {"applications": applications}}))
        for value in ([100], [100, 200])
        for applications in [{"mine.py:MyApp": {"radii_m": value}}]
    ]
    html = write_sweep(SweepResult("mine", [axis], points, 0, 1.0), tmp_path).read_text("utf-8")
    assert f"<dt>{axis}</dt><dd>100 | 100, 200</dd>" in unescape(html)
    with (tmp_path / "results.csv").open(newline="") as file:
        *_, row = csv.DictReader(file)
    assert row[axis] == row[f"scenario.{axis}"] == "[100, 200]"
