"""Small synthetic sites for the forecasting and tuning tests."""

from itertools import count

import numpy as np

from roadword.node.advisor.history import Reading, SensorLocation, Site

START_S = 1_704_067_200  # a Monday
STEP_S = 900


def generate_series(days=28, sensors=3, seed=0):
    """Return speeds and counts with a daily cycle. All speeds share an AR(1) disturbance."""
    rng, steps = np.random.default_rng(seed), days * 96
    shared = np.zeros(steps)
    for step in range(1, steps):
        shared[step] = 0.95 * shared[step - 1] + rng.normal(0, 3)
    daily_cycle = np.sin(np.arange(steps) * 2 * np.pi / 96)
    series = {}
    for sensor in range(sensors):
        series[f"s{sensor}:speed"] = 80 - 20 * daily_cycle + shared + rng.normal(0, 1.5, steps)
        series[f"s{sensor}:count"] = 1.0 + rng.poisson(40 + 30 * daily_cycle)
    return series


def to_readings(series, start=0, stop=None, step_s=STEP_S):
    return [
        Reading(START_S + step * step_s, name, float(value))
        for name, values in series.items()
        for step, value in list(enumerate(values))[start:stop]
        if np.isfinite(value)
    ]


class SiteFactory:
    """Creates sites from synthetic series."""

    generate_series, to_readings = staticmethod(generate_series), staticmethod(to_readings)

    def __init__(self, directory):
        self._directories = (directory / f"site{index}" for index in count())

    def create_site(self, series, stop=None, step_s=STEP_S, spacing_deg=None):
        site = Site.create(next(self._directories), step_s)
        site.append(to_readings(series, 0, stop, step_s), now_s=2e9)
        if spacing_deg:
            site.locate(
                {
                    name: SensorLocation(56 + spacing_deg * index, 10)
                    for index, name in enumerate(site.sensors)
                }
            )
        return site

    @staticmethod
    def to_time_s(step):
        return START_S + step * STEP_S
