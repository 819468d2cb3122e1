"""An origin-destination matrix on a map, and the sampling of trips from it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadword.harness.demand import file_kinds
from roadword.harness.demand.input_files import get_file_versions, load_optional_schema
from roadword.harness.demand.matrix_reader import TripTable, read_trip_table
from roadword.harness.demand.zones import Location, Zones, assign_segments, parse_location, read_zones
from roadword.harness.mobility.point_snapping import MAX_SNAP_DISTANCE_M
from roadword.harness.scenario import Matrix
from roadword.harness.seeding import create_generator
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema
from roadword.node.roads.network import Floats, RoadMap


class Trip(NamedTuple):
    departure_ms: int
    origin: int  # the trip starts at the end of this segment
    destination: int


@dataclass(frozen=True)
class DemandMatrix:
    """Pair i has `trips[i]` trips from `zones[origins[i]]` to `zones[destinations[i]]`."""

    zones: list[list[int]]  # the segments of each
    origins: NDArray[np.intp]
    destinations: NDArray[np.intp]
    trips: Floats
    notes: list[str]

    def sample_trips(self, count: int, duration_ms: int, seed: int) -> list[Trip]:
        """Return `count` trips in random order, with departures uniform in `duration_ms`.

        Sampling is systematic, so each pair gets its expected number of trips, rounded up or down.
        """
        rng, cumulative = create_generator(seed, "matrix"), np.cumsum(self.trips)
        quantiles = (np.arange(count) + rng.random()) / count
        pairs = rng.permutation(np.searchsorted(cumulative[:-1], quantiles * cumulative[-1], side="right"))
        trips = []
        for pair, departure_ms in zip(pairs, rng.integers(duration_ms, size=count).tolist(), strict=True):
            zones, origin, destination = (self.origins[pair], self.destinations[pair]), 0, 0
            while origin == destination:
                origin, destination = (self.zones[z][rng.integers(len(self.zones[z]))] for z in zones)
            trips.append(Trip(departure_ms, origin, destination))
        return trips


def load_matrix(settings: Matrix, roads: RoadMap) -> DemandMatrix:
    """Return the matrix of `settings` on `roads`. It is read again only if a file has changed."""
    return _read_cached(settings, roads, get_file_versions(settings))


@lru_cache(maxsize=1)
def _read_cached(settings: Matrix, roads: RoadMap, versions: object) -> DemandMatrix:
    path, schema = Path(settings.file), load_optional_schema(settings.schema)
    with file_kinds.redirect_table_options():
        kind = file_kinds.identify_file(path, schema)
        if kind not in (None, file_kinds.MATRIX) and not schema.columns:
            raise file_kinds.create_kind_error(path, kind, "an origin-destination matrix")
        table = read_trip_table(path, schema, len(_read_zones_file(settings, schema, set())))
        if not (has_trips := table.trips > 0).any():
            raise RoadwordError(f"{path}: the matrix has no trips")
        origins, destinations, trips = (
            table.origins[has_trips],
            table.destinations[has_trips],
            table.trips[has_trips],
        )
        used = np.union1d(origins, destinations).tolist()
        locations = _locate_zones(settings, schema, table, used)
    zones = assign_segments(roads, locations, settings.radius_m)
    notes = [f"{path}: {note}" for note in table.notes]
    is_off_map = np.array([not segments for segments in zones])
    is_external = is_off_map[origins] | is_off_map[destinations]
    if is_external.any():
        index = next(index for index in used if is_off_map[index])
        cause = _describe_off_map(roads, table.names[index], locations[index][0])
        if is_external.all():
            raise RoadwordError(f"{path}: no trip has both ends on the map: {cause}; check --map")
        summary = f"{trips[is_external].sum():,.10g} of {trips.sum():,.10g} trips have an end off the map"
        if not settings.skip_off_map:
            raise RoadwordError(f"{path}: {summary}: {cause}; correct it, or set matrix.skip_off_map = true")
        notes.append(f"{path}: {summary}, and are omitted")
    only_segments = np.array([segments[0] if len(segments) == 1 else np.nan for segments in zones])
    is_empty = only_segments[origins] == only_segments[destinations]
    if not (is_valid := ~(is_external | is_empty)).any():
        raise RoadwordError(f"{path}: every trip starts and ends on the same segment")
    if is_empty.any():
        notes.append(f"{path}: {trips[is_empty].sum():,.10g} trips within one segment are omitted")
    # A canonical order makes the sample independent of the file's layout and row order.
    order = sorted(range(len(zones)), key=zones.__getitem__)
    ranks = np.argsort(order)
    pairs, codes = np.unique(
        (ranks[origins] * len(zones) + ranks[destinations])[is_valid], return_inverse=True
    )
    origins, destinations = np.divmod(pairs, len(zones))
    totals = np.bincount(codes, trips[is_valid]).astype(np.float64)
    return DemandMatrix([zones[index] for index in order], origins, destinations, totals, notes)


def _read_zones_file(settings: Matrix, schema: Schema, used_names: set[str]) -> Zones:
    if not settings.zones:
        return {}
    path, schema = Path(settings.zones), Schema(encoding=schema.encoding)
    if (kind := file_kinds.identify_file(path, schema)) not in (None, file_kinds.ZONES):
        raise file_kinds.create_kind_error(path, kind, "a table of zones")
    return read_zones(path, schema, used_names)


def _locate_zones(
    settings: Matrix, schema: Schema, table: TripTable, used: list[int]
) -> list[list[Location]]:
    """Return the locations of each zone of `table`. Those whose index is in `used` must have one."""
    zones = _read_zones_file(settings, schema, set() if table.is_positional else set(table.names))
    if table.is_positional:
        return list(zones.values())
    locations = [
        zones.get(name) or ([] if (location := parse_location(name)) is None else [location])
        for name in table.names
    ]
    if unknown := [table.names[index] for index in used if not locations[index]]:
        names = ", ".join(repr(name[:40]) for name in unknown[:3]) + ", ..." * (len(unknown) > 3)
        raise RoadwordError(
            f"{settings.file}: {settings.zones} has no location for the zones {names}"
            if settings.zones
            else f"{settings.file}: the zones {names} are neither segment ids nor coordinates; "
            "pass --zones with a table of zone, lat and lon"
        )
    return locations


def _describe_off_map(roads: RoadMap, name: str, location: Location) -> str:
    if isinstance(location, int):
        return f"the segment {location:016x} is not in the map's largest strongly connected component"
    lon, lat = roads.origin
    return (
        f"the zone {name!r}, at lat {location[0]}, lon {location[1]}, is over {MAX_SNAP_DISTANCE_M:,} m "
        f"from the roads, whose centre is lat {lat:.4f}, lon {lon:.4f}"
    )
