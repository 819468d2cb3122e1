"""Combines the observations of a run's days into its result tables."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from roadword.harness.observers.dissemination import AGE_BOUNDS_S, LATENCY_BOUNDS_S
from roadword.harness.observers.radio_observer import RadioObserver
from roadword.harness.observers.trip_log import TripLog
from roadword.harness.results import Rows


class TableBuilder:
    def __init__(self) -> None:
        self._trip_rows: Rows = []
        self._busy_rows: Rows = []
        self._distances_m: list[int] = []
        self._counts: list[tuple[Any, list[int], list[int]]] = []  # per day: delivery, latency and age

    def add_day(self, day_number: int, trips: TripLog, radio: RadioObserver | None) -> None:
        """Add the observations of the day `day_number`. A reference policy has no `radio`."""
        self._trip_rows += ([day_number, *row] for row in trips.build_rows())
        if radio:
            self._busy_rows += ([day_number, *row] for row in radio.busy_rows)
            self._distances_m, dissemination = radio.delivery.distances_m, radio.dissemination
            self._counts.append(
                (radio.delivery.counts, dissemination.latency_counts, dissemination.age_counts)
            )

    def build_tables(self) -> dict[str, Rows]:
        """Return the rows of each table in TABLE_COLUMNS that applies to the run."""
        trip_counts, reroute_counts = Counter[int](), Counter[int]()
        for _, vehicle, *_, reroute_count in self._trip_rows:
            trip_counts[vehicle] += 1
            reroute_counts[vehicle] += reroute_count
        tables = {
            "trips": self._trip_rows,
            "reroutes": [[index, trip_counts[index], reroute_counts[index]] for index in sorted(trip_counts)],
            "busy_ratio": self._busy_rows,
        }
        if self._counts:
            delivery, latency, age = (
                np.sum(days, axis=0).tolist() for days in zip(*self._counts, strict=True)
            )
            tables["delivery"] = [
                [distance_m, reception_count / attempt_count]
                for distance_m, attempt_count, reception_count in zip(
                    self._distances_m, *delivery, strict=True
                )
                if attempt_count
            ]
            tables["latency"] = _build_distribution(LATENCY_BOUNDS_S, latency)
            tables["information_age"] = _build_distribution(AGE_BOUNDS_S, age)
        return tables


def _build_distribution(bounds: Sequence[float], counts: list[int]) -> Rows:
    """Return the upper bound, count and cumulative fraction of each bounded bin; no rows if all are empty."""
    total = sum(counts)
    bins = zip(bounds, counts, accumulate(counts), strict=False) if any(counts[:-1]) else ()
    return [[float(bound), count, cumulative / total] for bound, count, cumulative in bins]
