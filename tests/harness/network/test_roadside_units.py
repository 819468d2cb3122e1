from collections import defaultdict

import pytest
from scipy.spatial.distance import pdist
from support.simulation import create_simulation

from roadword.harness.days import EPOCH_MS
from roadword.harness.fleets.messages import StepRequest
from roadword.harness.job import Job
from roadword.harness.network.roadside_units import RoadsideUnits
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.node.gossip.reports import Kind, Report


def test_rsu_placement_keeps_explicit_positions_and_minimum_spacing(router):
    lon, lat = router.roads.origin.tolist()
    roadside = {"positions": [{"lat": lat, "lon": lon}], "count": 3}
    units = RoadsideUnits(router, load_scenario("incidents", roadside=roadside))
    assert units.numbers == range(100, 104) and units.positions_m[0] == pytest.approx([0, 0])
    assert pdist(units.positions_m).min() >= 500
    assert (
        RoadsideUnits(router, load_scenario("calm", roadside=roadside)).positions_m == units.positions_m
    ).all()


@pytest.mark.parametrize(
    ("linked", "outage", "down", "expected"),
    [
        (True, [], set(), {3: ["frame"]}),
        (False, [], set(), {}),
        (True, [[0, 1]], set(), {}),
        (True, [], {1, 2}, {}),
    ],
)
def test_backhaul_delivers_each_frame_once_in_the_next_step(router, linked, outage, down, expected):
    scenario = load_scenario(
        "calm", vehicles=1, roadside={"count": 3, "linked": linked}, faults={"broker_outage": outage}
    )
    units, steps = RoadsideUnits(router, scenario), [defaultdict(StepRequest) for _ in range(3)]
    steps[0][1].frames = steps[0][2].frames = ["frame"]
    for step, requests in enumerate(steps):
        units.update_requests(step * 1000, requests, down)
    actual = [
        {index: request.backhaul_frames for index, request in requests.items() if request.backhaul_frames}
        for requests in steps
    ]
    assert actual == [{}, expected, {}]


def test_backhaul_delivers_forecasts(router):
    scenario = load_scenario("calm", vehicles=1, roadside={"count": 2}, node={"range_m": 1})
    simulation, fleet = create_simulation(router, scenario, "roadword")
    forecast = Report(7, router.roads.ids.item(5), EPOCH_MS // 1000, 2000, Kind.FORECAST, 5)
    with pytest.raises(ValueError, match="must be forecasts"):
        simulation.units.forecast(1, [forecast._replace(kind=Kind.MEASURED)])
    simulation.units.forecast(1, [forecast])
    has_forecast = []
    for _ in range(2):
        simulation.step(fleet)
        has_forecast.append([forecast in node.reports for node in fleet.nodes])
    assert has_forecast == [[False, True, False], [False, True, True]]


def test_rsus_reduce_regret_and_appear_in_playback_without_creating_reports(router):
    def check_no_reports_created(simulation, fleet):
        assert not any(node.counters["reports_made"] for node in fleet.nodes[15:])

    common = {"vehicles": 15, "minutes": 15, "node": {"range_m": 150}}
    jobs = (Job(load_scenario("accident", roadside={"count": n}, **common), "paper", 1) for n in (0, 6))
    baseline, linked = (
        run_job(router, job._replace(playback=True), float, check_no_reports_created) for job in jobs
    )
    assert linked.metrics["regret_s"] < baseline.metrics["regret_s"]
    assert linked.metrics["air_bytes_per_vehicle_hour"] > baseline.metrics["air_bytes_per_vehicle_hour"]
    assert linked.counts["trips"] == baseline.counts["trips"]
    first, last = linked.playback[0], linked.playback[-1]
    assert len(last.positions_m) == len(last.awareness_by_node) == len(last.is_in_congestion) == 21
    assert (first.positions_m[15:] == last.positions_m[15:]).all()
