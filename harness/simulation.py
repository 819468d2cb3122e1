"""Runs one policy on one seed of a scenario, over all its days."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from roadword.harness.days import list_days
from roadword.harness.demand.prepare import prepare_demand
from roadword.harness.environment import Simulation
from roadword.harness.fleets.enrolled_fleet import EnrolledFleet
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import (
    Fleet,
    FleetConfig,
)
from roadword.harness.fleets.processes import ProcessFleet
from roadword.harness.fleets.reference_policies import REFERENCE_POLICIES
from roadword.harness.job import Job, open_mobility
from roadword.harness.observers.table_builder import TableBuilder
from roadword.harness.results import RunResult
from roadword.harness.run_totals import RunTotals
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.plugins.ranker_loader import get_ranker_sha256
from roadword.node.roads.routing import Router

PROGRESS_INTERVAL_MS = 5000
GC_THRESHOLD = 200_000


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Raise the garbage collector's threshold, because a fleet allocates many objects but few cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def run_job(
    router: Router,
    job: Job,
    progress: Callable[[float], object] = float,
    before_step: Callable[[Simulation, Fleet], object] | None = None,
) -> RunResult:
    """Run each day of `job` until all its measured trips have ended, and return the result.

    `progress` receives the completed fraction. `before_step` is called with the day's simulation and the
    fleet before each step.
    """
    job = job._replace(scenario=prepare_demand(job.scenario, router.roads))
    started_s, scenario, days = time.perf_counter(), job.scenario, list_days(job.scenario, job.seed)
    config = FleetConfig(router.roads, job.policy, scenario, job.seed)
    policy = None if job.policy in REFERENCE_POLICIES else load_policy(job.policy)
    nodes: InlineFleet | ProcessFleet | None = None
    totals, tables, simulated_ms = RunTotals(), TableBuilder(), 0
    with reduce_gc_frequency(), ExitStack() as stack:
        for index, day in enumerate(days):
            is_last = index == len(days) - 1
            with closing(open_mobility(router, job, day)) as mobility:
                simulation = Simulation(
                    router, job._replace(playback=job.playback and is_last), mobility, day
                )
                if policy and not nodes and job.fleet == "processes":
                    nodes = stack.enter_context(closing(ProcessFleet(config, job.bus)))
                elif policy and not nodes:
                    nodes = (EnrolledFleet if scenario.revocation else InlineFleet)(config, router, policy)
                fleet: Fleet = nodes or REFERENCE_POLICIES[job.policy](config, router, mobility, day)
                while simulation.progress < 1:
                    if before_step:
                        before_step(simulation, fleet)
                    simulation.step(fleet)
                    if simulation.now_ms % PROGRESS_INTERVAL_MS == 0:
                        progress((index + simulation.progress) / len(days))
            simulated_ms += simulation.now_ms
            totals.add_day(day, simulation.compute_metrics(), simulation.get_counts(), simulation.examples)
            if not day.is_warmup:
                tables.add_day(index + 1, simulation.trip_log, simulation.radio_observer)
            if nodes and not is_last:
                nodes.restart_nodes(simulation.now_ms, simulation.skews_ms)
        node_pss_mb = nodes.measure_pss_mb() if isinstance(nodes, ProcessFleet) else None
    return RunResult(
        policy=job.policy,
        seed=job.seed,
        fleet=job.fleet if policy else "inline",
        model_sha256=get_ranker_sha256(policy.ranker) if policy and policy.radio else None,
        metrics=totals.compute_metrics(),
        counts=totals.get_counts(),
        vehicles=scenario.vehicles,
        simulated_s=simulated_ms // 1000,
        wall_s=time.perf_counter() - started_s,
        node_pss_mb=node_pss_mb,
        examples=totals.concatenate_examples(),
        playback=simulation.recorder.frames if simulation.recorder else [],
        days=totals.days if scenario.measured else [],
        tables=tables.build_tables(),
    )
