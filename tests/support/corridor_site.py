"""A synthetic corridor of eight sensors with speeds and counts, for the advice tests."""

from itertools import pairwise

import numpy as np

from roadword.harness.bench.distributed.cluster_fixture import write_site
from roadword.node.advisor.history import Site, TimeGrid
from roadword.node.advisor.history.variables import infer_variable

START_S, STEP_S, DAY = 1_704_067_200, 300, 288  # a Monday
SENSORS = [f"S{n}" for n in range(8)]
NAMES = [f"{sensor}:{measure}" for measure in ("speed", "count") for sensor in SENSORS]
NOON = 144


def generate_traffic(days=10):
    rng = np.random.default_rng(1)
    demand = 30 - 25 * np.cos(np.arange(days * DAY) * 2 * np.pi / DAY)
    return np.hstack(
        [rng.normal(60, 3, (len(demand), 8)).round(), rng.poisson(demand[:, None], (len(demand), 8))]
    )


def add_congestion(values, step, sensors, steps=12, factor=0.3):
    values[step : step + steps, sensors] *= factor


def to_time_s(step):
    return START_S + step * STEP_S


def create_site(directory, values, events=()):
    grid = TimeGrid(START_S, STEP_S, len(values))
    site = Site(write_site(directory, grid, list(map(infer_variable, NAMES)), values.astype(np.float32)))
    site.locate({}, pairwise(SENSORS))
    for event in events:
        site.record(event)
    return site
