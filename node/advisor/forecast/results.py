"""Result types of a forecaster. Times are Unix seconds."""

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from roadword.node.advisor.history.frames import create_frame

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_REPORTED_MATCHES = 5
COVERAGE = 0.9  # the default nominal probability of a prediction interval


class Reason(StrEnum):
    STALE = "stale data"
    INSUFFICIENT = "too little data"


class Forecast(msgspec.Struct, frozen=True, gc=False):
    """A value and its prediction interval, or the `reason` for having none.

    An imputed value has horizon 0.
    """

    variable: str
    horizon_s: int
    time_s: int  # the target time
    as_of_s: int | None  # the sensor's latest reading
    value: float | None = None
    low: float | None = None
    high: float | None = None
    usual: float | None = None  # the baseline at `time_s`
    match_count: int = 0
    matches_s: tuple[int, ...] = ()  # times of the nearest neighbours
    reason: Reason | None = None


class Outlook(msgspec.Struct, frozen=True):
    """Forecasts ordered by variable and horizon, issued at the step `at_s` from data up to `as_of_s`."""

    at_s: int
    as_of_s: int | None
    coverage: float  # nominal probability of the prediction intervals
    forecasts: list[Forecast]
    timezone: str = "UTC"

    def __iter__(self) -> Iterator[Forecast]:
        return iter(self.forecasts)

    def to_frame(self) -> DataFrame:
        """Return a row per forecast. `time` is the origin, as in a backtest."""
        columns = {
            "time": [self.at_s for _ in self],
            "variable": [forecast.variable for forecast in self],
            "horizon_min": [forecast.horizon_s / 60 for forecast in self],
            "target_time": [forecast.time_s for forecast in self],
            "forecast": [forecast.value for forecast in self],
            **{name: [getattr(forecast, name) for forecast in self] for name in ("low", "high", "usual")},
            "as_of": [forecast.as_of_s for forecast in self],
            "reason": [forecast.reason and forecast.reason.value for forecast in self],
        }
        frame = create_frame(self.timezone, columns, ["time", "target_time", "as_of"])
        return frame.astype(dict.fromkeys(("forecast", "low", "high", "usual"), float))

    def get_forecasts(self, variable: str) -> list[Forecast]:
        """Return the forecasts of `variable`, by horizon."""
        return [forecast for forecast in self.forecasts if forecast.variable == variable]
