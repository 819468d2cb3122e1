"""The reference detector: a z-score against the earlier readings at the same time of day."""

import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.seasonal import is_weekend

SLOT_S, MIN_READINGS, THRESHOLD = 1800, 10, 3.0


def flag_outliers(site: Site, threshold: float = THRESHOLD) -> NDArray[np.bool_]:
    """Return a mask of the steps at which the z-score of any variable of `site` exceeds ±`threshold`."""
    return compute_z_scores(site) > threshold


def compute_z_scores(site: Site) -> NDArray[np.float64]:
    """Return the largest absolute z-score among the variables of `site` at each step; 0 if there is none.

    The mean and variance are those of all earlier readings in the same slot, on weekdays or at weekends.
    """
    local_s, z_scores = site.grid.get_local_times_s(), np.zeros(site.grid.steps)
    for values in site.values().T.astype(np.float64):
        slots = np.where(
            np.isfinite(values), local_s % DAY_S // SLOT_S * 2 + is_weekend(local_s // DAY_S), -1
        )
        for slot in np.unique(slots[slots >= 0]):
            steps = np.flatnonzero(slots == slot)
            readings, counts = values[steps], np.arange(1, len(steps))
            means = np.cumsum(readings)[:-1] / counts
            stds = np.sqrt(np.maximum(np.cumsum(readings**2)[:-1] / counts - means**2, 1e-12))
            scores = np.abs(readings[1:] - means) / stds * (counts >= MIN_READINGS)
            z_scores[steps[1:]] = np.maximum(z_scores[steps[1:]], scores)
    return z_scores
