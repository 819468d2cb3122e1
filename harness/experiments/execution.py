"""Selects where runs execute: the fleet, the bus, and a local process pool or a Dask cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roadword.harness.experiments.process_pool import ProgressCallback, run_jobs
from roadword.harness.fleets.broker_url import parse_broker_url
from roadword.harness.job import Job
from roadword.harness.results import RunResult
from roadword.harness.scenario import Scenario
from roadword.harness.simulation import run_job
from roadword.node.common.errors import RoadwordError, require_extra
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router

FLEETS = ("inline", "processes")
BUSES = ("udp", "mqtt")


class PolicySpec(NamedTuple):
    """A resolved policy of an experiment."""

    name: str  # the name in the results
    spec: str  # the argument of `load_policy`, independent of the working directory
    description: str
    model_sha256: str | None


class RunSpec(NamedTuple):
    """One policy on one seed of a scenario."""

    scenario: Scenario
    policy: PolicySpec
    seed: int
    record_playback: bool = False


@dataclass(frozen=True)
class Execution:
    fleet: str = "inline"
    bus: str = field(default="udp", repr=False)  # may be a broker URL that contains a password
    jobs: int | None = None
    scheduler: str | None = None

    @classmethod
    def from_options(
        cls, fleet: str | None, bus: str | None, jobs: int | None, scheduler: str | None = None
    ) -> Execution:
        """Validate the command-line options. If `bus` is set, `fleet` defaults to "processes"."""
        fleet = fleet or ("processes" if bus else "inline")
        if fleet not in FLEETS:
            raise RoadwordError(f"unknown fleet {fleet!r}; choose from {', '.join(FLEETS)}")
        if bus and bus.lower() not in BUSES:
            parse_broker_url(bus)
        elif bus:
            bus = bus.lower()
        if fleet == "inline" and bus not in (None, "udp"):
            raise RoadwordError("--bus requires --fleet processes; the inline fleet has no bus")
        if jobs and scheduler:
            raise RoadwordError(f"--jobs {jobs} and --scheduler {scheduler} are mutually exclusive")
        return cls(fleet, bus or "udp", jobs, scheduler)

    def run(
        self,
        roads: RoadMap,
        run_specs: Sequence[RunSpec],
        progress: ProgressCallback,
        on_result: Callable[[int, RunResult], object] = lambda index, run: None,
    ) -> list[RunResult]:
        """Return the result of each of `run_specs`, in order. `on_result` receives each on completion."""
        if self.scheduler:
            with require_extra("cluster"):
                from roadword.harness.experiments.cluster import run_on_cluster
            return run_on_cluster(self._execute_run, roads, run_specs, self.scheduler, progress, on_result)
        # A single process fleet already uses every core.
        max_workers = self.jobs or (1 if self.fleet == "processes" else None)
        return run_jobs(self._execute_run, roads, run_specs, max_workers, progress, on_result)

    def _execute_run(self, router: Router, run_spec: RunSpec, progress: ProgressCallback) -> RunResult:
        scenario, policy, seed, playback = run_spec
        run = run_job(router, Job(scenario, policy.spec, seed, self.fleet, playback, self.bus), progress)
        if run.model_sha256 != policy.model_sha256:
            raise RoadwordError(f"the ranker file of policy {policy.name!r} changed during the experiment")
        bus = None if run.fleet == "inline" else "udp" if self.bus == "udp" else "mqtt"
        return replace(run, policy=policy.name, bus=bus)
