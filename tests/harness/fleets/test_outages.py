import numpy as np
import pytest
from support.simulation import create_simulation

from roadword.harness.days import EPOCH_MS
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.fleets.outages import OnOffProcess
from roadword.harness.scenario import Faults, Scenario, load_scenario


class RecordingFleet(InlineFleet):
    def step(self, now_ms, requests):
        self.requests = requests
        self.replies = dict(super().step(now_ms, requests))
        return self.replies.items()


def run_steps(router, count, **faults):
    scenario = load_scenario("incidents", vehicles=10, faults=faults)
    simulation, fleet = create_simulation(router, scenario, "paper", RecordingFleet)
    for _ in range(count):
        simulation.step(fleet)
        yield simulation, fleet


def test_downtime_fraction_matches_the_parameters():
    process, off_fractions = OnOffProcess(200, 30, 40, 1, "test"), []
    for now_ms in range(0, 3_600_000, 1000):
        process.advance(now_ms)
        off_fractions.append(len(process.off) / 200)
    assert np.mean(off_fractions) == pytest.approx(40 / (120 + 40), abs=0.02)


def test_restarted_node_keeps_its_reports_and_gets_the_current_destination(router):
    stored, restored_count = {}, 0
    for simulation, fleet in run_steps(router, 400, crashes_per_hour=40, crash_s=60):
        for index, request in fleet.requests.items():
            node = fleet.nodes[index]
            if request.reboot:
                assert stored[index] <= set(node.reports)
                assert node.route == simulation.mobility.vehicles[index].route
                restored_count += len(stored[index])
            stored[index] = set(node.reports)
    assert restored_count > 100


def test_node_relays_during_a_gps_outage(router):
    relayed_count = 0
    for _, fleet in run_steps(router, 200, gps_outages_per_hour=60):
        for index, request in fleet.requests.items():
            assert (fleet.nodes[index].position is None) == bool(request.fix)
            assert not (request.fix and request.positions)
            relayed_count += len(fleet.replies[index].frames) * bool(request.fix)
    assert relayed_count > 5


def test_frames_carry_the_senders_clock_skew(router):
    errors_s = {}
    skews_ms = FleetConfig(
        router.roads, "paper", Scenario(vehicles=10, faults=Faults(clock_error_s=300)), 1
    ).skews_ms
    for simulation, fleet in run_steps(router, 90, clock_error_s=300):
        for index, reply in fleet.replies.items():
            for _, frame in reply.frames:
                now_ms = simulation.now_ms - 1000
                assert frame.sent_s == (EPOCH_MS + now_ms + skews_ms[index]) // 1000
                errors_s[index] = frame.sent_s - (EPOCH_MS + now_ms) // 1000
    assert -300 <= min(errors_s.values()) < 0 < max(errors_s.values()) <= 300
