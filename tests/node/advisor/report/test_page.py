import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support.corridor_site import DAY, NOON, add_congestion, create_site, generate_traffic, to_time_s

from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.report.time_plot import MAX_POINTS, lay_out_plot
from roadword.node.cli.main import main

STREET = "<b>Søvej</b> to Ring"


@pytest.fixture
def site(tmp_path):
    values = generate_traffic()
    add_congestion(values, 9 * DAY + NOON, [1], factor=0.5)
    add_congestion(values, 9 * DAY + NOON, [5], steps=30)
    site, names = create_site(tmp_path / "site", values), tmp_path / "names.csv"
    names.write_text("Street 1;Street number;ID;Street 2\n<b>Søvej</b>;4;s5;Ring\nElm;7;S1;Elm\n")
    import_files([names], site.directory)
    return site


def run_report(site, output, *options):
    return CliRunner().invoke(main, ["report", str(site.directory), "-o", str(output), *map(str, options)])


def test_page_ranks_streets_and_escapes_their_names(site, tmp_path):
    output = tmp_path / "page.html"
    assert run_report(site, output).exit_code == 0
    page = output.read_text()
    assert re.findall("<h3>(.*?)</h3>", page)[:2] == ["1. &lt;b&gt;Søvej&lt;/b&gt; to Ring", "2. Elm"]
    assert re.search(r"At its worst: speed 1\d\S*, usually [56]\d", page)
    assert not re.search(r"<script|href=|src=|url\(|\bnan\b", page)


def test_period_of_one_step_without_a_baseline_has_no_alarms(site, tmp_path):
    assert run_report(site, tmp_path / "page.html", "--until", "2024-01-01").exit_code == 0
    assert "No alarms in this period" in (tmp_path / "page.html").read_text()


def test_text_output_has_streets_and_readings_and_json_has_ids(site):
    def run_command(name, *options):
        return CliRunner().invoke(main, [name, str(site.directory), *options]).stdout

    step = 9 * DAY + NOON + 6
    at, speed = site.grid.format(to_time_s(step)), site.values()[step, 5]
    advice = run_command("advise", "--at", at, "--no-forecast")
    assert f"Where      {STREET}" in advice
    assert re.search(rf"Readings +{STREET} \(S5\): speed {speed:.3g}, usually [56]\d", advice)
    worst = re.search(rf"{STREET} \[S5: speed ([\d.]+), usually [56]\d", run_command("alarms"))
    assert float(worst[1]) in site.values()[step - 6 : step + 24, 5].astype(float).round(1)
    forecast = run_command("forecast", "--at", at, "--variable", "S5:speed", "--horizon", "15m")
    assert re.search(rf"\nstreet +variable +reading .* usual .*\n{STREET} +S5:speed +{speed:.3g} ", forecast)
    assert json.loads(run_command("alarms", "--json"))["alarms"][0]["sensors"] == ["S5"]


def test_output_cannot_replace_a_file_of_the_site(site):
    assert "could overwrite" in run_report(site, site.directory / "site.json").stderr


def test_long_series_is_averaged_and_retains_gaps_and_alarms():
    steps = np.arange(100 * MAX_POINTS)
    readings = np.where(steps // 1000 == 3, np.nan, 7.0)
    plot = lay_out_plot("speed", steps * 300, readings, alarms=steps == len(steps) // 2)
    assert (plot.reading_path.count("M"), plot.reading_path.count(",")) == (2, MAX_POINTS - 10)
    assert plot.alarm_spans == [(50, 0.14)] and plot.y_ticks[-1] == (0, "8")
