"""The kerbside spaces of a map, and the background cars that take and vacate them."""

import numpy as np

from roadword.harness.parking_settings import ParkingSettings
from roadword.harness.seeding import create_generator
from roadword.node.parking.kerbs import has_kerb
from roadword.node.roads.network import RoadMap

FREE, BACKGROUND = -2, -1  # the occupants that are not a vehicle's index


class Spaces:
    """Each space has Poisson departures and arrivals that depend only on `seed`.

    A departure frees the space, and an arrival takes it if it is free. Each of `vehicle_count` vehicles
    occupies one space until it takes the next, so the fleet does not change the mean occupancy.
    """

    def __init__(self, roads: RoadMap, settings: ParkingSettings, seed: int, vehicle_count: int) -> None:
        self._generator = generator = create_generator(seed, "parking")
        capacities = roads.length_m * settings.spaces_per_km / 1000 * has_kerb(roads, np.arange(len(roads)))
        capacities = (capacities + generator.random(len(roads))).astype(int)  # unbiased rounding
        self._starts: list[int] = [0, *capacities.cumsum().tolist()]
        space_count = self._starts[-1]
        self._occupants = np.where(generator.random(space_count) < settings.occupancy, BACKGROUND, FREE)
        occupied = generator.permutation(np.flatnonzero(self._occupants == BACKGROUND))[:vehicle_count]
        self._occupants[occupied] = np.arange(len(occupied))
        self._space_by_vehicle = dict(enumerate(occupied.tolist()))
        departure_rate_hz = space_count / (60 * settings.stay_minutes)
        self._rates_hz = departure_rate_hz, departure_rate_hz * settings.occupancy / (1 - settings.occupancy)

    def advance(self, duration_s: float) -> None:
        """Apply the background departures and arrivals of the next `duration_s`."""
        generator, occupants = self._generator, self._occupants
        departures, arrivals = (
            generator.integers(len(occupants), size=generator.poisson(rate_hz * duration_s))
            for rate_hz in self._rates_hz
        )
        occupants[arrivals[occupants[arrivals] == FREE]] = BACKGROUND
        occupants[departures] = FREE

    def count_free(self, segment: int) -> int:
        """Return the number of free spaces on `segment`."""
        occupants: list[int] = self._occupants[self._starts[segment] : self._starts[segment + 1]].tolist()
        return occupants.count(FREE)

    def take_space(self, segment: int, vehicle: int) -> None:
        """Move `vehicle` from its previous space to a free one on `segment`, which must have one."""
        occupants, start = self._occupants, self._starts[segment]
        space = start + occupants[start : self._starts[segment + 1]].tolist().index(FREE)
        previous = self._space_by_vehicle.get(vehicle)
        if previous is not None and occupants[previous] == vehicle:
            occupants[previous] = FREE
        occupants[space], self._space_by_vehicle[vehicle] = vehicle, space
