"""Selects a variable's covariates: a companion variable at the same sensor, and correlated neighbours."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.forecast.seasonal_decomposition import SeasonalProfiles
from roadword.node.advisor.history import Quantity, Site
from roadword.node.common.jit import jit_kernel

MAX_CANDIDATES = 16
CORRELATION_STEPS = 8192
MIN_CORRELATION = 0.03
CONGESTION_QUANTITIES = (Quantity.SPEED, Quantity.JOURNEY_TIME, Quantity.OCCUPANCY, Quantity.QUEUE)


class Covariates:
    def __init__(self, site: Site) -> None:
        self._variables = site.variables
        self._neighbours = site.neighbours(MAX_CANDIDATES) if site.places or site.adjacency else {}
        self._by_sensor: dict[tuple[str, Quantity], list[int]] = defaultdict(list)
        self._by_quantity: dict[Quantity, list[int]] = defaultdict(list)
        for column, variable in enumerate(self._variables):
            if not (variable.categorical or variable.retired):
                self._by_sensor[variable.sensor, variable.quantity].append(column)
                self._by_quantity[variable.quantity].append(column)
        self.companions = np.array(list(map(self._find_companion, range(len(self._variables)))), int)
        # A zero count shows that a sensor is live although it reports no speed or journey time.
        needs_vehicles = [v.quantity in (Quantity.SPEED, Quantity.JOURNEY_TIME) for v in self._variables]
        self.counters = np.where(needs_vehicles, self.companions, -1)
        self._candidates: dict[int, NDArray[np.int64]] = {}

    def get_candidates(self, column: int) -> NDArray[np.int64]:
        """Return `column`, its companion or -1, and the columns of the same quantity at other sensors."""
        if column not in self._candidates:
            self._candidates[column] = np.array([column, self.companions[column], *self._find_peers(column)])
        return self._candidates[column]

    def _find_companion(self, column: int) -> int:
        """Return the sensor's congestion variable for a count, its count for the reverse, or -1."""
        target = self._variables[column]
        if target.quantity is Quantity.OTHER:
            return -1
        quantities = CONGESTION_QUANTITIES if target.quantity is Quantity.COUNT else (Quantity.COUNT,)
        groups = (self._by_sensor.get((target.sensor, quantity)) for quantity in quantities)
        return next((columns[0] for columns in groups if columns), -1)

    def _find_peers(self, column: int) -> list[int]:
        target = self._variables[column]
        if neighbours := self._neighbours.get(target.sensor):
            rank = self._by_sensor[target.sensor, target.quantity].index(column) if not target.retired else 0
            groups = (self._by_sensor.get((sensor, target.quantity)) for sensor in neighbours)
            return [columns[min(rank, len(columns) - 1)] for columns in groups if columns]
        # Without locations, assume that adjacent columns are adjacent sensors.
        peers = self._by_quantity[target.quantity]
        middle = int(np.searchsorted(peers, column))
        start = max(min(middle - MAX_CANDIDATES, len(peers) - 2 * MAX_CANDIDATES - 1), 0)
        peers = peers[start : start + 2 * MAX_CANDIDATES + 1]
        colocated = self._by_sensor.get((target.sensor, target.quantity), []) if target.sensor else []
        return [other for other in peers if other != column and other not in colocated]


def select_covariates(
    profiles: SeasonalProfiles, candidates: NDArray[np.int64], count: int, stop: int
) -> NDArray[np.int64]:
    """Return the first two `candidates` and up to `count` neighbours, by correlation before step `stop`."""
    others = candidates[2:] if count else candidates[:0]
    coefficients = compute_correlations(profiles, int(candidates[0]), others, stop)
    best = np.argsort(-coefficients, kind="stable")[:count]
    return np.concatenate([candidates[:2], others[best[coefficients[best] > MIN_CORRELATION]]])


def compute_correlations(
    profiles: SeasonalProfiles, column: int, others: NDArray[np.int64], stop: int
) -> NDArray[Any]:
    """Return the correlation of the residuals of `column` with those of `others`, before step `stop`."""
    coefficients = _correlate(profiles.residual, column, others, max(stop - CORRELATION_STEPS, 0), stop)
    return np.where(np.isfinite(coefficients), coefficients, 0)


@jit_kernel
def _correlate(residual: Any, column: int, others: Any, start: int, stop: int) -> Any:
    coefficients, target, zero = np.zeros(len(others)), residual[column, start:stop], np.float32(0)
    for index in range(len(others)):
        other = residual[others[index], start:stop]
        product = target_square = other_square = zero
        for step in range(len(target)):
            x, y = target[step], other[step]
            x, y = (x if x == x else zero), (y if y == y else zero)
            product += x * y
            target_square, other_square = target_square + x * x, other_square + y * y
        coefficients[index] = product / (np.sqrt(target_square) * np.sqrt(other_square) + 1e-20)
    return coefficients
