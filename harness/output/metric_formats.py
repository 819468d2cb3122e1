"""Display names, units and number formats of the metrics."""

import math
from dataclasses import dataclass

from roadword.harness.output.statistics import Difference

SINGLE_SEED_WARNING = "One seed gives no interval, so a difference may be chance. Run more seeds."


@dataclass(frozen=True)
class MetricFormat:
    key: str
    name: str
    title: str
    description: str
    unit: str
    divisor: float = 1.0  # converts a stored value to `unit`

    def format_number(self, value: float, sign: str = "") -> str:
        """Return `value` in `unit`, without the unit's symbol. `sign` is a format-spec sign option."""
        if not math.isfinite(value):
            return "n/a"
        scaled = value / self.divisor
        return f"{scaled:{sign}z,.{0 if abs(scaled) >= 1000 else 1}f}"

    def format_amount(self, value: float) -> str:
        return f"{self.format_number(value)}\N{NO-BREAK SPACE}{self.unit}"

    def format_change(self, difference: Difference) -> str:
        mean = self.format_number(difference.mean, "+")
        return mean if difference.margin is None else f"{mean} ± {self.format_number(difference.margin)}"


REGRET = MetricFormat(
    "regret_s",
    "Regret",
    "Time lost to poor routes",
    "How much longer a vehicle's planned route really takes than the best one.",
    "s",
)
TRIP = MetricFormat(
    "trip_s", "Trip time", "Time per trip", "The mean trip, from setting off to arriving.", "s"
)
PATH_DIFFERENCE = MetricFormat(
    "path_difference_s",
    "Path difference",
    "Error in the expected time",
    "How far a vehicle's estimate is from the best route's true time.",
    "s",
)
AIR = MetricFormat(
    "air_bytes_per_vehicle_hour",
    "Air",
    "Radio traffic",
    "What one vehicle sends in an hour, headers included.",
    "kB/h",
    1000.0,
)
PARKING_SEARCH = MetricFormat(
    "parking_search_s",
    "Search",
    "Time to find parking",
    "From coming within walking distance of the destination to parking.",
    "s",
)
ARRIVAL_ERROR = MetricFormat(
    "arrival_error_s",
    "Arrival error",
    "Error in the arrival time",
    "How far the trip time predicted at departure is from the actual one.",
    "s",
)
ESTIMATE_ERROR = MetricFormat(
    "estimate_error_s",
    "Estimate error",
    "Error in the time of the road ahead",
    "How far a vehicle's estimate for its next minutes of road is from the time that it then took.",
    "s",
)
METRIC_FORMATS = (ESTIMATE_ERROR, PARKING_SEARCH, REGRET, TRIP, ARRIVAL_ERROR, PATH_DIFFERENCE, AIR)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
