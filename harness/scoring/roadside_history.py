"""Scores the bias of roadside units' histories: `python -m roadword.harness.scoring.roadside_history`."""

from collections.abc import Iterator
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import click
import numpy as np

from roadword.harness.days import EPOCH_MS
from roadword.harness.environment import Simulation
from roadword.harness.experiments.experiment import open_drivable_map
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig, get_timestamp
from roadword.harness.job import Job, open_mobility
from roadword.harness.scenario import Scenario, load_scenario
from roadword.harness.simulation import reduce_gc_frequency
from roadword.node.advisor.history import Reading, TimeGrid
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.events import ReportAccepted
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Router
from roadword.node.roadside.readings import (
    Measurements,
    find_nearest_segments,
    format_variable_name,
    get_step_end_s,
)
from roadword.node.vehicle import Node, Output

ARMS = REPORTS_ONLY, WITH_ESTIMATES = "reports only", "with estimates"
RSU_COUNT = 8
STEP_S, SEGMENT_COUNT = 300, 1000  # the daemon's defaults
GRID = TimeGrid(EPOCH_MS // 1000, STEP_S, 0)


class Bias(NamedTuple):
    """The means are of travel time divided by free-flow time, over the variables of all units."""

    value_count: int
    stored_mean: float
    true_mean: float  # in the steps that have a value
    all_steps_true_mean: float


class ReportRecordingFleet(InlineFleet):
    """Appends each report that a node in `accepted` accepts to that node's list."""

    accepted: dict[Node, list[Report]]

    def run_timer(self, node: Node, now: Timestamp) -> Output:
        output = super().run_timer(node, now)
        if node in self.accepted:
            self.accepted[node] += [e.report for e in output.events if isinstance(e, ReportAccepted)]
        return output


class UnitHistory:
    """The values that one unit would store in each arm, by step index and variable name."""

    def __init__(self, node: Node, segment: int) -> None:
        lon, lat = node.roads.get_shape(segment)[-1].tolist()
        segment_ids = find_nearest_segments(node.roads, lat, lon, SEGMENT_COUNT)
        self.node = node
        self.values: dict[str, dict[tuple[int, str], float]] = {arm: {} for arm in ARMS}
        self._measurements = {arm: Measurements(segment_ids) for arm in ARMS}

    def add_reports(self, reports: list[Report], now_ms: int) -> None:
        """Store `reports`, and sample the node, at the simulated time `now_ms`."""
        self._measurements[WITH_ESTIMATES].estimates.sample_node(GRID, self.node, get_timestamp(now_ms))
        for arm, measurements in self._measurements.items():
            readings = measurements.readings(GRID, reports, (EPOCH_MS + now_ms) / 1000)
            self.values[arm] |= {_get_cell(reading): float(reading.value) for reading in readings}


def _get_cell(reading: Reading) -> tuple[int, str]:
    return GRID.step_at(get_step_end_s(GRID, reading.time_s)) - 1, str(reading.variable)


def measure_bias(router: Router, scenario: Scenario, seed: int) -> dict[str, Bias]:
    """Simulate the whole steps of `scenario`, which must have roadside units, and return each arm's bias."""
    roads, job = router.roads, Job(scenario, "roadword", seed)
    true_ratios = np.zeros((int(scenario.minutes * 60 // STEP_S), len(roads)))
    with reduce_gc_frequency(), closing(open_mobility(router, job)) as mobility:
        simulation = Simulation(router, job, mobility)
        fleet = ReportRecordingFleet(
            FleetConfig(roads, job.policy, scenario, seed), router, load_policy(job.policy)
        )
        positions = simulation.units.road_positions if simulation.units else {}
        histories = [UnitHistory(fleet.nodes[index], p.segment) for index, p in positions.items()]
        for second in range(len(true_ratios) * STEP_S):
            fleet.accepted = {history.node: [] for history in histories}
            simulation.step(fleet)
            true_ratios[second // STEP_S] += (
                mobility.get_true_times_s(1000 * second) / roads.free_flow_s / STEP_S
            )
            for history in histories:
                history.add_reports(fleet.accepted[history.node], simulation.now_ms)
    return {arm: _compute_bias(roads, [h.values[arm] for h in histories], true_ratios) for arm in ARMS}


def _compute_bias(roads: RoadMap, histories: list[dict[tuple[int, str], float]], true_ratios: Floats) -> Bias:
    segments = {format_variable_name(segment_id): index for segment_id, index in roads.index_of.items()}
    stored, true, all_steps = list[float](), list[float](), list[float]()
    for values in histories:
        cells = [
            (step, segments[name], v) for (step, name), v in values.items() if 0 <= step < len(true_ratios)
        ]
        stored += [travel_s / roads.free_flow_s.item(segment) for _, segment, travel_s in cells]
        true += [true_ratios.item(step, segment) for step, segment, _ in cells]
        all_steps += true_ratios[:, sorted({segment for _, segment, _ in cells})].mean(axis=0).tolist()
    if not stored:
        raise RoadwordError("no roadside unit stored a report; raise --minutes")
    return Bias(len(stored), fmean(stored), fmean(true), fmean(all_steps))


def format_table(biases: dict[str, Bias]) -> Iterator[str]:
    """Yield the lines of a table with a row for each arm in `biases`."""
    yield f"{'':<16}" + "".join(
        f"{name:>18}" for name in ("Values", "Stored", "True, same steps", "True, all steps")
    )
    for arm, (value_count, *means) in biases.items():
        yield f"{arm:<16}{value_count:>18,}" + "".join(f"{mean:>18.2f}" for mean in means)


@click.command()
@click.option(
    "--map", "source", metavar="MAP", help="As for `roadword simulate`.  [default: a generated city]"
)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option("--minutes", type=click.IntRange(5, 1440), default=60, show_default=True)
def main(source: str | None, seed: int, minutes: int) -> None:
    """Compare the mean of travel time over free-flow time in roadside units' histories with the true one."""
    try:
        scenario = load_scenario("incidents", roadside={"count": RSU_COUNT}, minutes=minutes)
        biases = measure_bias(Router(open_drivable_map(source)), scenario, seed)
    except RoadwordError as error:
        raise click.ClickException(str(error)) from None
    click.echo("\n".join(format_table(biases)))


if __name__ == "__main__":
    main()
