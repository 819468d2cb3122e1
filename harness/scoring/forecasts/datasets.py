"""The public datasets, their scored variables, and the chronological train/test split."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.forecast.knn_model import Steps
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.importing.importer import import_files
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.common.errors import RoadwordError

VALIDATION_FRACTION, TRAIN_FRACTION = 0.7, 0.8  # the validation period lies between them
SHORT_HISTORY_DAYS = 6
MIN_SHORT_READINGS = 50
IMPORTS = {
    "Aarhus": (
        ("aarhus/traffic_*.parquet", "aarhus/trafficMetaData.csv"),
        ImportOptions(timezone="UTC", site_timezone="Europe/Copenhagen"),
    ),
    "A40": (("uk_a40/*.csv.gz",), ImportOptions(timezone="Europe/London")),
    "I-94": (("metro_i94/*.csv.gz",), ImportOptions(timezone="America/Chicago")),
    "Dodgers": (("dodgers/Dodgers.data",), ImportOptions(timezone="America/Los_Angeles", name="count")),
}
# Each task's source and variable name suffix.
TASKS = {
    "Aarhus counts": ("Aarhus", ":vehicleCount"),
    "Aarhus journey times": ("Aarhus", ":avgMeasuredTime"),
    "A40 flow": ("A40", "Total Carriageway Flow"),
    "A40 speed": ("A40", "Speed Value"),
    "I-94 volume": ("I-94", "traffic_volume"),
    "Dodgers counts": ("Dodgers", "count"),
}


class SiteWindow(Site):
    """The steps of `site` from `start` to `stop`, as a history of their own. For reading only."""

    def __init__(self, site: Site, start: int, stop: int) -> None:
        vars(self).update(vars(site))
        grid = replace(site.grid, start_s=site.grid.get_time_s(start), steps=stop - start)
        self.manifest, self._values = replace(site.manifest, grid=grid), site.values()[start:stop]


class Task(NamedTuple):
    name: str
    source: str
    models: ModelCache
    columns: list[int]
    train_fraction: float = TRAIN_FRACTION

    @property
    def leads(self) -> tuple[int, ...]:
        """The default forecast horizons, in steps."""
        return self.models.to_leads(None)

    @property
    def test_start(self) -> int:
        """The first step after the training period."""
        return int(self.train_fraction * self.models.site.grid.steps)

    @property
    def test_steps(self) -> Steps:
        """The forecast origins of the test period whose targets are all within the history."""
        return np.arange(self.test_start, self.models.site.grid.steps - self.leads[-1])


def directory_options(command: Any) -> Any:
    """Add the options `--data` and `--work` to the click `command`."""
    directory = click.Path(file_okay=False, path_type=Path)
    data = click.option("--data", type=directory, envvar="ROADWORD_DATA", required=True, help="Has sensors/.")
    work = click.option("--work", type=directory, required=True, help="Caches sites and baselines.")
    return data(work(command))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Print `header` and `rows` as a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        click.echo(f"| {' | '.join(row)} |")
    click.echo()


def open_site(source: str, data: Path, work: Path) -> Site:
    """Open the site of `source` in `work`, importing it from `data` on first use."""
    patterns, options = IMPORTS[source]
    if not (work / source).exists():
        files = sorted(file for pattern in patterns for file in (data / "sensors").glob(pattern))
        if not files:
            raise RoadwordError(f"{data / 'sensors'} has no {patterns[0]}")
        import_files(files, work / f"{source}.new", options)
        shutil.move(work / f"{source}.new", work / source)
    return Site(work / source)


def iterate_tasks(
    data: Path, work: Path, links: int, seed: int = 0, validation: bool = False
) -> Iterator[Task]:
    """Yield each task with a seeded sample of up to `links` variables that have 100 test readings.

    With `validation`, the last fifth of each history is removed, and the tenth before it is the test period.
    """
    caches: dict[str, ModelCache] = {}
    train_fraction = VALIDATION_FRACTION / TRAIN_FRACTION if validation else TRAIN_FRACTION
    for name, (source, suffix) in TASKS.items():
        if source not in caches:
            site = open_site(source, data, work)
            site = SiteWindow(site, 0, int(TRAIN_FRACTION * site.grid.steps)) if validation else site
            caches = {source: ModelCache(site, threads=1)}
        models = caches[source]
        site = models.site
        columns = [column for column, variable in enumerate(site.variables) if variable.name.endswith(suffix)]
        test_values = site.values()[int(train_fraction * site.grid.steps) :]
        shuffled = np.random.default_rng(seed).permutation(columns).tolist()
        usable = [column for column in shuffled if np.isfinite(test_values[:, column]).sum() >= 100]
        task = Task(name, source, models, usable[:links], train_fraction)
        models.load_columns(task.columns, task.leads)
        yield task


def iterate_short_tasks(task: Task, count: int, seed: int = 0) -> Iterator[Task]:
    """Yield up to `count` histories of SHORT_HISTORY_DAYS, each with one of the variables of `task`.

    The last fifth of each is at a seeded position in the test period of `task`. A history is skipped if it
    has under MIN_SHORT_READINGS in its first day and a half, or in its last fifth.
    """
    site, rng = task.models.site, np.random.default_rng(seed)
    length = SHORT_HISTORY_DAYS * DAY_S // site.grid.step_s
    train_length = int(TRAIN_FRACTION * length)
    for index in range(count):
        start = int(rng.integers(task.test_start - train_length, site.grid.steps - length))
        column = task.columns[index % len(task.columns)]
        is_measured = np.isfinite(site.values()[start : start + length, column])
        if min(is_measured[: length // 4].sum(), is_measured[train_length:].sum()) >= MIN_SHORT_READINGS:
            models = ModelCache(SiteWindow(site, start, start + length), threads=1)
            models.load_columns([column], task.leads)
            yield Task(f"{task.name}, {SHORT_HISTORY_DAYS} days", task.source, models, [column])
