"""A user's application and strategy, loaded from a file, in both fleets."""

import pytest
from support.simulation import create_simulation

from roadword.harness.job import Job
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import load_policy

PLUGIN_SOURCE = """
from roadword.node.application import ApplicationEvent, VehicleApplication
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy


class Potholes(VehicleApplication):
    name, kinds, input_type = "potholes", frozenset({40}), dict[str, int]
    features = {"constant": lambda candidates: 2.0}

    def initialize_state(self):
        self.applied_ids = set()

    def handle_input(self, now, data):
        self.vehicle.create_report(now, self.vehicle.position.segment, 40, data["depth_cm"])

    def apply_report(self, report, subject, utc_s, is_local):
        if report.id in self.applied_ids:
            return 0.0
        self.applied_ids.add(report.id)
        self.vehicle.emit_event(ApplicationEvent(self.name, (subject, is_local)))
        return 30.0


class Strategy(DisseminationStrategy):
    def should_flood(self, report, significance_s, utc_s):
        return significance_s > 20

    def plan_broadcast(self, context, neighbour_count):
        return BroadcastPlan([report for report, _ in self.database.rank_and_evict(context, 5)], b"", 10)
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    node = '[node]\ngoal = "correction"\nrange_m = 600\n[node.applications."plugin.py:Potholes"]'
    (tmp_path / "scenario.toml").write_text(f'base = "accident"\nvehicles = 8\nminutes = 2\n{node}')
    return load_scenario(tmp_path / "scenario.toml")


def run_with_inputs(router, job):
    """Return the result of `job`, and (time, node index, event) for each application event."""
    events = []

    def before_step(simulation, fleet):
        events.extend((simulation.now_ms, *pair) for pair in simulation.application_events)
        if simulation.now_ms % 20_000 == 10_000:
            simulation.queue_input(simulation.now_ms // 20_000 % 8, "potholes", {"depth_cm": 4})

    return run_job(router, job, before_step=before_step), events


def test_plugins_give_identical_results_in_both_fleets(router, scenario, tmp_path):
    job = Job(scenario, f"{tmp_path}/plugin.py:Strategy", 1)
    inline, inline_events = run_with_inputs(router, job)
    processes, process_events = run_with_inputs(router, job._replace(fleet="processes"))
    assert (processes.metrics, processes.counts) == (inline.metrics, inline.counts)
    assert process_events == inline_events
    assert inline_events[0][:2] == (11_000, 0)
    assert {event.data[1] for _, _, event in inline_events} == {True, False}
    assert processes.examples.keys() == inline.examples.keys() != set()
    feature_count = len(load_policy(job.policy).load_features(scenario.node))
    for index, (matrix, labels) in processes.examples.items():
        assert matrix.shape == (len(labels), feature_count)
        assert matrix.tobytes() == inline.examples[index][0].tobytes()


@pytest.mark.parametrize("fleet", ["inline", "processes"])
def test_invalid_input_ends_the_run(router, scenario, fleet):
    def before_step(simulation, _):
        simulation.queue_input(1, "potholes", "deep")

    with pytest.raises(RoadwordError, match="invalid input for the application 'potholes'"):
        run_job(router, Job(scenario, "paper", 1, fleet), before_step=before_step)


def test_queue_input_validates_index_and_data(router, scenario):
    simulation, _ = create_simulation(router, scenario, "paper")
    with pytest.raises(RoadwordError, match="index must be from 0 to 7, got 8"):
        simulation.queue_input(8, "potholes", {})
    with pytest.raises(RoadwordError, match="potholes: data is not JSON-encodable"):
        simulation.queue_input(0, "potholes", object())
