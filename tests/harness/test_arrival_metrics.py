import pytest

from roadword.harness.job import Job
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.node.traffic.route_planner import RouteEstimate
from roadword.node.vehicle import Node


def test_oracle_without_noise_predicts_exactly_and_gives_no_interval(router):
    run = run_job(
        router, Job(load_scenario("accident", vehicles=4, minutes=5, driving={"noise": 0}), "oracle", 1)
    )
    assert run.metrics["arrival_error_s"] == pytest.approx(0, abs=0.02)
    assert run.counts["predicted_trips"] == run.counts["trips"]
    assert "arrival_coverage" not in run.metrics


def test_error_and_coverage_use_the_estimate_at_departure(router, monkeypatch):
    monkeypatch.setattr(Node, "get_route_estimate", lambda node: RouteEstimate(0, 0, 0, 150))
    simulations = set()
    job = Job(load_scenario("accident", vehicles=6, minutes=5), "none", 1)
    run = run_job(router, job, before_step=lambda simulation, fleet: simulations.add(simulation))
    times_s = simulations.pop().mobility.trip_times_s
    assert run.metrics["arrival_error_s"] == pytest.approx(run.metrics["trip_s"])
    assert 0 < run.metrics["arrival_coverage"] == sum(s <= 150 for s in times_s) / len(times_s) < 1
