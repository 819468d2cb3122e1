import json
from datetime import UTC, datetime

import numpy as np
import pytest
from click.testing import CliRunner

from roadword.harness import api
from roadword.harness.cli.simulate import simulate
from roadword.harness.demand.prepare import prepare_demand
from roadword.harness.demand.trace_reader import load_recorded_fleet
from roadword.harness.experiments.sweeps.grid import load_grid
from roadword.harness.job import Job
from roadword.harness.scenario import Traces
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import DEGREE_M
from roadword.node.roads.routing import Router
from roadword.node.roads.sources import open_map

START_S, SLOWDOWN = 1_700_000_000, 3


def drive_route(roads, start_s=START_S, duration_s=240):
    """Return (time, lat, lon) every 2 s, along a fixed route at SLOWDOWN times the free-flow time."""
    route = Router(roads).find_route(roads.free_flow_s, *roads.largest_component[[0, -1]].tolist())
    times_s, points = [0.0], [roads.get_shape(route[0])[0]]
    for segment in route:
        shape = roads.get_shape(segment)
        steps_m = np.hypot(*np.diff(roads.project(shape), axis=0).T)
        times_s += list(
            times_s[-1] + np.cumsum(steps_m) / steps_m.sum() * SLOWDOWN * roads.free_flow_s[segment]
        )
        points += list(shape[1:])
    sample_s = np.arange(0, min(duration_s, times_s[-1]), 2)
    lon, lat = (np.interp(sample_s, times_s, axis).round(7).tolist() for axis in np.transpose(points))
    return list(zip((start_s + sample_s).astype(int).tolist(), lat, lon, strict=True))


def format_csv(vehicles):
    rows = (f"{name},{t},{lat},{lon}\n" for name, fixes in vehicles.items() for t, lat, lon in fixes)
    return "vehicle,time,lat,lon\n" + "".join(rows)


def format_fcd(vehicles):
    records = sorted((t, name, lat, lon) for name, fixes in vehicles.items() for t, lat, lon in fixes)
    steps = (
        f'<timestep time="{t}"><vehicle id="{name}" x="{lon}" y="{lat}"/><person id="p"/></timestep>'
        for t, name, lat, lon in records
    )
    return f'<?xml version="1.0"?>\n<!-- <sumoConfiguration/> -->\n<fcd-export>{"".join(steps)}</fcd-export>'


def format_gpx(fixes):
    points = (
        f'<trkpt lat="{lat}" lon="{lon}"><time>{datetime.fromtimestamp(t, UTC).isoformat()}</time></trkpt>'
        for t, lat, lon in fixes
    )
    return f"<gpx><trk><trkseg>{''.join(points)}</trkseg></trk></gpx>"


def load_traces(file, roads, **options):
    scenario = load_grid("accident", traces={"file": file} | options.pop("traces", {}), **options)
    return prepare_demand(scenario.points[0].scenario, roads)


def list_fixes(file, roads, map_file=None):
    vehicles = load_recorded_fleet(Traces(file), roads, map_file).vehicles
    return [[(d.times_ms.tolist(), d.fixes[:, :2].round(7).tolist()) for d in drives] for drives in vehicles]


@pytest.fixture(scope="module")
def convoy(router):
    return {"lead": drive_route(router.roads), "follower": drive_route(router.roads, START_S + 30)}


def test_every_format_gives_the_same_fleet(router, write_file, convoy, tmp_path):
    expected = list_fixes(write_file("fleet.csv", format_csv(convoy)), router.roads)
    assert [drives[0][0][0] for drives in expected] == [1000 * START_S, 1000 * START_S + 30_000]
    rows = (f"{t};{name};{lon};{lat}\n" for name, fixes in convoy.items() for t, lat, lon in fixes)
    write_file("fcd.csv", "timestep_time;vehicle_id;vehicle_x;vehicle_y\n0;;;\n" + "".join(rows))
    write_file("fcd.xml", format_fcd(convoy))
    for name, fixes in convoy.items():
        write_file(f"logs/{name}.gpx", format_gpx(fixes))
    write_file("logs/README.md", "Two buses")
    write_file("logs/.DS_Store", b"\0\1")
    write_file("parts/1.csv", format_csv({name: fixes[:50] for name, fixes in convoy.items()}))
    write_file("parts/2.csv", format_csv({name: fixes[50:] for name, fixes in convoy.items()}))
    for name in "fcd.csv", "fcd.xml", "logs", "parts":
        assert list_fixes(str(tmp_path / name), router.roads) == expected, name


def test_fcd_in_metres_needs_its_network(router, write_file, request):
    network = str(request.config.rootpath / "tests/node/roads/samples/fork.net.xml")
    file = write_file("fcd.xml", format_fcd({"car": [("00:01:00", 10, 200), ("00:01:01", 10, 210)]}))
    with pytest.raises(RoadwordError, match=r"metres in a SUMO network; pass that \.net\.xml"):
        list_fixes(file, router.roads)
    [[(times_ms, points)]] = list_fixes(file, open_map(network), network)
    assert [time_ms % 86_400_000 for time_ms in times_ms] == [60_000, 61_000]
    step_m = np.hypot(*np.diff(open_map(network).project(np.fliplr(points)), axis=0)[0])
    assert step_m == pytest.approx(10, abs=2e-6 * DEGREE_M)


def test_the_error_is_measured_against_the_recorded_times(router, write_file, convoy):
    scenario = load_traces(write_file("fleet.csv", format_csv(convoy)), router.roads)
    assert (scenario.vehicles, scenario.minutes) == (2, 5)
    metrics = run_job(router, Job(scenario, "free-flow", 1)).metrics
    assert "regret_s" not in metrics
    assert metrics["estimate_error_s"] == -metrics["estimate_bias_s"]
    assert metrics["estimate_error_s"] / metrics["actual_time_s"] == pytest.approx(1 - 1 / SLOWDOWN, abs=0.01)


def test_nodes_get_the_recorded_fixes_and_times_and_both_fleets_agree(router, write_file, convoy):
    late = {"late": drive_route(router.roads, START_S + 86_400 * 20, 60)}
    scenario = load_traces(write_file("fleet.csv", format_csv(convoy | late)), router.roads)
    report_times_s, step_times_ms = set(), []

    def before_step(simulation, fleet):
        step_times_ms.append(simulation.now_ms)
        report_times_s.update(report.time_s for node in fleet.nodes for report in node.reports)

    inline = run_job(router, Job(scenario, "roadword", 1), before_step=before_step)
    assert START_S < min(report_times_s) < START_S + 240
    assert len(step_times_ms) < 400 and step_times_ms[-1] > 86_400_000 * 20
    assert inline.counts["fixes"] == sum(map(len, (convoy | late).values()))
    assert inline.counts["frames_delivered"] > 0
    processes = run_job(router, Job(scenario, "roadword", 1, "processes"))
    assert (processes.metrics, processes.counts) == (inline.metrics, inline.counts)


def test_the_period_and_the_vehicles_of_a_run(router, write_file):
    drives = [drive_route(router.roads, START_S + 86_400 * day + 60 * day, 100) for day in range(4)]
    file = write_file("bus.csv", format_csv({"bus": [fix for fixes in drives for fix in fixes]}))

    def get_size(**options):
        scenario = load_traces(file, router.roads, **options)
        return scenario.vehicles, scenario.minutes

    assert get_size() == (1, 3 * 1440 + 5)
    assert get_size(minutes=1) == (1, 1)
    assert get_size(traces={"start": START_S + 86_400 * 3}) == (1, 5)
    assert get_size(traces={"overlay_days": True}) == (4, 5)
    assert get_size(traces={"overlay_days": True}, equipped_share=0.5) == (2, 5)
    assert get_size(traces={"overlay_days": True}, vehicles=3) == (3, 5)
    with pytest.raises(RoadwordError, match=r"traces\.start: .* covers 2023-11-14T22:13:20Z to"):
        get_size(traces={"start": "2030-01-01T00:00:00"})


def test_the_command_reports_the_error_beside_solo_and_free_flow(map_file, write_file, convoy, tmp_path):
    file, out = write_file("fleet.csv", format_csv(convoy)), tmp_path / "out"
    arguments = ["--map", map_file, "--traces", file, "--seeds", "1", "--jobs", "1", "-o", str(out)]
    output = CliRunner().invoke(simulate, arguments, catch_exceptions=False).output
    assert "Estimate error" in output and "Regret" not in output
    policies = json.loads((out / "results.json").read_text())["policies"]
    assert list(policies) == ["free-flow", "solo", "paper", "roadword"]
    assert policies["solo"]["estimate_error_s"] < policies["free-flow"]["estimate_error_s"]
    assert policies["roadword"]["air_bytes_per_vehicle_hour"] > 0
    assert "Estimates for the road ahead" in (out / "report.html").read_text()


def test_a_sweep_resumes_until_the_traces_change(map_file, write_file, convoy, tmp_path):
    def count_reused_runs(vehicles):
        traces = {"file": write_file("fleet.csv", format_csv(vehicles))}
        options = {
            "map": map_file,
            "seeds": 1,
            "policies": ["solo"],
            "minutes": [2, 3],
            "out": tmp_path / "out",
        }
        assert all(row["estimate_error_s"] > 0 for row in api.sweep(traces=traces, **options))
        return json.loads((tmp_path / "out/results.json").read_text())["reused_runs"]

    assert [count_reused_runs(fleet) for fleet in (convoy, convoy, {"lead": convoy["lead"]})] == [0, 4, 0]
    assert "Estimate error of solo" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("incidents", {}, r"cannot be combined with \[incidents\]"),
        ("accident", {"policies": ["oracle"]}, "oracle .* cannot run with traces"),
        ("accident", {}, "no vehicle drives a whole segment .* lat 10.0000"),
    ],
)
def test_what_traces_cannot_do_is_an_error(map_file, write_file, scenario, options, message):
    file = write_file("far.csv", "time,lat,lon\n1700000000,10.0,10.0\n1700000001,10.0,10.0001\n")
    with pytest.raises(RoadwordError, match=message):
        api.simulate(scenario, map=map_file, traces={"file": file}, **options)
