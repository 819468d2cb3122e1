"""Valhalla as a reference: whether it allows a given path, and the path that it finds itself."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import valhalla

from roadword.harness.valhalla_tiles import build_tiles
from roadword.node.roads.access import Vehicle
from roadword.node.roads.network import Floats

COSTINGS = {"car": "auto", "van": "auto", "truck": "truck", "bus": "bus"}
DEPARTURE = "2027-01-07T12:00"  # a departure time selects the forward search, which checks every turn


class Probe(NamedTuple):
    """A position on a road, in one direction unless `heading_deg` is None."""

    lon: float
    lat: float
    heading_deg: float | None


class ReferenceRouter:
    def __init__(self, source: Path, directory: Path) -> None:
        """Build tiles in `directory` from the OSM file `source`, with no hierarchy to prune searches."""
        config_file = build_tiles(source, directory, hierarchy=False, shortcuts=False)
        self._actor: Any = valhalla.Actor(str(config_file))

    def find_path(self, vehicle: Vehicle, start: Probe, goal: Probe) -> Floats | None:
        """Return the (lon, lat) points of the shortest path that Valhalla allows `vehicle`, or None."""
        request = self._create_request(vehicle) | {
            "locations": [_format_location(start), _format_location(goal)],
            "date_time": {"type": 1, "value": DEPARTURE},
            "directions_type": "none",
            "format": "osrm",
            "shape_format": "geojson",
        }
        try:
            return np.array(self._actor.route(request)["routes"][0]["geometry"]["coordinates"])
        except RuntimeError as error:
            if not any(cause in str(error) for cause in ("NoRoute", "NoSegment", "No path", "No suitable")):
                raise
            return None

    def find_ways(self, vehicle: Vehicle, lon: float, lat: float) -> set[int]:
        """Return the ids of the ways at `lon`, `lat` that Valhalla opens to the class of `vehicle`."""
        request = self._create_request(vehicle) | {"locations": [_format_location(Probe(lon, lat, None))]}
        return {edge["way_id"] for edge in self._actor.locate(request)[0]["edges"] or ()}

    def _create_request(self, vehicle: Vehicle) -> dict[str, Any]:
        sizes = {name.rpartition("_")[0]: getattr(vehicle, name) for name in Vehicle._fields[1:]}
        costing = COSTINGS[vehicle.profile]
        return {"costing": costing, "costing_options": {costing: sizes | {"shortest": True}}}


def _format_location(probe: Probe) -> dict[str, Any]:
    """Return a location that Valhalla cannot move to another road."""
    location = {"lon": probe.lon, "lat": probe.lat, "search_cutoff": 1, "radius": 1}
    location |= {"node_snap_tolerance": 0, "minimum_reachability": 0}
    if probe.heading_deg is not None:
        location |= {"heading": math.floor(probe.heading_deg), "heading_tolerance": 80}
    return location
