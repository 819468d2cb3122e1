"""Checks the exports against OSRM and Valhalla on real maps. It takes too long for the test suite.

Usage: PYTHONPATH=tests python tests/node/exports/check_routers.py MAP.osm.pbf...
"""

import json
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from support.office import run_command
from support.routers import OsrmRouter, ValhallaRouter
from support.stored_times import write_times_file

from roadword.harness.valhalla_tiles import build_tiles
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.sources import open_map

TRIP_COUNT, JAM_DELAY_S, MAX_SLOWDOWN = 50, 300, 2.5
INVARIANT = {"type": 3, "value": "current"}  # live speeds then do not fade along the route


class MapCheck:
    def __init__(self, source, directory):
        self.roads = roads = open_map(source)
        self._directory = directory
        save_map(roads, directory / "city.map")
        points = roads.project(roads.points)
        starts = np.delete(np.arange(len(points)), roads.point_starts[1:] - 1)
        self._line_segments = roads.point_starts.searchsorted(starts, "right") - 1
        self._lines = KDTree(np.hstack([points[starts], points[starts + 1]]))

    def export_times(self, name, output, times_s):
        source = write_times_file(self._directory / "times.csv", self.roads, times_s)
        options = "--map", self._directory / "city.map", "--times", source, "-o", output, "--json"
        return json.loads(run_command("export", name, *options))

    def list_lines(self, trip):
        """Return the segment and the length of each line of `trip` that is on the map."""
        points = self.roads.project(trip.points)
        distances_m, lines = self._lines.query(np.hstack([points[:-1], points[1:]]))
        lengths_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
        return self._line_segments[lines[distances_m < 1]], lengths_m[distances_m < 1]

    def check_router(self, find_trip, apply_times):
        roads, generator, trips, jams = self.roads, np.random.default_rng(1), {}, []
        while len(trips) < TRIP_COUNT:
            segments = generator.choice(roads.largest_component, 2)
            ends = tuple(tuple(roads.get_shape(segment)[0].tolist()) for segment in segments)
            with suppress(RuntimeError):  # the router has no route
                if len(set(segments := self.list_lines(trip := find_trip(*ends))[0])) >= 8:
                    trips[ends] = trip
                    middle = segments[len(segments) // 3 : -len(segments) // 3]
                    jams.append(middle[roads.length_m[middle].argmax()])
        # The delay is limited so that the speed stays above Valhalla's minimum of 2 km/h.
        apply_times({x: min(roads.free_flow_s[x] + JAM_DELAY_S, roads.length_m[x] * 1.8) for x in jams})
        jammed = [find_trip(*ends) for ends in trips]
        rerouted = [jam not in self.list_lines(trip)[0] for jam, trip in zip(jams, jammed, strict=True)]
        changed = [
            x or new.duration_s > old.duration_s + 5
            for x, new, old in zip(rerouted, jammed, trips.values(), strict=True)
        ]
        times_s = roads.free_flow_s * generator.uniform(1, MAX_SLOWDOWN, len(roads))
        counts = apply_times(dict(enumerate(times_s[: roads.main_count])))
        ratios = []
        for trip in (find_trip(*ends) for ends in trips):
            segments, lengths_m = self.list_lines(trip)
            ratios.append(trip.duration_s / (lengths_m @ (times_s / roads.length_m)[segments]))
        return (
            f"{counts['unmatched_segments']} of {roads.main_count} unmatched; of {TRIP_COUNT} trips, "
            f"{sum(rerouted)} avoid the jam and {sum(changed) - sum(rerouted)} others take longer; "
            f"time over Roadword's, quartiles: {np.percentile(ratios, [25, 50, 75]).round(2)}"
        )


def check_map(source, directory):
    check, speeds = MapCheck(source, directory), directory / "speeds.csv"
    osrm = OsrmRouter(source, directory / "osrm").load_speeds()

    def apply_osrm_times(times_s):
        counts = check.export_times("osrm", speeds, times_s)
        osrm.load_speeds(speeds)
        return counts

    print(source.name, "OSRM:", check.check_router(osrm.find_trip, apply_osrm_times), flush=True)
    valhalla = ValhallaRouter(build_tiles(source, directory / "valhalla"))
    apply_times = partial(check.export_times, "valhalla", directory / "valhalla/traffic.tar")
    print(
        source.name,
        "Valhalla:",
        check.check_router(partial(valhalla.find_trip, date_time=INVARIANT), apply_times),
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            check_map(Path(name), Path(temporary_directory))
