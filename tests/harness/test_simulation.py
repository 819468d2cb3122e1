from collections import defaultdict

import numpy as np
import pytest
from support.channel import write_examples
from support.simulation import create_simulation

from roadword.harness.fleets.messages import get_timestamp
from roadword.harness.job import Job
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job


def test_regret_decreases_with_more_information(router):
    scenario = load_scenario("accident", vehicles=30, minutes=20)
    runs = [run_job(router, Job(scenario, policy, 1)) for policy in ("oracle", "unlimited", "paper", "none")]
    regrets_s = [run.metrics["regret_s"] for run in runs]
    assert 0 == regrets_s[0] < regrets_s[1] < regrets_s[2] < regrets_s[3]
    assert runs[0].metrics["path_difference_s"] == 0
    assert [run.metrics["air_bytes_per_vehicle_hour"] > 0 for run in runs] == [False, False, True, False]
    assert len({run.counts["trips"] for run in runs}) == 1


def test_playback_recording_does_not_change_metrics(router):
    job = Job(load_scenario("accident", vehicles=20, minutes=6), "random", 1)
    recorded = run_job(router, job._replace(playback=True))
    assert recorded.metrics == run_job(router, job).metrics
    assert (
        recorded.playback[0].awareness_by_segment.max()
        == 0
        < recorded.playback[-1].awareness_by_segment.max()
    )
    moved_m = np.linalg.norm(np.diff([frame.positions_m for frame in recorded.playback], axis=0), axis=2)
    assert 20 < moved_m.max() < 2 * 35


def test_invariants_hold_at_every_step(router):
    scenario = load_scenario("incidents", vehicles=15, minutes=6, node={"database_reports": 20})
    simulation, fleet = create_simulation(router, scenario, "paper")
    first_seen = {}
    for _ in range(360):
        now = get_timestamp(simulation.now_ms)
        simulation.step(fleet)
        for node, vehicle in zip(fleet.nodes, simulation.mobility.vehicles, strict=True):
            reports = node.create_snapshot(now).reports
            assert len(reports) <= 20
            assert all(first_seen.setdefault(report.id, report) == report for report in reports)
            assert all(report.time_s * 1000 <= now.utc_ms for report in reports)
            assert node.route == vehicle.route
    assert len(first_seen) > 200


def test_calm_is_rough_without_incidents_and_oracle_has_no_regret(router):
    assert load_scenario("calm") == load_scenario("rough", incidents={})
    run = run_job(router, Job(load_scenario("calm", vehicles=10, minutes=3), "oracle", 1, playback=True))
    assert run.metrics["regret_s"] == run.metrics["path_difference_s"] == 0
    assert not any(len(frame.congested_segments) for frame in run.playback)


def test_the_documented_slotted_protocol_keeps_its_slots(router, tmp_path):
    scenario = load_scenario("accident", vehicles=5, channel={"step_ms": 10})
    simulation, fleet = create_simulation(router, scenario, f"{write_examples(tmp_path)}:Slotted")
    sent_ms = defaultdict(list)
    while simulation.now_ms < 45_000:
        simulation.step(fleet)
        for index, node in enumerate(fleet.nodes):
            if node.counters["frames_sent"] > len(sent_ms[index]):
                sent_ms[index].append(simulation.now_ms)
    offsets_ms = [
        {time_ms % 1000 for time_ms in times_ms} for times_ms in sent_ms.values() if len(times_ms) > 5
    ]
    assert all(len(offsets) == 1 for offsets in offsets_ms) and len(set.union(*offsets_ms)) > 2


@pytest.mark.parametrize("name", ["accident", "rough", "parking"])
def test_a_shorter_step_keeps_the_trips_and_the_sampling_rate(router, name):
    long, short = (
        run_job(
            router, Job(load_scenario(name, vehicles=3, minutes=1, channel={"step_ms": step_ms}), "solo", 1)
        )
        for step_ms in (1000, 100)
    )
    assert short.counts["trips"] == long.counts["trips"]
    for metric in "trip_s", "path_difference_s":
        assert short.metrics[metric] == pytest.approx(long.metrics[metric], abs=2)
