"""What forecasts add to relaying."""

import numpy as np
import pytest
from click.testing import CliRunner

from roadword.harness.job import Job
from roadword.harness.mobility.traffic_state import TrafficState
from roadword.harness.scenario import load_scenario
from roadword.harness.scoring import roadside
from roadword.harness.simulation import run_job
from roadword.node.gossip.reports import Kind
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router

SCENARIO = load_scenario("recurring", roadside={"count": 2}, recurring={"places": 4}, vehicles=6, minutes=6)


@pytest.fixture(scope="module")
def router():
    return Router(generate_city(blocks=8))


@pytest.fixture
def sensors(router):
    return roadside.SimulatedSensors(router, SCENARIO, 1, count=40)


def test_congestion_is_forecast_from_completed_steps_only(router, sensors, tmp_path):
    station, truth = roadside.ForecastStation(router, sensors, 1, tmp_path), TrafficState(router, SCENARIO, 1)
    free_flow_s, first_forecast_s, first_congested_s = router.roads.free_flow_s, {}, {}
    for now_s in range(0, 2400, roadside.CYCLE_S):
        for forecast in station.get_due_forecasts(now_s):
            first_forecast_s.setdefault(forecast.segment, now_s)
        assert station.site.grid.end_s == roadside.EPOCH_S + now_s - now_s % roadside.STEP_S
        truth.advance(now_s * 1000)
        for segment in np.flatnonzero(truth.times_s > free_flow_s).tolist():
            first_congested_s.setdefault(segment, now_s)
    assert first_forecast_s.keys() <= first_congested_s.keys()
    assert any(forecast_s < first_congested_s[segment] for segment, forecast_s in first_forecast_s.items())


def test_forecasts_reach_vehicles(router, sensors, tmp_path):
    station, kinds = roadside.ForecastStation(router, sensors, 1, tmp_path), set()

    def before_step(simulation, fleet):
        station.before_step(simulation, fleet)
        for node in fleet.nodes[: SCENARIO.vehicles]:
            kinds.update(report.kind for report in node.evidence.values())

    run_job(router, Job(SCENARIO, "roadword", 1), before_step=before_step)
    assert Kind.FORECAST in kinds


def test_each_arm_is_paired_with_previous_arm():
    def create_runs(*regrets_s):
        return [{"regret_s": r, "trip_s": 100, "air_bytes_per_vehicle_hour": 2000} for r in regrets_s]

    lines = roadside.format_table(
        dict(zip(roadside.ARMS, [create_runs(10, 20), create_runs(8, 18), create_runs(9, 17)], strict=True))
    )
    assert [" ".join(line.split()) for line in lines][3:] == [
        "forecasting 13.0 100.0 2.0",
        "relaying - no units -2.0 ± 0.0 +0.0 ± 0.0 +0.0 ± 0.0",
        "forecasting - relaying +0.0 ± 12.7 +0.0 ± 0.0 +0.0 ± 0.0",
    ]


def test_missing_map_prints_one_error_line(tmp_path):
    result = CliRunner().invoke(roadside.main, ["--map", str(tmp_path / "absent.map")])
    assert result.exit_code == 1 and "absent.map" in result.output and len(result.output.splitlines()) == 1
