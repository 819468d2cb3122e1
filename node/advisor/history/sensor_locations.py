"""Sensor locations, and nearest-neighbour queries on them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

import msgspec
import numpy as np
from numpy.typing import NDArray


class SensorLocation(msgspec.Struct, frozen=True, omit_defaults=True):
    """A point in degrees, or a directed link from that point to (`end_lat`, `end_lon`)."""

    lat: float
    lon: float
    end_lat: float | None = None
    end_lon: float | None = None

    @property
    def end(self) -> tuple[float, float]:
        """Latitude and longitude of the link's end, or of the point itself."""
        if self.end_lat is None or self.end_lon is None:
            return self.lat, self.lon
        return self.end_lat, self.end_lon


def find_nearest_neighbours(
    sensors: Sequence[str],
    locations: Mapping[str, SensorLocation],
    adjacency: Sequence[tuple[str, str]],
    neighbour_count: int,
) -> dict[str, list[str]]:
    """Return up to `neighbour_count` neighbours of each of `sensors`, nearest first.

    A sensor in `adjacency` uses breadth-first search; any other uses the distance between `locations`.
    """
    candidates = set(sensors)
    neighbours = _rank_by_distance({s: locations[s] for s in sensors if s in locations}, neighbour_count)
    adjacent = defaultdict(list)
    for source, target in adjacency:
        adjacent[source].append(target)
        adjacent[target].append(source)
    for sensor in candidates & adjacent.keys():
        queue, visited, found_count = [sensor], {sensor}, 0
        for current in queue:
            for name in adjacent[current]:
                if name not in visited:
                    visited.add(name)
                    queue.append(name)
                    found_count += name in candidates
            if found_count >= neighbour_count:
                break
        neighbours[sensor] = list(islice((name for name in queue[1:] if name in candidates), neighbour_count))
    return {sensor: neighbours.get(sensor, []) for sensor in sensors}


def _rank_by_distance(locations: Mapping[str, SensorLocation], limit: int) -> dict[str, list[str]]:
    from scipy.spatial import KDTree

    names = list(locations)
    if not names:
        return {}
    starts = _to_unit_vectors([(location.lat, location.lon) for location in locations.values()])
    midpoints = (starts + _to_unit_vectors([location.end for location in locations.values()])) / 2
    _, ranked = KDTree(midpoints).query(midpoints, list(range(1, min(limit + 1, len(names)) + 1)))
    return {
        name: [names[index] for index in row if names[index] != name][:limit]
        for name, row in zip(names, np.asarray(ranked).tolist(), strict=True)
    }


def _to_unit_vectors(degrees: list[tuple[float, float]]) -> NDArray[np.float64]:
    lat, lon = np.radians(degrees).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
