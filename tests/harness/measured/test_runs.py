import json
from datetime import UTC, datetime
from statistics import fmean

import pytest
from click.testing import CliRunner

from roadword.harness import api
from roadword.harness.cli.simulate import simulate
from roadword.harness.experiments.sweeps.grid import load_grid
from roadword.harness.fleets.messages import get_timestamp
from roadword.harness.job import Job
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.routing import Router


def test_each_day_has_its_own_date_trips_and_true_times_and_restored_nodes(scenario_file, town):
    scenario = load_grid(scenario_file, node={"range_m": 2000}).points[0].scenario
    days, report_ids = [], []

    def before_step(simulation, fleet):
        if simulation.now_ms == 0:
            report_ids.append({report.id for node in fleet.nodes for report in node.reports})
        if simulation.now_ms == 1000:
            destinations = [node.destination for node in fleet.nodes]
            assert destinations == [vehicle.route[-1] for vehicle in simulation.mobility.vehicles]
            slowdowns = simulation.mobility.get_true_times_s(0)[:2] / town.free_flow_s[:2]
            days.append(
                (get_timestamp(0, simulation.skews_ms[0]).utc_ms, slowdowns.round(2).tolist(), destinations)
            )
        if simulation.now_ms == 100_000:
            newest_s = max(report.time_s for node in fleet.nodes for report in node.reports)
            assert 0 < newest_s - days[-1][0] / 1000 <= 100

    run = run_job(Router(town), Job(scenario, "paper", 1), before_step=before_step)
    starts_ms, slowdowns, destinations = zip(*days, strict=True)
    assert starts_ms == tuple(datetime(2024, 3, day, 7, tzinfo=UTC).timestamp() * 1000 for day in (8, 11, 12))
    assert slowdowns == ([2, 1], [2.75, 1], [3, 1])
    assert destinations[0] != destinations[1] != destinations[2]
    assert not report_ids[0] and report_ids[1] and report_ids[2] - report_ids[1]
    assert [day.is_warmup for day in run.days] == [True, False, False]
    assert {row[0] for row in run.tables["trips"] + run.tables["busy_ratio"]} == {2, 3}
    for metric in ("regret_s", "air_bytes_per_vehicle_hour"):
        assert run.metrics[metric] == pytest.approx(fmean(day.metrics[metric] for day in run.days[1:]))


def test_both_fleets_give_identical_results_over_several_days(scenario_file):
    options = {
        "policies": ["roadword"],
        "incidents": {"count": 2},
        "faults": {"clock_error_s": 5, "crashes_per_hour": 20, "faulty_share": 0.25},
        "roadside": {"count": 1},
        "minutes": 1,
        "measured": {"days": 2},
        "node": {"range_m": 600},
    }
    inline, processes = (
        api.simulate(scenario_file, fleet=f, **options)["runs"][0] for f in ("inline", "processes")
    )
    assert processes["fleet"] == "processes" and processes["counts"]["frames_delivered"] > 0
    assert "arrival_error_s" in processes["metrics"]
    for key in ("metrics", "counts", "days"):
        assert processes[key] == inline[key]


def test_report_shows_regret_by_day_and_the_arrival_error(scenario_file, tmp_path):
    result = CliRunner().invoke(simulate, [str(scenario_file), "--jobs", "1", "--out", str(tmp_path / "out")])
    assert "3 days (1 of warm-up)" in result.output and "Arrival error" in result.output
    days = json.loads((tmp_path / "out/results.json").read_text())["days"]
    assert [day["date"] for day in days] == ["2024-03-08", "2024-03-11", "2024-03-12"]
    assert [day["policies"]["oracle"]["regret_s"] for day in days] == [0, 0, 0]
    assert days[2]["policies"]["historical"]["path_difference_s"] > 0
    page = (tmp_path / "out/report.html").read_text()
    assert "Regret by day" in page and '<span class="warmup" style="width: 27.5%">' in page


def test_sweep_reuses_runs_until_the_file_changes(scenario_file, tmp_path):
    starts = "[2024-03-08T07:00:00Z, 2024-03-08T09:00:00]"
    scenario_file.write_text(scenario_file.read_text().replace("2024-03-08T07:00:00Z", starts))

    def count_reused_runs():
        api.sweep(scenario_file, policies=["oracle"], vehicles=1, out=tmp_path / "out")
        return json.loads((tmp_path / "out/results.json").read_text())["reused_runs"]

    assert (count_reused_runs(), count_reused_runs()) == (0, 2)
    (tmp_path / "times.csv").write_text((tmp_path / "times.csv").read_text() + "1")
    assert count_reused_runs() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measured": {"start": "2024-03-01T07:00:00Z"}}, "measured.start: day 1, .* is outside"),
        ({"measured": {"days": 4}}, "measured.days: day 4, 2 minutes from 2024-03-13T07:00:00Z, is outside"),
        ({"measured": {"start": "2024-03-04T07:00:00Z"}}, "historical needs an earlier day"),
        ({"measured": {"weekdays_only": False}}, "as Saturday 2024-03-09"),
        ({"measured": {"start": "Friday"}}, "measured.start: invalid"),
        ({"measured": {"warmup_days": 3}}, r"warmup_days \(3\) must be less than days \(3\)"),
        ({"measured": {"file": "absent.csv"}}, "absent.csv: no such file"),
        ({"mobility": "sumo"}, "SUMO is not supported"),
        ({"base": "parking"}, r"cannot be combined with \[parking\]"),
        ({"minutes": 1441}, "must be at most 1440"),
    ],
)
def test_invalid_scenario_is_rejected(scenario_file, options, message):
    with pytest.raises(RoadwordError, match=message):
        api.simulate(scenario_file, **options)


def test_historical_requires_measured_times():
    with pytest.raises(RoadwordError, match=r"needs a scenario with a \[measured\] table"):
        api.simulate(policies=["historical"])
