import os
import signal
import threading
from contextlib import closing

import pytest

from roadword.harness.fleets.messages import FleetConfig, StepRequest
from roadword.harness.fleets.processes import ProcessFleet
from roadword.harness.job import Job
from roadword.harness.scenario import Scenario, load_scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.position import RoadPosition

FAULTS = {"crashes_per_hour": 30, "clock_error_s": 3, "gps_outages_per_hour": 10, "duplicate_share": 0.1}


@pytest.fixture
def fleet(router):
    with closing(ProcessFleet(FleetConfig(router.roads, "age", Scenario(vehicles=3), 1))) as fleet:
        yield fleet
    for pid in fleet.pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("base", "policy", "changes"),
    [
        (
            "incidents",
            "paper",
            {"channel": {"loss": 0.1, "model": "fading", "step_ms": 250}, "node": {"database_reports": 40}},
        ),
        ("accident", "random", {"faults": FAULTS}),
        ("accident", "roadword", {"faults": FAULTS, "roadside": {"count": 3}}),
        ("accident", "roadword", {"faults": FAULTS, "roadside": {"count": 2}, "revocation": {"minute": 1}}),
        ("rough", "roadword", {"node": {"goal": "correction"}}),
    ],
)
def test_both_fleets_give_identical_results(router, base, policy, changes):
    scenario = load_scenario(base, vehicles=14, minutes=5, **changes)
    inline, processes = (
        run_job(router, Job(scenario, policy, 3, fleet, playback=True)) for fleet in ("inline", "processes")
    )
    assert processes.fleet == "processes"
    assert (processes.metrics, processes.counts) == (inline.metrics, inline.counts)
    assert processes.tables == inline.tables
    assert processes.playback[-1].awareness_by_node.tolist() == inline.playback[-1].awareness_by_node.tolist()
    labels = [
        {node: batch[1].tolist() for node, batch in run.examples.items()} for run in (inline, processes)
    ]
    assert labels[0] == labels[1]
    assert processes.counts["frames_delivered"] > 20


def test_retransmitted_request_is_executed_once(fleet, router):
    list(fleet.step(0, {0: StepRequest([(0, RoadPosition(0, 0, 1))])}))
    os.kill(fleet.pids[0], signal.SIGSTOP)
    threading.Timer(0.7, os.kill, (fleet.pids[0], signal.SIGCONT)).start()
    arrival = StepRequest([(99_000, RoadPosition(0, router.roads.length_m.item(0), 1))])
    [(_, delayed)] = fleet.step(99_000, {0: arrival})
    [(_, following)] = fleet.step(100_000, {0: StepRequest()})
    assert (len(delayed.frames), len(following.frames)) == (2, 0)


def test_messages_larger_than_a_datagram_are_fragmented(fleet, router):
    route = list(range(len(router.roads))) * 300
    assert fleet.get_estimates_s({0: route, 2: route})[2] == router.roads.free_flow_s[route].tolist()


def test_node_death_raises(fleet):
    os.kill(fleet.pids[1], signal.SIGKILL)
    with pytest.raises(RoadwordError, match=r"node 1 \(process \d+\) died: signal 9"):
        fleet.get_estimates_s({0: [0], 1: [0]})


@pytest.mark.parametrize("policy", ["paper", "roadword"])
def test_both_fleets_give_identical_results_with_every_fault(router, policy):
    faults = {
        "faulty_share": 0.1,
        "delay_share": 0.2,
        "duplicate_share": 0.2,
        "partitions": [[1, 1.5]],
        "clock_error_s": 7,
        "gps_outages_per_hour": 10,
        "crashes_per_hour": 30,
        "broker_outage": [[2, 2.5]],
    }
    points = [{"lon": lon, "lat": lat} for lon, lat in router.roads.points[[0, -1]].tolist()]
    scenario = load_scenario(
        "rough", vehicles=8, minutes=4, faults=faults, roadside={"count": 2}, lines=[{"points": points}]
    )
    inline, processes = (
        run_job(router, Job(scenario, policy, 1, fleet)) for fleet in ("inline", "processes")
    )
    assert inline.counts["frames_delivered"] > 30
    assert (inline.metrics, inline.counts) == (processes.metrics, processes.counts)
