"""Benchmarks complete simulations (mobility, channel, nodes and metrics) against libsumo's mobility alone."""

import math
import multiprocessing
import random
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND
from roadword.harness.bench.timing import Timing
from roadword.harness.environment import Simulation
from roadword.harness.experiments.experiment import open_drivable_map
from roadword.harness.fleets.inline import InlineFleet
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.job import Job
from roadword.harness.routing.router_factory import create_shared_router
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import reduce_gc_frequency, run_job
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import DEFAULT_BLOCKS, generate_city
from roadword.node.roads.network import RoadMap
from roadword.node.roads.sources import open_map

UNIT = "us per vehicle-second"
REFERENCE_MAP = Path("maps", "chicago_downtown.graphml.gz")  # in the data directory
COMMAND_VEHICLES, COMMAND_MINUTES, SUMO_MINUTES = (100, 500), 60, 20
LARGE_FLEET_VEHICLES, LARGE_FLEET_MINUTES = 10_000, 2
DENSITY_VEHICLES, DENSITY_MINUTES = (200, 630, 2000), 3  # the first count uses the default city
GRID_JUNCTIONS, BLOCK_M = 21, 250
SUMO_WARM_UP_S, SUMO_MAX_SPEED_MPS = 120, 17


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield timings by fleet size, policy and scenario, on the maps in `data_directory` if it has them."""
    reference = data_directory and data_directory / REFERENCE_MAP
    map_source = str(reference) if reference and reference.exists() else None
    city = open_drivable_map(map_source)
    measure_inline_fleet("", city, 10, 1)  # compiles and caches the router's kernels
    for vehicles in COMMAND_VEHICLES:
        yield measure_command(map_source, vehicles, COMMAND_MINUTES)
    for vehicles in DENSITY_VEHICLES:
        roads = generate_city(blocks=round(DEFAULT_BLOCKS * math.sqrt(vehicles / DENSITY_VEHICLES[0])))
        label = f"roadword, {vehicles} vehicles, one density"
        yield measure_inline_fleet(label, roads, vehicles, DENSITY_MINUTES)
    yield measure_inline_fleet("paper, 100 vehicles", city, 100, 20, "paper")
    yield measure_inline_fleet("paper, 500 vehicles", city, 500, 3, "paper")
    yield measure_inline_fleet("roadword, 100 vehicles, rough", city, 100, 10, scenario_name="rough")
    if data_directory and (porto := data_directory / "maps" / "porto.osm.pbf").exists():
        yield measure_inline_fleet("roadword, 100 vehicles, Porto", open_map(porto, main_only=True), 100, 15)
    yield from measure_process_fleet(city, 100, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # for its own peak memory
        yield from pool.submit(
            measure_large_fleet, map_source, LARGE_FLEET_VEHICLES, LARGE_FLEET_MINUTES
        ).result()


def measure_command(map_source: str | None, vehicles: int, minutes: float) -> Timing:
    """Measure the CPU time of `roadword simulate`, including its startup, its last trips and its report."""
    options = ["--policy=roadword", "--seeds=1", f"--vehicles={vehicles}", f"--minutes={minutes}"]
    options += [f"--map={map_source}"] if map_source else []
    with tempfile.TemporaryDirectory(prefix="roadword-") as directory:
        start_s = _get_children_cpu_s()
        command = [*ROADWORD_COMMAND, "simulate", *options, f"--out={directory}"]
        subprocess.run(command, check=True, capture_output=True)
        elapsed_s = _get_children_cpu_s() - start_s
    timing = _create_timing(
        f"roadword, {vehicles} vehicles, whole command", elapsed_s, vehicles, minutes * 60
    )
    if not (find_spec("libsumo") and find_spec("sumo")):
        return timing
    libsumo_us = measure_libsumo_us(vehicles, min(minutes, SUMO_MINUTES))
    return timing._replace(peer="libsumo alone", peer_value=libsumo_us)


def measure_large_fleet(map_source: str | None, vehicles: int, minutes: float) -> list[Timing]:
    """Measure the CPU time for `minutes` of `incidents`, and the peak memory of this process."""
    label = f"roadword, {vehicles} vehicles, incidents"
    timing = measure_inline_fleet(
        label, open_drivable_map(map_source), vehicles, minutes, "roadword", "incidents"
    )
    return [
        timing,
        Timing(label, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB at the peak"),
    ]


@reduce_gc_frequency()
def measure_inline_fleet(
    label: str,
    roads: RoadMap,
    vehicles: int,
    minutes: float,
    policy: str = "roadword",
    scenario_name: str = "accident",
) -> Timing:
    """Measure the CPU time to set up a run in the inline fleet and to simulate `minutes`."""
    scenario = load_scenario(scenario_name, vehicles=vehicles, minutes=minutes)
    loaded_policy = load_policy(policy)
    start_s = time.process_time()
    router = create_shared_router(roads)
    simulation = Simulation(router, Job(scenario, policy, 1))
    fleet = InlineFleet(FleetConfig(roads, policy, scenario, 1), router, loaded_policy)
    while simulation.now_ms < simulation.measured_ms:
        simulation.step(fleet)
    return _create_timing(label, time.process_time() - start_s, vehicles, minutes * 60)


def measure_process_fleet(roads: RoadMap, vehicles: int, minutes: float) -> Iterator[Timing]:
    """Measure the wall time of a run in the process fleet, including process startup."""
    scenario = load_scenario("accident", vehicles=vehicles, minutes=minutes)
    result = run_job(create_shared_router(roads), Job(scenario, "roadword", 1, "processes"))
    label = f"roadword, {vehicles} processes"
    yield _create_timing(label, result.wall_s, vehicles, result.simulated_s)
    if result.node_pss_mb:
        yield Timing(label, result.node_pss_mb, "MB per node (PSS)")


def measure_libsumo_us(vehicles: int, minutes: float) -> float:
    """Return libsumo's CPU microseconds per vehicle-second to move `vehicles` and read their positions.

    The timing excludes loading, routing and insertion.
    """
    import sumo

    from roadword.harness.mobility.sumo.libsumo_session import LibsumoSession, libsumo

    steps = round(minutes * 60)
    with tempfile.TemporaryDirectory(prefix="roadword-") as directory:
        net = Path(directory, "grid.net.xml")
        grid = ["--grid", f"--grid.number={GRID_JUNCTIONS}", f"--grid.length={BLOCK_M}", "-o", str(net)]
        subprocess.run([Path(sumo.SUMO_HOME, "bin", "netgenerate"), *grid], check=True, capture_output=True)
        session = LibsumoSession(net, {"net-file": str(net)}, 1)
        try:
            blocks = (SUMO_WARM_UP_S + steps) * SUMO_MAX_SPEED_MPS // BLOCK_M + 2
            endpoints = {
                edge: (libsumo.edge.getFromJunction(edge), libsumo.edge.getToJunction(edge))
                for edge in libsumo.edge.getIDList()
                if not edge.startswith(":")
            }
            for index, edges in enumerate(_generate_walks(endpoints, vehicles, blocks)):
                libsumo.route.add(str(index), edges)
                libsumo.vehicle.add(str(index), str(index), departPos="random_free")
            session.advance(SUMO_WARM_UP_S * 1000)
            get_position, vehicle_seconds, start_s = libsumo.vehicle.getPosition, 0, time.process_time()
            for _ in range(steps):
                libsumo.simulation.step()
                vehicle_seconds += len([get_position(name) for name in libsumo.vehicle.getIDList()])
            return (time.process_time() - start_s) / vehicle_seconds * 1e6
        finally:
            session.close()


def _get_children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _generate_walks(endpoints: dict[str, tuple[str, str]], count: int, blocks: int) -> Iterator[list[str]]:
    """Yield `count` random walks of `blocks` edges without U-turns. `endpoints` maps edges to junctions."""
    outgoing: dict[str, list[str]] = {}
    for edge, (start, _) in endpoints.items():
        outgoing.setdefault(start, []).append(edge)
    choose = random.Random(1).choice
    for first_edge in random.Random(2).choices(list(endpoints), k=count):
        edges = [first_edge]
        while len(edges) < blocks:
            start, end = endpoints[edges[-1]]
            edges.append(choose([edge for edge in outgoing[end] if endpoints[edge][1] != start]))
        yield edges


def _create_timing(label: str, elapsed_s: float, vehicles: int, simulated_s: float) -> Timing:
    note = f"{float(f'{simulated_s / elapsed_s:.2g}'):g}x real time"
    return Timing(label, elapsed_s / simulated_s / vehicles * 1e6, UNIT, note=note)
