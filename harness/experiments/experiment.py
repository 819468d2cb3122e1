"""Plans and runs an experiment: every policy of a scenario on every seed."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from roadword.harness.demand.prepare import has_playback, list_policies, prepare_demand
from roadword.harness.experiments.execution import Execution, PolicySpec, RunSpec
from roadword.harness.experiments.policy_resolution import resolve_policies
from roadword.harness.experiments.process_pool import ProgressCallback
from roadword.harness.fleets.reference_policies import HISTORICAL_POLICY
from roadword.harness.measured.loading import check_days_covered, check_history, load_measured_times
from roadword.harness.mobility.sumo.prepare import prepare_sumo
from roadword.harness.mobility.trips import check_drivable
from roadword.harness.results import GENERATED_MAP, Experiment, RunResult
from roadword.harness.scenario import MAX_VEHICLES, Scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import load_label_function, load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.network import RoadMap
from roadword.node.roads.sources import open_map
from roadword.node.settings import NodeSettings
from roadword.node.traffic.label_functions import DEFAULT_GOAL
from roadword.node.training_data import ExampleWriter

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentPlan:
    """A validated scenario, with its resolved policies and its map."""

    scenario: Scenario
    policies: list[PolicySpec]
    roads: RoadMap

    def list_runs(self, record_playback: bool) -> list[RunSpec]:
        """Return one spec per seed and policy. `record_playback` applies to the first seed only."""
        first_seed, record_playback = (
            self.scenario.first_seed,
            record_playback and has_playback(self.scenario),
        )
        return [
            RunSpec(self.scenario, policy, seed, record_playback and seed == first_seed)
            for seed in range(first_seed, first_seed + self.scenario.seeds)
            for policy in self.policies
        ]

    def build_experiment(self, name: str, runs: list[RunResult], wall_s: float) -> Experiment:
        """Return the experiment `name` with this plan's `runs`, which took `wall_s` seconds."""
        return Experiment(
            name=name,
            scenario=msgspec.to_builtins(self.scenario),
            map_name=Path(self.scenario.map).name if self.scenario.map else GENERATED_MAP,
            roads=self.roads,
            descriptions={policy.name: policy.description for policy in self.policies},
            runs=runs,
            wall_s=wall_s,
        )


def open_drivable_map(source: str | None) -> RoadMap:
    """Open the map at `source`, or generate a city if it is None, and check that it allows trips."""
    roads = open_map(source, main_only=True) if source else generate_city()
    check_drivable(roads, source)
    return roads


def plan_experiment(
    scenario: Scenario,
    specs: Mapping[str, str],
    load_map: Callable[[str | None], RoadMap] = open_drivable_map,
) -> ExperimentPlan:
    """Validate `scenario` and load its map. `specs` maps policy names to `load_policy` arguments."""
    if scenario.node.goal:
        load_label_function(scenario.node.goal)
    policies = resolve_policies(list_policies(scenario), specs)
    names = tuple(policy.name for policy in policies)
    scenario = prepare_sumo(msgspec.structs.replace(scenario, policies=names))
    if HISTORICAL_POLICY in names and not scenario.measured:
        raise RoadwordError(f"the policy {HISTORICAL_POLICY} needs a scenario with a [measured] table")
    roads = load_map(scenario.map)
    scenario = prepare_demand(scenario, roads, logs_notes=True)
    if scenario.measured:
        measured_times = load_measured_times(scenario.measured, roads)
        check_days_covered(scenario.measured, scenario.minutes, measured_times)
        if HISTORICAL_POLICY in names:
            check_history(scenario.measured, measured_times)
    if scenario.accident.highway_share and not roads.is_highway[roads.largest_component].any():
        log.warning("%s has no reachable highway, so accident.highway_share has no effect", scenario.map)
    return ExperimentPlan(scenario, policies, roads)


def run_experiment(
    scenario: Scenario,
    name: str = "scenario",
    *,
    progress: ProgressCallback = float,
    execution: Execution | None = None,
    specs: Mapping[str, str] | None = None,
) -> Experiment:
    """Run every policy of `scenario` on every seed. `specs` is as in `plan_experiment`."""
    start_s = time.perf_counter()
    plan = plan_experiment(scenario, specs or {})
    runs = (execution or Execution()).run(plan.roads, plan.list_runs(record_playback=True), progress)
    return plan.build_experiment(name, runs, time.perf_counter() - start_s)


def open_examples(path: Path, settings: NodeSettings) -> ExampleWriter:
    """Open the examples file at `path`, with a column for each feature of a node that has `settings`."""
    return ExampleWriter(
        path, list(load_policy("none").load_features(settings)), settings.goal or DEFAULT_GOAL
    )


def save_examples(experiment: Experiment, path: Path) -> int:
    """Append the labelled examples of `experiment` to the file at `path`, and return their count."""
    with open_examples(path, msgspec.convert(experiment.scenario["node"], NodeSettings)) as writer:
        for run in experiment.runs:
            for vehicle, (matrix, labels) in sorted(run.examples.items()):
                writer.write(matrix, labels, run.seed % 2**32 * MAX_VEHICLES + vehicle)
    return sum(len(labels) for run in experiment.runs for _, labels in run.examples.values())
