"""Weather as regression inputs: the latest observations at the forecast origin, never later ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Site, Variable
from roadword.node.advisor.history.time_grid import DAY_S, Ints
from roadword.node.advisor.history.variables import WEATHER_WORDS
from roadword.node.common.tabular.headings import split_words

MAX_VARIABLES = 16
MAX_LABELS = 8  # of a categorical variable, the most frequent
MAX_INPUTS = 4
MIN_T_STATISTIC = 3.0  # over whole days, because weather and residuals are both autocorrelated
CLIP_QUANTILES = (0.005, 0.995)


class WeatherInput(NamedTuple):
    """A clipped and standardized variable, or the indicator of its label `code`."""

    column: int
    code: int | None
    low: float
    high: float
    mean: float = 0.0
    deviation: float = 1.0

    def encode(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the input for the readings `values`, with zero where they are missing."""
        numbers = values.clip(self.low, self.high) if self.code is None else values == self.code
        return np.where(np.isnan(values), 0, (numbers - self.mean) / self.deviation).astype(np.float32)


def is_weather(variable: Variable) -> bool:
    """Return whether `variable` is active and its name denotes weather."""
    words = split_words(variable.name.rpartition(":")[2])
    return not (variable.retired or variable.congested_when or WEATHER_WORDS.isdisjoint(words))


class Weather:
    """The weather variables of `site`."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.columns = [c for c, variable in enumerate(site.variables) if is_weather(variable)][
            :MAX_VARIABLES
        ]

    def select_inputs(self, steps: Ints, residuals: NDArray[np.float32]) -> list[WeatherInput]:
        """Return up to MAX_INPUTS inputs that correlate significantly with `residuals` at `steps`."""
        days, scored = steps * self._site.grid.step_s // DAY_S, []
        for column, values in zip(self.columns, self._read_values(steps, self.columns).T, strict=True):
            observed = values[np.isfinite(values)]
            if not len(observed):
                continue
            if self._site.variables[column].categorical:
                codes = np.argsort(-np.bincount(observed.astype(int)), kind="stable")[:MAX_LABELS]
                candidates = [WeatherInput(column, code, 0, 1) for code in codes.tolist()]
            else:
                low, high = np.quantile(observed, CLIP_QUANTILES).tolist()
                candidates = [WeatherInput(column, None, low, high)]
            for candidate in candidates:
                numbers = candidate.encode(observed).astype(np.float64)
                if numbers.min() < numbers.max():
                    scaled = candidate._replace(mean=float(numbers.mean()), deviation=float(numbers.std()))
                    sums = np.bincount(days, scaled.encode(values) * (residuals - residuals.mean()))
                    scored.append((abs(sums.sum()) / (np.sqrt(sums @ sums) + 1e-20), scaled))
        scored.sort(key=lambda item: -item[0])
        return [scaled for statistic, scaled in scored[:MAX_INPUTS] if statistic > MIN_T_STATISTIC]

    def compute_inputs(self, inputs: Sequence[WeatherInput], steps: Ints) -> list[NDArray[np.float32]]:
        """Return a row for each of `inputs`, at `steps`."""
        values = self._read_values(steps, [item.column for item in inputs])
        return [item.encode(row) for item, row in zip(inputs, values.T, strict=True)]

    def _read_values(self, steps: Ints, columns: Sequence[int]) -> NDArray[np.float32]:
        return self._site.get_held_values(np.minimum(steps, self._site.grid.steps - 1), columns)
