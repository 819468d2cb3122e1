"""Small tuning problems whose losses are cached on disk, for repeated searches."""

import dataclasses
import shelve
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from roadword.harness.scoring.forecasts.datasets import Task
from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.tuning.executors import create_local_executor
from roadword.node.advisor.tuning.genetic import LossFunction
from roadword.node.advisor.tuning.objective import DataSlice, Objective
from roadword.node.advisor.tuning.tuner import compute_mean_losses, split_periods

LINK_COUNT, ORIGIN_COUNT, MAX_STEPS = 3, 1200, 20_000


def slice_task(
    task: Task,
    columns: list[int],
    objective: Objective = "error",
    holdout: bool = False,
    fraction: float = 1,
    origins: int = ORIGIN_COUNT,
) -> DataSlice:
    """Return the search or `holdout` data of `tune`, within `fraction` of the training period of `task`.

    The history is truncated to MAX_STEPS before the scoring period.
    """
    models, period = task.models, split_periods(int(fraction * task.test_start))[holdout]
    full = DataSlice.from_site(models, columns, period, task.leads, objective, origins)
    offset = max(period.start - MAX_STEPS, 0)
    return dataclasses.replace(
        full,
        grid=msgspec.structs.replace(
            full.grid, start_s=full.grid.get_time_s(offset), steps=period.stop - offset
        ),
        table=full.table[offset:],
        origins=[steps - offset for steps in full.origins],
        period=range(period.start - offset, period.stop - offset),
    )


@contextmanager
def cache_losses(data_slice: DataSlice, work: Path) -> Iterator[LossFunction]:
    """Yield the loss function of `data_slice`, cached in the directory `work`."""
    execute = create_local_executor(data_slice, threads=1)
    (work / "losses").mkdir(exist_ok=True)
    with shelve.open(str(work / "losses" / f"{data_slice.digest:08x}-{data_slice.objective}")) as cache:

        def compute_losses(evaluated: list[ForecastSettings]) -> list[float]:
            for settings in evaluated:
                if repr(settings) not in cache:
                    (cache[repr(settings)],) = compute_mean_losses(execute, data_slice, [settings])
            return [cache[repr(settings)] for settings in evaluated]

        yield compute_losses
