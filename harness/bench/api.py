"""Benchmarks the documented Python calls that no other case covers, on a small and a large input."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from roadword.harness.api import simulate, sweep
from roadword.harness.bench.commands.inputs import LARGE, SMALL, InputSize, prepare_readings
from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.harness.scenario import load_scenario
from roadword.node.advisor.forecast import Forecaster, save_calendar
from roadword.node.advisor.frame_import import import_frame
from roadword.node.advisor.history import Event, Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.tuning import Plan, is_due, tune
from roadword.node.application import VehicleApplication
from roadword.node.aura import Memory
from roadword.node.common.parameters import Parameters, Positive
from roadword.node.gossip.reports import Report
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sketch import sketch_map

type Calls = Iterator[tuple[str, Callable[[], object]]]


class _NullParameters(Parameters, frozen=True):
    lifetime_s: Positive = 1.0


class NullApplication(VehicleApplication):
    """Does nothing, to measure the engine's cost of a user's application."""

    name, kinds, parameters_type = "null", frozenset({128}), _NullParameters

    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        return 0.0


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield the duration in ms of every call, on the small and the large input."""
    iter_site_calls = partial(_iter_site_calls, data_directory=data_directory)
    # The first pass is a warm-up for imports and JIT compilation.
    for size, is_reported in (SMALL, False), (SMALL, True), (LARGE, True):
        with tempfile.TemporaryDirectory() as directory:
            for iter_calls in _iter_map_calls, _iter_simulation_calls, _iter_memory_calls, iter_site_calls:
                for label, call in iter_calls(size, Path(directory)):
                    elapsed_s = measure_best_s(call, 1)
                    if is_reported:
                        yield Timing(f"{size.name}: {label}", elapsed_s * 1e3, "ms")


def _iter_map_calls(size: InputSize, directory: Path) -> Calls:
    generate, count = partial(generate_city, blocks=size.blocks), 100 * size.scale
    yield f"generate_city, {size.blocks} blocks", generate
    yield "save_map of that city", partial(save_map, generate(), directory / "city.map")
    junctions = {index: (100.0 * index, 0.0) for index in range(count)}
    yield f"sketch_map, {count} junctions", partial(sketch_map, junctions, two_way=[range(count)])


def _iter_simulation_calls(size: InputSize, directory: Path) -> Calls:
    vehicles = 20 * size.scale
    options: dict[str, Any] = {"policies": ["roadword"], "minutes": 5, "seeds": 1}
    yield "load_scenario", partial(load_scenario, "incidents", vehicles=vehicles)
    yield f"simulate, {vehicles} vehicles for 5 minutes", lambda: simulate(vehicles=vehicles, **options)
    yield (
        "the same with an application",
        lambda: simulate(vehicles=vehicles, applications={NullApplication: {}}, **options),
    )
    yield "to_frame of its trips", partial(simulate(vehicles=vehicles, **options).to_frame, "trips")
    yield "sweep of that and half as many", lambda: sweep(vehicles=[vehicles // 2, vehicles], **options)


def _iter_memory_calls(size: InputSize, directory: Path) -> Calls:
    records, memory = np.random.default_rng(0).standard_normal((10_000 * size.scale**2, 32)), Memory()
    yield f"Memory.fit, {len(records):,} records of 32", partial(memory.fit, records)
    yield "Memory.append of one", partial(memory.append, records[0])
    yield "Memory.subtotals", partial(memory.subtotals, records[0])
    yield "Memory.save", partial(memory.save, directory / "site.cmm")
    yield "Memory.load", partial(Memory.load, directory / "site.cmm")


def _iter_site_calls(size: InputSize, directory: Path, data_directory: Path | None) -> Calls:
    yield "Site.create", partial(Site.create, directory / "empty")
    import_files(prepare_readings(size, data_directory, directory), directory / "site")
    site = Site(directory / "site")
    names = tuple(variable.name for variable in site.variables if variable.congested_when)[: size.scale]
    yield "Site.record", partial(site.record, Event(site.grid.end_s, cause="crash"))
    yield "Site.neighbours", site.neighbours
    yield f"Forecaster.forecast, the first of {len(site.variables):,} variables", Forecaster(site).forecast
    yield "Forecaster.fill", Forecaster(site).fill
    yield "save_calendar", partial(save_calendar, site, "auto")
    recent_s = site.grid.end_s - 86400
    yield (
        f"Forecaster.backtest, a day of {len(names)}",
        partial(Forecaster(site).backtest, recent_s, variables=names),
    )
    yield "Site.to_frame", site.to_frame
    yield "import_frame of a day", partial(import_frame, site.to_frame(recent_s), directory / "frame")
    plan = Plan(level="site", variables=names, evaluations=16)
    yield f"tune, 16 evaluations of {len(names)}", partial(tune, site, plan)
    yield "is_due", partial(is_due, site, every_s=86400)
