"""Builds single-sensor sites from real readings, with simulated incidents of several shapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.scoring.forecasts.datasets import open_site
from roadword.node.advisor.history import Site, TimeGrid, store
from roadword.node.advisor.history.time_grid import DAY_S, HOUR_S, Ints
from roadword.node.advisor.history.variables import Values, infer_variable
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions

WARM_UP_DAYS, INTERVAL_DAYS = 14, 4
FIRST_HOUR, LAST_HOUR = 6, 20  # of an incident's start
MIN_VEHICLES_PER_HOUR = 60
LINK_COUNT, SPRING_LINK = 12, "158324"


class Shape(NamedTuple):
    """Ranges of the factors at an incident's peak, and of its duration. A gradual incident is triangular."""

    speed_factor: tuple[float, float]
    count_factor: tuple[float, float]
    duration_s: tuple[int, int]
    is_gradual: bool = False


SHAPES = {
    "speed drop": Shape((0.35, 0.7), (0.7, 1), (1800, 5400)),
    "gradual speed drop": Shape((0.3, 0.6), (0.7, 1), (7200, 10800), is_gradual=True),
    "flow drop": Shape((1, 1), (0.2, 0.6), (1800, 7200)),
    "surge": Shape((0.9, 1), (1.4, 2.2), (1800, 7200)),
    "gradual surge": Shape((0.9, 1), (1.5, 2.4), (7200, 14400), is_gradual=True),
}


class InjectedSite(NamedTuple):
    site: Site
    windows: Ints  # the first and last step of each incident
    shapes: list[str]


def iterate_sites(data: Path, work: Path, seed: int) -> Iterator[tuple[str, InjectedSite]]:
    """Yield each set's name with each of its sites. The sources are imported into `work` once."""
    rng = np.random.default_rng(seed)

    def inject(name: str, source: Site, columns: dict[str, Values], steps: slice) -> tuple[str, InjectedSite]:
        first, stop, _ = steps.indices(source.grid.steps)
        grid = TimeGrid(source.grid.get_time_s(first), source.grid.step_s, stop - first, source.grid.timezone)
        readings = {variable: np.array(values[steps]) for variable, values in columns.items()}
        return name.partition("/")[0], inject_incidents(work / f"injected-{seed}" / name, grid, readings, rng)

    a40, i94, aarhus = (open_site(source, data, work) for source in ("A40", "I-94", "Aarhus"))
    speeds, counts = (a40.values()[:, a40.column(name)] for name in ("Speed Value", "Total Carriageway Flow"))
    half = a40.grid.steps // 2
    yield inject("A40/speed", a40, {"speed": speeds, "count": counts}, slice(half))
    with np.errstate(invalid="ignore", divide="ignore"):
        densities = np.where(speeds > 0, counts / speeds, np.nan)
    yield inject("A40/occupancy", a40, {"occupancy": densities, "count": counts}, slice(half, None))
    volumes = i94.values()[:, i94.column("traffic_volume")]
    yield inject("I-94 second half", i94, {"count": volumes}, slice(i94.grid.steps // 2, None))
    totals = {
        variable.sensor: np.nansum(aarhus.values()[:, column])
        for column, variable in enumerate(aarhus.variables)
        if variable.name.endswith("vehicleCount")
    }
    busiest = sorted(totals, key=totals.__getitem__)[-len(totals) // 4 :]
    for link in rng.choice(busiest, LINK_COUNT, replace=False):
        yield inject(f"Aarhus links/{link}", aarhus, _read_link(aarhus, link), slice(None))
    yield inject("I-94 first half", i94, {"count": volumes}, slice(i94.grid.steps // 2))
    if not (work / "spring").exists():
        options = ImportOptions(timezone="UTC", site_timezone="Europe/Copenhagen")
        import_files([data / f"sensors/aarhus/link{SPRING_LINK}_2014-02_06.csv.gz"], work / "spring", options)
    spring = Site(work / "spring")
    yield inject("Aarhus spring", spring, _read_link(spring, SPRING_LINK), slice(None))


def _read_link(site: Site, link: str) -> dict[str, Values]:
    measures = {"journey_time": "avgMeasuredTime", "count": "vehicleCount"}
    return {name: site.values()[:, site.column(f"{link}:{measure}")] for name, measure in measures.items()}


def inject_incidents(
    directory: Path, grid: TimeGrid, readings: dict[str, Values], rng: np.random.Generator
) -> InjectedSite:
    """Add an incident to `readings` every INTERVAL_DAYS, in place, and write a site to `directory`."""
    hours = grid.get_local_times_s() % DAY_S // HOUR_S
    is_eligible = (hours >= FIRST_HOUR) & (hours < LAST_HOUR)
    is_eligible &= readings["count"] >= MIN_VEHICLES_PER_HOUR * grid.step_s / HOUR_S
    is_eligible &= np.isfinite(list(readings.values())).all(axis=0)
    names = [name for name, shape in SHAPES.items() if len(readings) > 1 or shape.speed_factor[1] == 1]
    day_steps, windows, shapes = DAY_S // grid.step_s, [], []
    for start in range(WARM_UP_DAYS * day_steps, grid.steps - 2 * day_steps, INTERVAL_DAYS * day_steps):
        if len(eligible := np.flatnonzero(is_eligible[start : start + day_steps])):
            first, name = start + int(rng.choice(eligible)), str(rng.choice(names))
            speed, count = _draw_factors(SHAPES[name], grid.step_s, rng)
            factors = {"speed": speed, "journey_time": 1 / speed, "occupancy": count / speed, "count": count}
            for variable, values in readings.items():
                values[first : first + len(speed)] *= factors[variable]
            windows.append((first, first + len(speed) - 1))
            shapes.append(name)
    readings["count"] = readings["count"].round()
    directory.mkdir(parents=True, exist_ok=True)
    manifest = store.Manifest(store.VERSION, grid, variables=tuple(map(infer_variable, readings)))
    store.rewrite_values(directory, manifest, np.column_stack(list(readings.values())).astype(np.float32))
    return InjectedSite(Site(directory), np.array(windows, np.int64).reshape(-1, 2), shapes)


def _draw_factors(shape: Shape, step_s: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the speed factors and the count factors of one incident, by step."""
    step_count = max(1, round(rng.uniform(*shape.duration_s) / step_s))
    intensity = np.bartlett(step_count + 2)[1:-1] if shape.is_gradual else np.ones(step_count)
    peaks = np.array([[rng.uniform(*shape.speed_factor)], [rng.uniform(*shape.count_factor)]])
    return np.asarray(1 + (peaks - 1) * intensity)
