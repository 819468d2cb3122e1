"""What a node knows about free spaces: each segment's newest count, and the density on other streets."""

import math
from typing import NamedTuple

from roadword.node.parking.parameters import ParkingParameters


class FreeCount(NamedTuple):
    """A segment had `free` spaces at the Unix time `time_s`."""

    time_s: int
    free: int


class CountTable(dict[int, FreeCount]):
    """The newest count by segment index, for at most `parameters.max_segments` segments."""

    def __init__(self, parameters: ParkingParameters) -> None:
        self._parameters = parameters

    def add_count(self, segment: int, count: FreeCount) -> bool:
        """Store `count` and return True, unless it is outdated. At equal times, the lower count is newer."""
        if previous := self.get(segment):
            if (count.time_s, -count.free) <= (previous.time_s, -previous.free):
                return False
            del self[segment]
        elif len(self) >= self._parameters.max_segments:
            del self[next(iter(self))]
        self[segment] = count
        return True

    def compute_probability(self, segment: int, utc_s: float) -> float:
        """Return the probability that one of the spaces counted on `segment` is still free at `utc_s`."""
        count = self.get(segment)
        if not count or not count.free or (age_s := utc_s - count.time_s) > self._parameters.max_age_s:
            return 0.0
        return 1 - (1 - math.exp(-max(age_s, 0) / self._parameters.vacancy_s)) ** count.free

    def estimate_availability(self, segment: int, utc_s: float, mean_count: float) -> float:
        """Return the probability that `segment` has any free space at `utc_s`.

        Counted spaces are taken at a constant rate, while the segment returns to its Poisson `mean_count`.
        """
        if not (count := self.get(segment)):
            return 1 - math.exp(-mean_count)
        taken = 1 - math.exp(-max(utc_s - count.time_s, 0) / self._parameters.vacancy_s)
        return 1 - taken**count.free * math.exp(-mean_count * taken)


class DensityEstimator:
    """The free spaces per metre on recently driven streets: a gamma-Poisson mean with forgetting."""

    def __init__(self, parameters: ParkingParameters) -> None:
        self._parameters = parameters
        self._free_count = self._length_km = 0.0

    def add_count(self, free: int, length_m: float) -> None:
        """Record `free` spaces on `length_m` of kerb."""
        decay = math.exp(-length_m / 1000 / self._parameters.density_memory_km)
        self._free_count = decay * self._free_count + free
        self._length_km = decay * self._length_km + length_m / 1000

    @property
    def free_per_m(self) -> float:
        weight_km = self._parameters.prior_weight_km
        prior_count = self._parameters.prior_free_per_km * weight_km
        return (self._free_count + prior_count) / (self._length_km + weight_km) / 1000
