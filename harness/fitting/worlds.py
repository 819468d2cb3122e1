"""Generates varied training scenarios. No reported result uses their maps or seeds."""

import math
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from roadword.harness.scenario import Scenario, load_scenario
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map

FIRST_CITY_SEED = 11
MINUTES = 40
RANGES = {  # each is sampled log-uniformly
    "blocks": (16, 28),
    "vehicles_per_square_block": (0.06, 0.16),
    "incidents_per_square_block": (0.005, 0.025),
    "slowdown": (2, 14),
    "length_m": (200, 1200),
    "minutes": (6, 40),
    "noise": (0.08, 0.3),
    "max_wait_s": (15, 60),
    "wait_share": (0.25, 0.7),
    "highway_share": (0.2, 0.9),
}
WAIT_INTERVAL, LASTING_INTERVAL = 2, 5  # one world in so many has waits, and lasting highway congestion


def generate_worlds(count: int, directory: Path) -> list[Scenario]:
    """Return `count` scenarios from a Latin hypercube over RANGES. Their maps are written to `directory`."""
    lows, highs = np.log(list(RANGES.values())).T
    samples = np.exp(qmc.scale(qmc.LatinHypercube(len(RANGES), rng=0).random(count), lows, highs))
    worlds = []
    for index, sample in enumerate(samples.tolist()):
        values = dict(zip(RANGES, sample, strict=True))
        blocks, path = round(values["blocks"]), directory / f"city-{index}.map"
        save_map(generate_city(FIRST_CITY_SEED + index, blocks), path)
        has_waits, is_lasting = index % WAIT_INTERVAL == 1, index % LASTING_INTERVAL == 0
        worlds.append(
            load_scenario(
                "incidents",
                map=str(path),
                minutes=MINUTES,
                vehicles=math.ceil(values["vehicles_per_square_block"] * blocks**2),
                accident={
                    "highway_share": values["highway_share"] * is_lasting,
                    "slowdown": values["slowdown"],
                },
                incidents={
                    "count": values["incidents_per_square_block"] * blocks**2 * (not is_lasting),
                    "slowdown": values["slowdown"],
                    "length_m": values["length_m"],
                    "min_minutes": values["minutes"] / 2,
                    "max_minutes": values["minutes"] * 1.5,
                },
                driving={
                    "noise": values["noise"],
                    "wait_share": values["wait_share"] * has_waits,
                    "max_wait_s": values["max_wait_s"],
                },
            )
        )
    return worlds
