"""Synthetic experiment results, for tests of the output formats."""

from functools import cache

import numpy as np

from roadword.harness.results import METRICS, Experiment, PlaybackFrame, RunResult
from roadword.node.roads.city import generate_city

VEHICLE_COUNT = 12
DEFAULT_REGRETS = {"none": [30, 32, 34], "paper": [10, 11, 12], "oracle": [0, 0, 0]}
# Contains syntax of spreadsheets, rich, HTML and Jinja.
INJECTION_TEXT = "=1+1 [/red] \"a\", 'b' </script><img src=x onerror=alert(1)> {{ 7*7 }}"

_get_city = cache(generate_city)


def make_experiment(
    regrets=DEFAULT_REGRETS, *, name="accident", map_name="generated city", jammed=True, recorded=True
):
    """Build an experiment from each policy's regret per seed. The other metrics derive from the regret."""
    city = _get_city()
    congested = np.flatnonzero(city.is_highway & jammed).astype(np.int32)
    runs = [
        RunResult(
            policy=policy,
            seed=seed,
            fleet="inline",
            model_sha256="ab" * 32 if policy == "paper" else None,
            metrics=dict(zip(METRICS, (300 + regret, regret, 2 * regret, 1000 * regret), strict=True)),
            counts={"trips": 40},
            vehicles=VEHICLE_COUNT,
            simulated_s=700,
            wall_s=0.5,
            node_pss_mb=None,
            playback=_make_playback(policy, congested) if recorded and seed == 1 else [],
        )
        for policy, values in regrets.items()
        for seed, regret in enumerate(values, 1)
    ]
    scenario = {"minutes": 10, "note": name, "radio": {"range_m": 250.0}, "lasts_s": (600, 1200)}
    descriptions = {policy: f"about {policy}" for policy in regrets}
    return Experiment(name, scenario, map_name, city, descriptions, runs, 2.5)


def _make_playback(policy, congested):
    """Under "none", no vehicle is informed and three are delayed. Under other policies, one is delayed."""
    informed_fraction, delayed_count, links = (0.0, 3, []) if policy == "none" else (0.5, 1, [(0, 1), (0, 2)])
    start_m = np.random.default_rng(0).uniform(-1000, 1000, (VEHICLE_COUNT, 2))
    return [
        PlaybackFrame(
            time_s,
            (start_m + 2 * time_s).astype(np.float32),
            congested,
            np.full(len(congested), informed_fraction, np.float32),
            np.full(VEHICLE_COUNT, informed_fraction if len(congested) else 0, np.float32),
            np.arange(VEHICLE_COUNT) < (delayed_count if len(congested) else 0),
            np.array(links, np.int32).reshape(-1, 2),
        )
        for time_s in range(0, 601, 20)
    ]
