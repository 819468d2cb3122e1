"""Combines the days of a run into its result."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from roadword.harness.days import Day
from roadword.harness.results import DayResult
from roadword.node.gossip.ranking.features import ExampleBatch

# The count that weights a day's mean. The other metrics have equally many samples on every day.
WEIGHT_COUNTS = {
    "trip_s": "trips",
    "arrival_error_s": "predicted_trips",
    "arrival_coverage": "predicted_trips",
}


class RunTotals:
    """Metrics and counts exclude the warm-up days. `days` and the examples include them."""

    def __init__(self) -> None:
        self.days: list[DayResult] = []
        self._samples: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)  # (mean, weight)
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[int, list[ExampleBatch]] = defaultdict(list)

    def add_day(
        self,
        day: Day,
        metrics: dict[str, float],
        counts: dict[str, int],
        examples: Mapping[int, list[ExampleBatch]],
    ) -> None:
        """Add the `metrics`, `counts` and `examples` (by node index) of `day`."""
        self.days.append(DayResult(day.start.date().isoformat(), day.is_warmup, metrics))
        for index, batches in examples.items():
            self._examples[index] += batches
        if not day.is_warmup:
            self._counts.update(counts)
            for name, mean in metrics.items():
                self._samples[name].append(
                    (mean, counts[WEIGHT_COUNTS[name]] if name in WEIGHT_COUNTS else 1)
                )

    def compute_metrics(self) -> dict[str, float]:
        """Return the mean of each metric over all its samples."""
        return {
            name: fmean(*zip(*samples, strict=True)) if len(samples) > 1 else samples[0][0]
            for name, samples in self._samples.items()
        }

    def get_counts(self) -> dict[str, int]:
        return dict(self._counts)

    def concatenate_examples(self) -> dict[int, ExampleBatch]:
        """Return one batch for each node index."""
        return {
            index: ExampleBatch(*map(np.concatenate, zip(*batches, strict=True)))
            for index, batches in self._examples.items()
        }
