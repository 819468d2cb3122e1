"""The real OSRM and Valhalla, on graphs built from an OSM file."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import osrm
import valhalla
from support.osm import format_node, format_osm, format_way

from roadword.harness.valhalla_tiles import write_sorted_pbf

# A two-way primary road from 1 to 8 with side streets, and a longer bypass from 2 through 20 and 21 to 7.
# 3 and 4 are shape nodes of the segment from 2 to 5.
NODES = {n: (400 * n, 30 * (n == 3)) for n in range(1, 9)}
NODES |= {20: (1000, 700), 21: (2600, 700), 30: (2000, -200), 31: (2400, -200)}
BYPASS_OSM = format_osm(
    *(format_node(node, *position) for node, position in NODES.items()),
    format_way(1, (1, 2, 3, 4), highway="primary", maxspeed="60", name="Main Street"),
    format_way(2, (4, 5, 6, 7, 8), highway="primary", maxspeed="60", name="Main Street"),
    format_way(3, (2, 20, 21, 7), highway="primary", maxspeed="60", name="Bypass"),
    format_way(4, (5, 30)),
    format_way(5, (6, 31)),
)
WEST, EAST = (8 + 500 / 71_475, 50.0), (8 + 3100 / 71_475, 50.0)
MIDDLE = 8 + 1900 / 71_475, 50.0  # 100 m before node 5


class Trip(NamedTuple):
    duration_s: float
    distance_m: float
    points: np.ndarray  # rows of (lon, lat)


def parse_trip(response):
    route = response["routes"][0]
    points = np.array([list(point) for point in route["geometry"]["coordinates"]])
    return Trip(route["duration"], route["distance"], points)


class OsrmRouter:
    def __init__(self, source, directory):
        self._directory = directory
        (graph := directory / "original").mkdir(parents=True)
        profile = Path(osrm.__file__).parent / "share/profiles/car.lua"
        self._run_program("extract", "-p", profile, write_sorted_pbf(source, graph / "map.osm.pbf"))
        self._run_program("partition", graph / "map.osrm")

    def load_speeds(self, speed_file=None, resets=True):
        """Customize the graph with `speed_file`. Unless `resets`, the earlier files stay applied."""
        self._engine, graph = None, self._directory / "current"
        if resets:
            shutil.copytree(self._directory / "original", graph, dirs_exist_ok=True)
        options = ["--segment-speed-file", speed_file] if speed_file else []
        self._run_program("customize", graph / "map.osrm", *options)
        self._engine = osrm.OSRM(
            storage_config=str(graph / "map.osrm"), algorithm="MLD", use_shared_memory=False
        )
        return self

    def find_trip(self, start, goal):
        parameters = osrm.RouteParameters(coordinates=[start, goal], geometries="geojson", overview="full")
        return parse_trip(self._engine.Route(parameters))

    def _run_program(self, name, *arguments):
        program = Path(osrm.__file__).parent / f"bin/osrm-{name}"
        subprocess.run([program, "--threads", "1", *arguments], check=True, capture_output=True)


class ValhallaRouter:
    def __init__(self, config_file):
        self._actor = valhalla.Actor(str(config_file))

    def find_trip(self, start, goal, date_time=None):
        """Return the trip at `date_time`, in Valhalla's form. The default departs now."""
        request = {
            "locations": [{"lon": lon, "lat": lat} for lon, lat in (start, goal)],
            "costing": "auto",
            "date_time": date_time or {"type": 0},
            "format": "osrm",
            "shape_format": "geojson",
            "directions_type": "none",
        }
        return parse_trip(self._actor.route(request))
