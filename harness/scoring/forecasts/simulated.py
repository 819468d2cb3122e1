"""Synthetic sites with varied statistics, for the warm-start prior and for benchmarks without data."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.time_grid import DAY_S

START_S = 1_704_067_200  # a Monday
SENSORS, STEPS = 4, 12_000


def generate_site(directory: Path, seed: int) -> Site:
    """Create a site in `directory` of detectors on one road, where speed falls as demand nears capacity."""
    rng = np.random.default_rng(seed)
    step_s = (300, 900, 3600)[seed % 3]
    times_s = START_S + np.arange(STEPS) * step_s
    hours, is_weekday = times_s % DAY_S / 3600, (times_s - START_S) // DAY_S % 7 < 5

    def sample_ar1(std: float, time_constant_s: float) -> np.ndarray:
        decay = np.exp(-step_s / time_constant_s)
        return np.asarray(lfilter([std * np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=STEPS)))

    peaks = sum(np.exp(-(((hours - hour) / rng.uniform(0.8, 2)) ** 2)) for hour in (8, 17))
    demand = 0.05 + 0.45 * np.sin(np.pi * hours / 24) ** 4 + 0.5 * is_weekday * peaks
    demand *= np.exp(sample_ar1(rng.uniform(0.03, 0.2), 7200) + sample_ar1(0.05, 3 * DAY_S))
    per_step, capacity = 10 ** rng.uniform(2, 3.5) * step_s / 3600, rng.uniform(0.7, 1.1)
    shared, readings = sample_ar1(0.15, 3600), []
    for sensor in range(SENSORS):
        load = demand / capacity * np.exp(shared + sample_ar1(0.08, 1800))
        counts = rng.poisson(per_step * demand / np.maximum(load, 1))
        noise = rng.normal(size=STEPS) * (1 + 12 / np.sqrt(1 + counts))
        speeds = np.maximum(100 / (1 + 0.6 * load**6) + noise, 3)
        for step in np.flatnonzero(rng.random(STEPS) > 0.02).tolist():
            readings.append(Reading(int(times_s[step]), f"s{sensor}:count", int(counts[step])))
            readings.append(Reading(int(times_s[step]), f"s{sensor}:speed", float(speeds[step])))
    site = Site.create(directory, step_s)
    site.append(readings, now_s=float(times_s[-1]))
    return site
