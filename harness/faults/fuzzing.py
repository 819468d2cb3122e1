"""Short runs with random faults. The seed determines the scenario, the policy and every event."""

import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from roadword.harness.days import EPOCH_MS
from roadword.harness.environment import Simulation
from roadword.harness.faults.invariants import CheckedFleet, InvariantError
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.job import Job
from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.gossip.reports import Kind, Report, quantize_travel_time
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.policy import Policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router

DURATION_MINUTES = 6  # longer than the paper's 5-minute update interval
FORECAST_INTERVAL_MS = 45_000
POLICIES = ("roadword", "roadword", "roadword", "paper", "random")

_load_cached_policy = cache(load_policy)


class FuzzOutcome(NamedTuple):
    seed: int
    policy: str
    time_s: int  # the simulated time at the end of the run
    reports: int
    frames: int
    invariant: str | None = None  # the violated invariant, or "no error" if the code raised an exception
    cause: str = ""


def create_fuzz_map() -> RoadMap:
    """Return a map small enough for a few vehicles to be in range often."""
    return generate_city(blocks=8)


def generate_scenario(seed: int) -> Scenario:
    """Return the scenario of `seed`.

    Each fault is enabled in about half, so that none always masks another.
    """
    rng = create_generator(seed, "fuzz")

    def choose(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    def draw_or_zero(maximum: float) -> float:
        return round(float(choose(0, rng.uniform(0, maximum))), 3)

    def draw_intervals() -> Any:
        start = round(rng.uniform(0, DURATION_MINUTES - 1), 2)
        return choose([], [[start, round(start + rng.uniform(0.2, 3), 2)]])

    values: dict[str, Any] = {
        "vehicles": choose(5, 7, 10),
        "minutes": DURATION_MINUTES,
        "seeds": 1,
        "first_seed": seed,
        "policies": [choose(*POLICIES)],
        "accident": {"highway_share": draw_or_zero(1)},
        "incidents": {"count": choose(3, 10, 20), "min_minutes": 1, "max_minutes": 4},
        "driving": {"wait_share": draw_or_zero(1), "stopping_share": draw_or_zero(0.3)},
        "gps": {"noise_m": choose(0, 0, 0, 5, 15), "speed": choose(False, True)},
        "roadside": {"positions": choose([], _draw_rsu_positions(rng)), "linked": choose(False, True, True)},
        "channel": {"loss": draw_or_zero(0.6)},
        "faults": {
            "faulty_share": draw_or_zero(0.4),
            "delay_share": draw_or_zero(0.6),
            "duplicate_share": draw_or_zero(0.8),
            "max_delay_s": choose(2, 10, 60),
            "partitions": draw_intervals(),
            "clock_error_s": draw_or_zero(choose(10, 30, 600)),
            "gps_outages_per_hour": draw_or_zero(60),
            "gps_outage_s": choose(5, 60),
            "crashes_per_hour": draw_or_zero(60),
            "crash_s": choose(1, 20),
            "broker_outage": draw_intervals(),
        },
        "node": {
            "database_reports": choose(1, 5, 20, 200),
            "broadcast_reports": choose(1, 10, 100),
            "range_m": choose(250, 600, 2000),
            "bit_rate_mbps": choose(6, 6, 0.02, 0.005),  # low rates exhaust the airtime budget
            "learn_online": choose(False, False, False, True),
        },
    }
    if choose(False, True):  # with the defaults, so short a run has few summaries
        values["node"]["anti_entropy"] = {
            "min_offer_count": 1,
            "min_report_utility": 0,
            "min_frame_utility": 0,
        }
        values["node"]["traffic"] = {"typical": {"min_priority_s": 0}}
    return msgspec.convert(values, Scenario)


def run_fuzz_case(
    router: Router,
    seed: int,
    progress: Callable[[float], object] = float,
    transform_policy: Callable[[Policy], Policy] = lambda policy: policy,
) -> FuzzOutcome:
    """Run the scenario of `seed`, and return its outcome. `transform_policy` can inject a defect."""
    scenario, rng = generate_scenario(seed), create_generator(seed, "forecasts")
    [policy] = scenario.policies
    simulation = Simulation(router, Job(scenario, policy, seed))
    config = FleetConfig(router.roads, policy, scenario, seed)
    fleet = CheckedFleet(config, router, transform_policy(_load_cached_policy(policy)))
    invariant, cause = None, ""
    try:
        while simulation.now_ms < simulation.measured_ms:
            if simulation.units and simulation.now_ms % FORECAST_INTERVAL_MS == 0:
                # Use the slowest clock, so that the timestamp is in no RSU's future.
                utc_s = (EPOCH_MS + simulation.now_ms + min(config.skews_ms)) // 1000
                simulation.units.forecast(scenario.vehicles, [_draw_forecast(router.roads, rng, utc_s)])
            simulation.step(fleet)
    except InvariantError as error:
        invariant, cause = error.invariant, str(error)
    except Exception as error:
        location = traceback.extract_tb(error.__traceback__)[-1]
        invariant, cause = "no error", f"{error!r} at {Path(location.filename).name}:{location.lineno}"
    counts = len(fleet.originals), simulation.channel.counts["frames_sent"]
    return FuzzOutcome(seed, policy, simulation.now_ms // 1000, *counts, invariant, cause)


@cache
def _get_map_points() -> list[list[float]]:
    lon_lats: list[list[float]] = create_fuzz_map().points.tolist()
    return lon_lats


def _draw_rsu_positions(rng: np.random.Generator) -> list[dict[str, float]]:
    indexes = rng.integers(len(_get_map_points()), size=3).tolist()
    return [dict(zip(("lon", "lat"), _get_map_points()[index], strict=True)) for index in indexes]


def _draw_forecast(roads: RoadMap, rng: np.random.Generator, utc_s: int) -> Report:
    segment = int(rng.choice(roads.largest_component))
    travel_ds = quantize_travel_time(roads.free_flow_s.item(segment) * rng.uniform(1, 8))
    report_id = int(rng.integers(2**63))
    return Report(report_id, roads.ids.item(segment), utc_s, travel_ds, Kind.FORECAST.value, 5)
