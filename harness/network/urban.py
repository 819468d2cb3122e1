"""The `urban` channel model: `fading` with Nakagami fading and attenuation by buildings."""

import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from roadword.harness.network.buildings import BuildingRaster, read_outlines
from roadword.harness.network.fading import FadingModel
from roadword.harness.network.links import compute_distances_m
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats, RoadMap

NEAR_DISTANCE_M, NEAR_NAKAGAMI_M, FAR_NAKAGAMI_M = 80.0, 1.5, 0.75
COARSE_SAMPLE_COUNT = 16
_HINT = "set `map` or `channel.buildings` to an OSM file with building outlines"


class UrbanModel(FadingModel):
    def initialize_state(self) -> None:
        super().initialize_state()
        if not (source := self.settings.buildings or self.scenario.map):
            raise RoadwordError(f"channel.model is 'urban', but the generated city has no buildings; {_HINT}")
        path = Path(source)
        self._raster = load_buildings(path, path.stat().st_mtime_ns if path.exists() else 0, self.roads)

    def draw_power_dbm(self, sources_m: Floats, targets_m: Floats) -> Floats:
        is_near = compute_distances_m(sources_m, targets_m) < NEAR_DISTANCE_M
        shapes = np.where(is_near, NEAR_NAKAGAMI_M, FAR_NAKAGAMI_M)
        fading_db = 10 * np.log10(self.rng.standard_gamma(shapes) / shapes)
        margins_db = super().draw_power_dbm(sources_m, targets_m) + fading_db - self.min_power_dbm
        # Tracing is the main cost, and a few samples show that most links in a city are blocked.
        links = np.flatnonzero(margins_db >= 0)
        min_wall_counts = self._raster.count_walls(sources_m[links], targets_m[links], COARSE_SAMPLE_COUNT)
        links = links[margins_db[links] >= self.settings.wall_db * min_wall_counts]
        powers_dbm = np.full(len(margins_db), -math.inf)
        if len(links):
            wall_counts, indoor_m = self._raster.trace_lines(sources_m[links], targets_m[links])
            loss_db = self.settings.wall_db * wall_counts + self.settings.indoor_db_per_m * indoor_m
            powers_dbm[links] = self.min_power_dbm + margins_db[links] - loss_db
        return powers_dbm


@lru_cache(maxsize=1)
def load_buildings(path: Path, modified_ns: int, roads: RoadMap) -> BuildingRaster:
    """Return the buildings of `path` within the bounds of `roads`. `modified_ns` is only a cache key."""
    west, south, east, north = roads.bounds
    outlines_m = [
        [roads.project(ring) for ring in outline]
        for outline in read_outlines(path)
        if (outline[0].max(axis=0) >= (west, south)).all() and (outline[0].min(axis=0) <= (east, north)).all()
    ]
    if not outlines_m:
        raise RoadwordError(f"channel.model is 'urban', but {path} has no buildings on the map; {_HINT}")
    return BuildingRaster(outlines_m)
