"""`tune`: one search per region and quantity, whose result is validated on holdout data."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.model_cache import ModelCache
from roadword.node.advisor.forecast.settings import UNTUNED, TunedSettings, load_settings, save_settings
from roadword.node.advisor.history import Site
from roadword.node.advisor.regions import SITE, partition
from roadword.node.advisor.tuning import meta_learner
from roadword.node.advisor.tuning.checkpoint import Checkpoint, Plan, TuningOutcome, open_checkpoint
from roadword.node.advisor.tuning.executors import Executor, ExecutorFactory, open_executors
from roadword.node.advisor.tuning.genetic import run_genetic_search
from roadword.node.advisor.tuning.objective import DataSlice
from roadword.node.advisor.tuning.surrogate import Surrogate
from roadword.node.common.errors import RoadwordError

SCORING_FRACTION, HOLDOUT_FRACTION = 1 / 8, 0.05  # suffixes of the history; the first includes the second
SEARCH_VARIABLES, SEARCH_ORIGINS = 6, 3000
HOLDOUT_VARIABLES, HOLDOUT_ORIGINS = 32, 16_000
MIN_READINGS = 24  # per period
MAX_EVALUATIONS = 100_000
type Progress = Callable[[float], object]


class Group(NamedTuple):
    region: str
    quantity: str
    columns: list[int]


def tune(
    site: Site,
    plan: Plan | None = None,
    progress: Progress = lambda fraction: None,
    *,
    threads: int | None = None,
    scheduler: str | None = None,
    restart: bool = False,
) -> list[TuningOutcome]:
    """Run `plan` on `site`, store the settings that win on holdout data, and return the outcomes.

    `progress` receives the completed fraction, and may raise to stop the run. A later call with the same
    `plan` resumes it unless `restart` is set. The result does not depend on `threads` or `scheduler`.
    """
    # Saving refreshes a Site, so the searches read from a separate snapshot.
    site, snapshot, plan = Site(site.directory), Site(site.directory), plan or Plan()
    if not 0 < plan.evaluations <= MAX_EVALUATIONS:
        raise RoadwordError(f"evaluations must be from 1 to {MAX_EVALUATIONS:,}, got {plan.evaluations}")
    if plan.seed < 0:
        raise RoadwordError(f"seed must be at least 0, got {plan.seed}")
    checkpoint, models = open_checkpoint(snapshot, plan, restart), ModelCache(snapshot)
    past_runs = meta_learner.load_prior_runs() + meta_learner.load_site_runs(site)
    completed = {(outcome.region, outcome.quantity) for outcome in checkpoint.outcomes}
    groups = list(group_variables(models, plan))
    with open_executors(threads, scheduler) as create_executor:
        for index, group in enumerate(groups):
            if group[:2] not in completed:
                search = _Search(site, models, checkpoint, group, create_executor)
                outcome = search.run(past_runs, lambda fraction: progress((index + fraction) / len(groups)))  # noqa: B023
                checkpoint.outcomes.append(outcome)
                checkpoint.evaluated = []
                checkpoint.save(site)
    meta_learner.save_runs(site, checkpoint.new_runs)
    checkpoint.finished = True
    checkpoint.save(site)
    return checkpoint.outcomes


def group_variables(models: ModelCache, plan: Plan) -> Iterator[Group]:
    """Group the variables of `plan` by region and quantity."""
    site = models.site
    regions = {sensor: region.name for region in partition(site, plan.level) for sensor in region.sensors}
    groups: dict[tuple[str, str], list[int]] = {}
    for column in models.select_columns(plan.variables):
        variable = site.variables[column]
        if variable.congested_when or plan.objective == "error":
            region = regions.get(variable.sensor, SITE)
            groups.setdefault((region, variable.quantity.value), []).append(column)
    return (Group(*key, columns) for key, columns in groups.items())


def split_periods(steps: int) -> tuple[range, range]:
    """Return the search period and the later holdout period of a history of `steps` steps."""
    first, middle = int(steps * (1 - SCORING_FRACTION)), int(steps * (1 - HOLDOUT_FRACTION))
    return range(first, middle), range(middle, steps)


def compute_mean_losses(
    execute: Executor, data: DataSlice, candidates: list[ForecastSettings]
) -> list[float]:
    """Return the loss of each of `candidates` on `data`, averaged over variables and blocks."""
    blocks = execute([(settings, index) for settings in candidates for index in range(len(data.candidates))])
    return [float(loss) for loss in blocks.reshape(len(candidates), -1).mean(axis=1)]


@dataclass
class _Search:
    output_site: Site
    models: ModelCache
    checkpoint: Checkpoint
    group: Group
    create_executor: ExecutorFactory

    def run(self, past_runs: list[meta_learner.PastRun], progress: Progress) -> TuningOutcome:
        site, checkpoint, plan = self.models.site, self.checkpoint, self.checkpoint.plan
        search, holdout = split_periods(max(site.grid.step_at(checkpoint.until_s) + 1, 0))
        columns = self._select_columns(search, holdout)
        identity = (self.group.region, self.group.quantity, len(self.group.columns))
        if not columns:
            return TuningOutcome(*identity)
        stored = load_settings(site)
        tuned = (stored.get(site.variables[column].name, UNTUNED) for column in columns)
        old = [entry.get_settings(checkpoint.until_s) for entry in tuned]
        data_slice = self._slice_data(columns[:SEARCH_VARIABLES], search, SEARCH_ORIGINS)
        meta_features, runs = meta_learner.compute_meta_features(data_slice), past_runs + checkpoint.new_runs
        suggested, surrogate = meta_learner.suggest_warm_start(runs, meta_features, data_slice.inactive_genes)
        current = Counter(old).most_common(1)[0][0]
        starts = [current, suggested] if plan.warm else [current]
        evaluated = self._search_settings(data_slice, starts, surrogate if plan.warm else None, progress)
        best = min(evaluated, key=evaluated.__getitem__)

        execute = self.create_executor(self._slice_data(columns, holdout, HOLDOUT_ORIGINS))
        old_losses = execute([(settings, index) for index, settings in enumerate(old)]).mean(axis=0)
        new_losses = execute([(best, index) for index in range(len(old))]).mean(axis=0)
        gains = old_losses - new_losses
        adopted = bool(gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))
        if adopted:
            names = (site.variables[column].name for column in self.group.columns)
            save_settings(self.output_site, dict.fromkeys(names, TunedSettings(best, checkpoint.until_s)))
        winner, effects = best if gains.mean() >= 0 else current, surrogate.estimate_effects(evaluated)
        checkpoint.new_runs.append(meta_learner.PastRun(meta_features, winner, effects))
        return TuningOutcome(*identity, adopted, float(old_losses.mean()), float(new_losses.mean()), best)

    def _select_columns(self, search: range, holdout: range) -> list[int]:
        """Return a seeded sample of the columns with MIN_READINGS before, in and after the search period."""
        values, max_lead = np.asarray(self.models.site.values()), self.models.profiles.max_lead
        usable: list[int] = []
        rng = np.random.default_rng(self.checkpoint.plan.seed)
        for column in rng.permutation(self.group.columns).tolist():
            observed = np.flatnonzero(np.isfinite(values[: holdout.stop, column]))
            first = observed[0] + max_lead if len(observed) else 0
            bounds = [first, search.start - max_lead, search.start, holdout.start, holdout.stop]
            if np.diff(observed.searchsorted(bounds))[[0, 2, 3]].min() >= MIN_READINGS:
                usable.append(column)
            if len(usable) == HOLDOUT_VARIABLES:
                break
        return usable

    def _slice_data(self, columns: list[int], period: range, origins: int) -> DataSlice:
        plan = self.checkpoint.plan
        leads = self.models.to_leads(plan.horizons_s)
        return DataSlice.from_site(self.models, columns, period, leads, plan.objective, origins)

    def _search_settings(
        self,
        data_slice: DataSlice,
        starts: list[ForecastSettings],
        surrogate: Surrogate | None,
        progress: Progress,
    ) -> dict[ForecastSettings, float]:
        checkpoint, plan, execute = self.checkpoint, self.checkpoint.plan, self.create_executor(data_slice)
        cache, count = dict(checkpoint.evaluated if checkpoint.digest == data_slice.digest else ()), 0
        checkpoint.digest = data_slice.digest

        def compute_losses(candidates: list[ForecastSettings]) -> list[float]:
            nonlocal count
            if new := [settings for settings in dict.fromkeys(candidates) if settings not in cache]:
                cache.update(zip(new, compute_mean_losses(execute, data_slice, new), strict=True))
                checkpoint.evaluated = list(cache.items())
                checkpoint.save(self.output_site)
            count += len(candidates)
            progress(count / plan.evaluations)
            return [cache[settings] for settings in candidates]

        return dict(run_genetic_search(compute_losses, plan.evaluations, plan.seed, starts, surrogate))
