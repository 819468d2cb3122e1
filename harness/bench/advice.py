"""Advice latency: the first call on a site, and a call after one step is appended."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.harness.interventions import simulate_site
from roadword.node.advisor.advice import Advisor
from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions


def run(data: Path | None) -> Iterator[Timing]:
    """Yield timings on a simulated town, and on Aarhus if the directory `data` has it."""
    with tempfile.TemporaryDirectory() as temp_directory:
        warm_up_site = simulate_site(Path(temp_directory, "small"), weeks=1)
        Advisor(warm_up_site).advise(warm_up_site.grid.end_s)  # loads the compiled kernels
        directory = Path(temp_directory, "town")
        yield Timing("simulate 8 weeks of a town", measure_best_s(lambda: simulate_site(directory), 1), "s")
        yield from _time_advice("the simulated town", Site(directory))
        if data and (files := sorted(data.glob("sensors/aarhus/traffic[_M]*"))):
            options = ImportOptions(timezone="UTC", site_timezone="Europe/Copenhagen")
            import_files(files, Path(temp_directory, "aarhus"), options)
            yield from _time_advice("Aarhus", Site(Path(temp_directory, "aarhus")))


def _time_advice(name: str, site: Site) -> Iterator[Timing]:
    advisor, note = Advisor(site), f"{len(site.sensors)} sensors, with forecasts"
    first_s = measure_best_s(lambda: advisor.advise(site.grid.end_s), 1)
    yield Timing(f"first advice on {name}", first_s, "s", note=note)
    times_s = []
    for row in site.values()[-3:].tolist():
        at_s = site.grid.end_s + site.grid.step_s
        readings = [Reading(at_s, v.name, value) for v, value in zip(site.variables, row, strict=True)]
        site.append(readings, at_s)
        times_s.append(measure_best_s(lambda: advisor.advise(site.grid.end_s), 1))
    yield Timing(f"advice after a step on {name}", min(times_s) * 1e3, "ms", note=note)
