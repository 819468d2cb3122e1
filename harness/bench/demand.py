"""Times reading demand files, and simulating from them, on generated inputs of two sizes."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from roadword.harness.bench.daemon.load_generator import generate_fixes
from roadword.harness.bench.timing import Timing
from roadword.harness.demand.prepare import prepare_demand
from roadword.harness.experiments.sweeps.grid import load_grid
from roadword.harness.job import Job
from roadword.harness.routing.router_factory import create_shared_router
from roadword.harness.scenario import Scenario
from roadword.harness.simulation import run_job
from roadword.node.roads.city import generate_city
from roadword.node.roads.network import RoadMap

ZONE_COUNTS, VEHICLE_COUNTS = (30, 1000), (10, 1000)
FIX_COUNT, HEADWAY_S = 300, 2  # of each vehicle, and between departures
SIMULATED_VEHICLES = 100


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield CPU times. Reading includes validation and sizing, as before a run."""
    roads = generate_city()
    router = create_shared_router(roads)
    with tempfile.TemporaryDirectory() as name:
        directory, scenarios = Path(name), dict[str, Scenario]()
        cases = [(f"{n:,} zones", partial(_write_matrices, roads, n)) for n in ZONE_COUNTS]
        cases += [(f"{n * FIX_COUNT:,} fixes", partial(_write_traces, roads, n)) for n in VEHICLE_COUNTS]
        for size, write_files in cases:
            for layout, options in write_files(directory).items():
                scenario = load_grid("accident", vehicles=SIMULATED_VEHICLES, **options).points[0].scenario
                scenarios[next(iter(options))] = scenario
                yield Timing(f"read {layout}, {size}", _measure_cpu_s(prepare_demand, scenario, roads), "s")
        for table, scenario in scenarios.items():
            prepare_demand(scenario, roads)
            cpu_s = _measure_cpu_s(run_job, router, Job(scenario, "roadword", 1))
            yield Timing(f"run roadword from [{table}], {SIMULATED_VEHICLES} vehicles", cpu_s, "s")


def _measure_cpu_s(function: Callable[..., object], *arguments: object) -> float:
    start_s = time.process_time()
    function(*arguments)
    return time.process_time() - start_s


def _write_matrices(roads: RoadMap, zone_count: int, directory: Path) -> dict[str, dict[str, Any]]:
    """Write a full matrix in both layouts to `directory`, and return the scenario keys of each."""
    segments = roads.largest_component[:: len(roads.largest_component) // zone_count][:zone_count]
    points = enumerate(roads.points[roads.point_starts[segments + 1] - 1].tolist())
    zones, numbers = directory / "zones.csv", range(zone_count)
    zones.write_text("zone,lat,lon\n" + "".join(f"z{n},{lat},{lon}\n" for n, (lon, lat) in points))
    texts = {
        "long": [
            "origin,destination,trips",
            *(f"z{i},z{j},{i * j % 7}" for i, j in product(numbers, numbers)),
        ],
        "square": [
            "".join(f",z{j}" for j in numbers),
            *(f"z{i}" + "".join(f",{i * j % 7}" for j in numbers) for i in numbers),
        ],
    }
    for layout, lines in texts.items():
        (directory / layout).write_text("\n".join(lines) + "\n")
    return {f"a {name} matrix": {"matrix": {"file": directory / name, "zones": zones}} for name in texts}


def _write_traces(roads: RoadMap, vehicle_count: int, directory: Path) -> dict[str, dict[str, Any]]:
    """Write a convoy as a table and as FCD output to `directory`, and return the scenario keys of each."""
    fixes = list(enumerate(islice(generate_fixes(roads), FIX_COUNT)))
    rows = sorted((HEADWAY_S * v + t, v, *fix[:2]) for v in range(vehicle_count) for t, fix in fixes)
    table = (f"{1_700_000_000 + t},{v},{lat:.6f},{lon:.6f}\n" for t, v, lat, lon in rows)
    (directory / "gps.csv").write_text("time,vehicle,lat,lon\n" + "".join(table))
    steps = (
        f'<timestep time="{t}"><vehicle id="{v}" x="{lon:.6f}" y="{lat:.6f}"/></timestep>\n'
        for t, v, lat, lon in rows
    )
    (directory / "fcd.xml").write_text(f"<fcd-export>{''.join(steps)}</fcd-export>")
    return {name: {"traces": {"file": directory / name}} for name in ("gps.csv", "fcd.xml")}
