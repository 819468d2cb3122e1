"""The hierarchy of regions, from a junction to the whole site.

Each level uses leader clustering in column order: a sensor joins the nearest earlier centre within the
level's radius, or becomes a centre. Columns are append-only, so adding or retiring a sensor moves no other
sensor and renames no region.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from roadword.node.advisor.history import SensorLocation, Site
from roadword.node.common.errors import RoadwordError

# Each level's radius: in metres between locations, and otherwise in adjacency hops.
RADII = {"junction": (150, 1), "neighbourhood": (800, 2), "district": (3_000, 5), "town": (12_000, 12)}
SITE = "site"
UNPLACED = "unplaced"
LEVELS = (*RADII, SITE)
EARTH_RADIUS_M = 6_371_000


@dataclass(frozen=True)
class Region:
    """A region named by its level and centre, such as `district A1`. The root is named `site`."""

    name: str
    level: str
    sensors: tuple[str, ...]  # excluding retired sensors
    children: tuple[Region, ...] = ()

    def walk(self) -> Iterator[Region]:
        """Yield this region and its descendants in pre-order."""
        yield self
        for child in self.children:
            yield from child.walk()

    def find_enclosing(self, sensors: Iterable[str]) -> Region:
        """Return the smallest region that contains all of `sensors`."""
        requested = set(sensors)
        children = (child for child in self.children if requested and requested.issubset(child.sensors))
        inner = next(children, None)
        return inner.find_enclosing(requested) if inner else self


def hierarchy(site: Site) -> Region:
    """Return the root region of `site`. Sensors with no location or adjacency form its child `unplaced`."""
    adjacent: dict[str, list[str]] = defaultdict(list)
    for left, right in site.adjacency:
        adjacent[left].append(right)
        adjacent[right].append(left)
    all_sensors = dict.fromkeys(v.sensor for v in site.variables if v.sensor)
    active = set(site.sensors)
    located = (name for name in all_sensors if name in site.places or name in adjacent)
    regions = {name: Region(name, "", (name,) if name in active else ()) for name in located}
    unplaced = tuple(name for name in site.sensors if name not in regions)
    for level, (radius_m, hops) in RADII.items():
        regions = {
            centre: _merge_regions(f"{level} {centre}", level, [regions[name] for name in members])
            for centre, members in _cluster_sensors(
                list(regions), site.places, adjacent, radius_m, hops
            ).items()
        }
    children = [*regions.values(), Region(UNPLACED, LEVELS[-2], unplaced)]
    return Region(SITE, SITE, tuple(site.sensors), tuple(child for child in children if child.sensors))


def partition(site: Site, level: str = "district") -> list[Region]:
    """Return the regions of `site` at `level`. Each active sensor is in exactly one."""
    if level not in LEVELS:
        raise RoadwordError(f"level must be one of {', '.join(LEVELS)}, got {level!r}")
    root = hierarchy(site)
    regions = [r for r in root.walk() if r.level == level or (r.name == UNPLACED and level != SITE)]
    return regions or [root]


def to_cartesian_m(location: SensorLocation) -> tuple[float, float, float]:
    """Return the midpoint of `location` in Earth-centred Cartesian coordinates, in metres."""
    lat, lon = np.radians([(location.lat, location.lon), location.end]).T
    x, y, z = np.mean([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)
    return x * EARTH_RADIUS_M, y * EARTH_RADIUS_M, z * EARTH_RADIUS_M


def _merge_regions(name: str, level: str, children: list[Region]) -> Region:
    sensors = tuple(sensor for child in children for sensor in child.sensors)
    return Region(name, level, sensors, tuple(child for child in children if child.level and child.sensors))


def _cluster_sensors(
    names: list[str],
    locations: Mapping[str, SensorLocation],
    adjacent: Mapping[str, list[str]],
    radius_m: int,
    hops: int,
) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    centres: list[str] = []
    points_m = np.empty((len(names), 3))
    for name in names:
        if name in locations:
            points_m[len(centres)] = to_cartesian_m(locations[name])
            distances_m = np.linalg.norm(points_m[: len(centres)] - points_m[len(centres)], axis=1)
            centre = centres[distances_m.argmin()] if centres and distances_m.min() <= radius_m else name
            if centre == name:
                centres.append(name)
        else:
            centre = next(filter(groups.__contains__, _iterate_neighbours(name, adjacent, hops)), name)
        groups.setdefault(centre, []).append(name)
    return groups


def _iterate_neighbours(name: str, adjacent: Mapping[str, list[str]], hops: int) -> Iterator[str]:
    """Yield the sensors within `hops` of `name`, in breadth-first order."""
    seen, frontier = {name}, [name]
    for _ in range(hops):
        reached = dict.fromkeys(neighbour for node in frontier for neighbour in adjacent[node])
        frontier = [node for node in reached if node not in seen]
        seen.update(frontier)
        yield from frontier
