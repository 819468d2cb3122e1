"""Records what a few nodes' estimators receive in a simulation, beside the true travel times."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from roadword.harness.environment import Simulation
from roadword.harness.fleets.messages import Fleet
from roadword.harness.job import Job
from roadword.harness.mobility.traffic_assignment import compute_segment_flows, sample_trips
from roadword.harness.results import RunResult
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.harness.simulation import run_job
from roadword.node.gossip.reports import Report
from roadword.node.gossip.strategies.anti_entropy import AntiEntropyStrategy
from roadword.node.policy import ProtocolSpec
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Router
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator

TRACED_NODE_COUNT = 4
TRUTH_INTERVAL_MS = 120_000


class Input(NamedTuple):
    """A measurement or a summary that an estimator applied."""

    utc_s: int
    report: Report
    segment: int
    is_local: bool


@dataclass
class Trace:
    roads: RoadMap
    flows: Floats  # by segment, the fraction of trips that use it at free flow
    inputs: list[list[Input]]  # by node, in order of time
    truths: list[tuple[int, Floats, bool]]  # Unix time, true times, and whether the day is a warm-up


class TracingEstimator(TravelTimeEstimator):
    """Appends a list to `logs` at each boot, and records its inputs there."""

    logs: ClassVar[list[list[Input]]] = []

    def initialize_state(self) -> None:
        super().initialize_state()
        self._log: list[Input] = []
        self._is_running = False  # the reports of a snapshot were recorded when they first arrived
        self.logs.append(self._log)
        exchange: Any = self.get_applications()[0]
        apply_summary = exchange.apply_report

        def record_summary(report: Report, subject: int, utc_s: int, is_local: bool) -> Any:
            self._log.append(Input(utc_s, report, subject, is_local))
            return apply_summary(report, subject, utc_s, is_local)

        exchange.apply_report = record_summary

    def add_report(self, report: Report, segment: int, utc_s: int, is_local: bool = False) -> float:
        if self._is_running:
            self._log.append(Input(utc_s, report, segment, is_local))
        return super().add_report(report, segment, utc_s, is_local)

    def update_estimates(self, utc_ms: int) -> None:
        self._is_running = True
        super().update_estimates(utc_ms)


TRACING_PROTOCOL = ProtocolSpec(AntiEntropyStrategy, TracingEstimator)


def record_trace(router: Router, scenario: Scenario, ranker: str, seed: int) -> tuple[Trace, RunResult]:
    """Simulate `scenario` under Roadword's protocol with `ranker`."""
    truths = []

    def record_truth(simulation: Simulation, fleet: Fleet) -> None:
        now_ms = simulation.now_ms
        if now_ms and now_ms % TRUTH_INTERVAL_MS == 0 and now_ms <= simulation.measured_ms:
            utc_s = (simulation.day.start_ms + now_ms) // 1000
            truths.append((utc_s, simulation.mobility.get_true_times_s(now_ms), simulation.day.is_warmup))

    logs = TracingEstimator.logs
    logs.clear()
    result = run_job(
        router, Job(scenario, f"{__name__}:TRACING_PROTOCOL:{ranker}", seed), before_step=record_truth
    )
    inputs = [
        [entry for log in logs[index :: scenario.node_count] for entry in log]
        for index in range(min(TRACED_NODE_COUNT, scenario.measured_vehicle_count))
    ]
    logs.clear()
    trips = sample_trips(router, create_generator(seed, "flows"))
    return Trace(
        router.roads, compute_segment_flows(router.roads, trips) / len(trips), inputs, truths
    ), result
