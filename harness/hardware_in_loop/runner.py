"""Runs one simulation in real time, at one step per second."""

import math
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from roadword.harness.environment import Simulation
from roadword.harness.experiments.experiment import plan_experiment
from roadword.harness.experiments.process_pool import ProgressCallback
from roadword.harness.experiments.sweeps.grid import ParameterGrid
from roadword.harness.fleets.messages import STEP_MS, FleetConfig
from roadword.harness.fleets.processes import ProcessFleet
from roadword.harness.hardware_in_loop.device_bridge import DEVICE_INDEX, BridgeCounters, HardwareInLoopFleet
from roadword.harness.hardware_in_loop.device_config import prepare_device_directory, write_device_directory
from roadword.harness.hardware_in_loop.gateway import Gateway
from roadword.harness.job import Job, open_mobility
from roadword.harness.output.comparison import DEFAULT_POLICY
from roadword.harness.routing.router_factory import create_shared_router
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.policy_registry import POLICIES
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.position import GpsFix

MAX_LAG_S = 2.0  # a device rejects the time of fixes that are later than this


def run_in_real_time(
    grid: ParameterGrid,
    bus: str,
    directory: Path,
    listen: str,
    log: Callable[[str], object],
    progress: ProgressCallback,
) -> BridgeCounters:
    """Run the first scenario of `grid` for its duration or until SIGINT, and return the counters.

    The device's files go in `directory`, and it connects to `listen`. The policy is `roadword` if the
    scenario lists it, or else the last one.
    """
    if grid.points[0].scenario.measured:
        raise RoadwordError("[measured] cannot run in real time, because a device's clock shows today's date")
    if grid.points[0].scenario.matrix or grid.points[0].scenario.traces:
        raise RoadwordError("--real-time needs a vehicle that keeps driving, so not a matrix or traces")
    plan = plan_experiment(grid.points[0].scenario, grid.specs)
    scenario, seed, router = plan.scenario, plan.scenario.first_seed, create_shared_router(plan.roads)
    policy = next((spec for spec in plan.policies if spec.name == DEFAULT_POLICY), plan.policies[-1])
    if policy.spec not in POLICIES and ":" not in policy.spec:
        raise RoadwordError(f"{policy.name} is a reference policy, which a device cannot run")
    if scenario.channel.step_ms != STEP_MS:
        raise RoadwordError(f"--real-time needs channel.step_ms = {STEP_MS}, got {scenario.channel.step_ms}")
    paths, job, geometry = (
        prepare_device_directory(directory),
        Job(scenario, policy.spec, seed),
        get_geometry(plan.roads),
    )
    with ExitStack() as stack:
        gateway = stack.enter_context(closing(Gateway(listen)))
        mobility = stack.enter_context(closing(open_mobility(router, job)))
        simulation = Simulation(router, job, mobility)
        config = FleetConfig(plan.roads, job.policy, scenario, seed)
        fleet = stack.enter_context(closing(ProcessFleet(config, bus)))
        write_device_directory(paths, plan.roads, policy, scenario.node, fleet.key, gateway)
        log(f"The fleet is running. To join it: roadword run {shlex.quote(str(directory))}")

        def get_fix(now_ms: int) -> GpsFix | None:
            if DEVICE_INDEX in mobility.absent or not (
                position := mobility.get_position(DEVICE_INDEX, now_ms)
            ):
                return None
            lon, lat = geometry.to_lon_lat(complex(*mobility.get_positions_m(now_ms)[DEVICE_INDEX]))
            return GpsFix(lat, lon, position.speed_mps)

        start_utc_s = math.ceil(time.time())
        start_s = time.monotonic() + start_utc_s - time.time()
        bridge = HardwareInLoopFleet(fleet, gateway, 1000 * start_utc_s, get_fix)
        with suppress(KeyboardInterrupt):
            for now_ms in range(0, simulation.measured_ms, STEP_MS):
                lag_s = time.monotonic() - start_s - now_ms / 1000
                time.sleep(max(-lag_s, 0))
                if lag_s > MAX_LAG_S >= bridge.counters.most_late_s:
                    log("The simulation is slower than real time; use fewer --vehicles.")
                bridge.counters.most_late_s = max(bridge.counters.most_late_s, lag_s)
                previous_host = gateway.device_host
                simulation.step(bridge)
                if (host := gateway.device_host) != previous_host:
                    log(f"A device joined from {host}." if host else "The device disconnected.")
                progress(now_ms / simulation.measured_ms)
    return bridge.counters
