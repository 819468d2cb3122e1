"""The meta-learner (section 3.2): an AURA memory of past runs, indexed by dataset meta-features."""

from collections.abc import Collection, Sequence
from importlib.resources import files
from typing import Annotated

import msgspec
import numpy as np

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.covariate_selection import compute_correlations
from roadword.node.advisor.forecast.settings import read_document
from roadword.node.advisor.history import Site
from roadword.node.advisor.tuning.chromosome import compute_median_settings
from roadword.node.advisor.tuning.objective import DataSlice, Evaluator
from roadword.node.advisor.tuning.surrogate import TERMS, Surrogate
from roadword.node.aura import Memory

DOCUMENT, VERSION, PRIOR_FILE = "tuning-memory", 2, "warm_start_prior.json"
MAX_RUNS = 2000  # per site; the oldest are evicted
PRIOR_RUNS, MEDIAN_RUNS = 32, 5  # nearest runs used for the surrogate's prior, and for the initial settings
RANK_OFFSET = 3  # the nth nearest run has weight 1 / (RANK_OFFSET + n)


class MetaFeatures(msgspec.Struct, frozen=True):
    """Meta-features of a dataset, each averaged over its variables."""

    is_classification: float = msgspec.field(name="classifying")
    scale: float  # identity, square root or logarithm
    log_step_s: float
    log_readings: float
    missing_fraction: float = msgspec.field(name="missing")
    is_integer: float = msgspec.field(name="whole")
    regularity: float  # fraction of the variation that the baseline explains
    autocorrelation_1: float = msgspec.field(name="memory_1")  # of residuals, at a lag of 1 step
    autocorrelation_4: float = msgspec.field(name="memory_4")
    autocorrelation_16: float = msgspec.field(name="memory_16")
    log_tail_ratio: float = msgspec.field(name="tails")  # 99th percentile of absolute residuals to their mean
    neighbour_correlation: float = msgspec.field(name="neighbourly")  # the maximum


WEIGHTS = MetaFeatures(8, 1, 2, 2, 1, 1, 2, 2, 2, 2, 2, 1)


class PastRun(msgspec.Struct, frozen=True):
    meta_features: MetaFeatures = msgspec.field(name="traits")
    settings: ForecastSettings
    # The coefficient of each surrogate term. None in version 1.
    effects: Annotated[tuple[float, ...], msgspec.Meta(min_length=TERMS, max_length=TERMS)] | None = None


class RunsDocument(msgspec.Struct):
    version: int
    runs: list[PastRun]


def compute_meta_features(data_slice: DataSlice) -> MetaFeatures:
    """Return the meta-features of the data in `data_slice` that precedes its scoring period."""
    profiles, rows = Evaluator(data_slice).profiles, []
    stop = data_slice.period.start
    for column, _, *others in data_slice.candidates:
        steps = slice(profiles.get_first_step(column), stop)
        residual, baseline, _ = profiles.series[:, column, steps].astype(np.float64)
        valid = np.isfinite(residual)
        readings, sizes = data_slice.table[steps, column][valid], abs(residual[valid])
        levels, filled = (residual + baseline)[valid], np.nan_to_num(residual)
        energy = filled @ filled / len(sizes) + 1e-20
        autocorrelations = (
            filled[lag:] @ filled[:-lag] / max((valid[lag:] & valid[:-lag]).sum(), 1) / energy
            for lag in (1, 4, 16)
        )
        rows.append(
            [
                data_slice.objective == "accuracy",
                profiles.scale[column],
                np.log10(data_slice.grid.step_s),
                np.log10(len(sizes)),
                1 - valid.mean(),
                (readings == np.rint(readings)).all(),
                max(1 - sizes.mean() / (abs(levels - np.median(levels)).mean() + 1e-20), 0),
                *autocorrelations,
                np.log((np.quantile(sizes, 0.99) + 1e-20) / (sizes.mean() + 1e-20)),
                compute_correlations(profiles, column, np.array(others, np.int64), stop).max(initial=0),
            ]
        )
    return MetaFeatures(*np.mean(rows, axis=0).round(3).tolist())


def suggest_warm_start(
    runs: Sequence[PastRun], meta_features: MetaFeatures, inactive_genes: Collection[str] = ()
) -> tuple[ForecastSettings, Surrogate]:
    """Return initial settings and a surrogate, from the `runs` nearest to `meta_features`."""
    neighbours = _find_nearest([run for run in runs if run.effects], meta_features, PRIOR_RUNS)
    weights = [1 / (RANK_OFFSET + rank) for rank in range(len(neighbours))]
    surrogate = Surrogate([run.effects or () for run in neighbours], weights, inactive_genes)
    nearest = _find_nearest(runs, meta_features, MEDIAN_RUNS)
    return compute_median_settings([run.settings for run in nearest]), surrogate


def _find_nearest(runs: Sequence[PastRun], meta_features: MetaFeatures, count: int) -> list[PastRun]:
    to_row = msgspec.structs.astuple
    newest_first = runs[::-1]  # ties resolve to the lower id
    memory = Memory(bins=32, weights=to_row(WEIGHTS)).fit([to_row(run.meta_features) for run in newest_first])
    return [newest_first[index] for index in memory.search(to_row(meta_features), count).ids]


def load_prior_runs() -> list[PastRun]:
    """Return the past runs that ship with the package."""
    return msgspec.json.decode(files(__package__).joinpath(PRIOR_FILE).read_bytes(), type=RunsDocument).runs


def load_site_runs(site: Site) -> list[PastRun]:
    """Return the past runs stored in `site`, oldest first."""
    stored = read_document(site, DOCUMENT, VERSION, RunsDocument)
    return stored.runs if stored else []


def save_runs(site: Site, runs: Sequence[PastRun]) -> None:
    """Append `runs` to those stored in `site`, up to MAX_RUNS."""
    unique_runs = list(dict.fromkeys([*load_site_runs(site), *runs]))
    site.save_document(DOCUMENT, RunsDocument(VERSION, unique_runs[-MAX_RUNS:]))
