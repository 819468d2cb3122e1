"""Builds the meta-learner's warm-start prior from data that precedes every test period."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
import numpy as np

from roadword.harness.scoring.forecasts import simulated
from roadword.harness.scoring.forecasts.cached_objective import LINK_COUNT, cache_losses, slice_task
from roadword.harness.scoring.forecasts.datasets import Task, directory_options, iterate_tasks
from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.settings import DEFAULTS
from roadword.node.advisor.history import Site
from roadword.node.advisor.tuning import meta_learner
from roadword.node.advisor.tuning.chromosome import SIZES, compute_median_settings, from_choices, to_choices
from roadword.node.advisor.tuning.objective import DataSlice
from roadword.node.advisor.tuning.surrogate import Surrogate
from roadword.node.common.atomic_write import open_atomic

FRACTIONS, SIMULATED_SITES = (1, 0.85, 0.7, 0.55), 6
SAMPLE_COUNT, SAMPLE_STD = 255, 0.35  # SAMPLE_STD is a fraction of a gene's range
BEST_COUNT = 5  # a run's settings are the median of this many best samples
SEED = 100  # distinct from the evaluation seeds


def generate_past_runs(data: Path, work: Path) -> Iterator[tuple[str, meta_learner.PastRun]]:
    """Yield (source, run) for each data slice of the public and synthetic sites."""
    for index, (source, data_slice) in enumerate(_iterate_slices(data, work)):
        if len(data_slice.origins[0]):  # a slice within a gap has no origins
            click.echo(f"Surveying {source}", err=True)
            candidates = _sample_settings(index)
            with cache_losses(data_slice, work) as compute_losses:
                evaluated = dict(zip(candidates, compute_losses(candidates), strict=True))
            best = compute_median_settings(sorted(evaluated, key=evaluated.__getitem__)[:BEST_COUNT])
            effects = Surrogate(inactive_genes=data_slice.inactive_genes).estimate_effects(evaluated)
            yield source, meta_learner.PastRun(meta_learner.compute_meta_features(data_slice), best, effects)


def _sample_settings(index: int) -> list[ForecastSettings]:
    """Return the default settings and SAMPLE_COUNT normally distributed variations, seeded by `index`."""
    rng, sizes = np.random.default_rng([SEED, index]), np.array(SIZES)
    choices = np.rint(rng.normal(to_choices(DEFAULTS), SAMPLE_STD * sizes, (SAMPLE_COUNT, len(sizes))))
    return [DEFAULTS, *map(from_choices, choices.clip(0, sizes - 1).astype(int).tolist())]


def _iterate_slices(data: Path, work: Path) -> Iterator[tuple[str, DataSlice]]:
    """Yield slices that differ in links if the source has several, and otherwise in period."""
    for task in iterate_tasks(data, work, len(FRACTIONS) * LINK_COUNT, seed=SEED):
        for index, fraction in enumerate(FRACTIONS):
            if len(task.columns) > 1:
                yield task.source, slice_task(task, task.columns[index * LINK_COUNT :][:LINK_COUNT])
            else:
                yield task.source, slice_task(task, task.columns, fraction=fraction)
        yield task.source, slice_task(task, task.columns[:LINK_COUNT], "accuracy")
    for seed in range(SIMULATED_SITES):
        directory = work / f"simulated-{seed}"
        site = Site(directory) if directory.exists() else simulated.generate_site(directory, seed)
        task = Task("simulated", "simulated", ModelCache(site), [])
        for name in ("s1:count", "s1:speed"):
            yield task.source, slice_task(task, [site.column(name)])


@click.command()
@directory_options
def main(data: Path, work: Path) -> None:
    """Evaluate sampled settings on public and synthetic data, and write warm_start_prior.json."""
    runs = b",\n".join(msgspec.json.encode(run) for _, run in generate_past_runs(data, work))
    with open_atomic(Path(meta_learner.__file__).with_name(meta_learner.PRIOR_FILE)) as file:
        file.write(b'{"version":%d,"runs":[\n%s\n]}\n' % (meta_learner.VERSION, runs))


if __name__ == "__main__":
    main()
