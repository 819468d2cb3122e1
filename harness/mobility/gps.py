"""Simulated GPS receivers, with one noisy fix per vehicle and step."""

import numpy as np

from roadword.harness.scenario import GpsSettings
from roadword.harness.seeding import create_generator
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.position import GpsFix

SPEED_NOISE_MPS = 0.1


class GpsReceivers:
    def __init__(self, roads: RoadMap, settings: GpsSettings, seed: int) -> None:
        self._settings = settings
        self._origin = roads.origin
        self._degree_m = roads.project(roads.origin + 1)
        self._rng = create_generator(seed, "gps")
        self._previous_m: Floats | None = None

    def generate_fixes(self, positions_m: Floats) -> list[GpsFix]:
        """Return a fix for each of `positions_m`, with independent Gaussian errors. Call it once per step."""
        errors_m = self._rng.normal(0, self._settings.noise_m, positions_m.shape)
        lons, lats = ((positions_m + errors_m) / self._degree_m + self._origin).T.tolist()
        if not self._settings.speed:
            return list(map(GpsFix, lats, lons, strict=True))
        moved_m = np.hypot(*(positions_m - (positions_m if self._previous_m is None else self._previous_m)).T)
        self._previous_m = positions_m
        speeds_mps = np.abs(self._rng.normal(moved_m, SPEED_NOISE_MPS)).tolist()
        return list(map(GpsFix, lats, lons, speeds_mps, strict=True))
