"""Compares `fading` with published delivery curves, and the cost of each channel model with `disc`."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roadword.harness.bench.timing import Timing
from roadword.harness.job import Job
from roadword.harness.network.background_load import draw_road_positions_m
from roadword.harness.network.channel import Channel
from roadword.harness.network.channel_model import ChannelModel
from roadword.harness.network.delivery_histogram import DeliveryHistogram
from roadword.harness.network.fading import FadingModel
from roadword.harness.network.urban import load_buildings
from roadword.harness.routing.router_factory import create_shared_router
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job
from roadword.node.gossip.frames import LINK_BYTES
from roadword.node.gossip.ranking.features import RankingContext
from roadword.node.gossip.strategies.strategy import BroadcastPlan, DisseminationStrategy
from roadword.node.roads.city import generate_city
from roadword.node.roads.sketch import sketch_map
from roadword.node.roads.sources import open_map

RING_M, RING_JUNCTIONS = 6000, 60  # a ring has no ends, where the load would be lower
BEACON_BYTES = 190  # with all headers
PROBE_COUNT = 60
DISTANCES_M = (100, 150, 200, 250, 300, 350)


class HighwayResult(NamedTuple):
    delivery_ratios: tuple[float, ...]  # at DISTANCES_M
    busy_ratio: float


# By vehicles per km and beacon rate. Simulated by Sepulcre, Gonzalez-Martin, Gozalvez, Molina-Masegosa and
# Coll-Perales, IEEE Transactions on Vehicular Technology, 2021, doi:10.1109/TVT.2021.3124708.
PUBLISHED = {
    (60, 10): HighwayResult((0.963, 0.928, 0.852, 0.628, 0.297, 0.091), 0.103),
    (120, 10): HighwayResult((0.937, 0.876, 0.767, 0.537, 0.247, 0.074), 0.200),
    (120, 25): HighwayResult((0.811, 0.662, 0.481, 0.281, 0.114, 0.031), 0.443),
}


class LosslessModel(ChannelModel):
    """The simplest user's model, to measure the cost of calling and validating one."""

    def deliver_frames(self, now_ms: int, senders: list[int], sizes: list[int], positions_m: Any) -> Any:
        distances_m = np.linalg.norm(positions_m[senders, None] - positions_m, axis=2)
        return [np.flatnonzero(row <= self.scenario.node.range_m) for row in distances_m]


class SlottedStrategy(DisseminationStrategy):
    """Sends a short frame once a second in a slot of its own, to measure the cost of short steps."""

    jitter_fraction = 0.0
    _has_slot = False

    def plan_broadcast(self, context: RankingContext, neighbour_count: int) -> BroadcastPlan:
        had_slot, self._has_slot = self._has_slot, True
        return BroadcastPlan([], b"slot", 1.0 if had_slot else (1 + context.salt % 100) / 100)


def run(data_directory: Path | None) -> Iterator[Timing]:
    """Yield the errors against PUBLISHED, and the cost of whole runs. `urban` needs `data_directory`."""
    for (density, rate_hz), published in PUBLISHED.items():
        for as_background in False, True:
            actual = simulate_highway(density, rate_hz, as_background, 20_000)
            label = f"{density} per km, {rate_hz} Hz, {'background' if as_background else 'nodes'}"
            error = np.abs(np.subtract(actual.delivery_ratios, published.delivery_ratios)).max()
            note = " ".join(f"{ratio:.3f}" for ratio in actual.delivery_ratios)
            yield Timing(label, float(error), "largest delivery error", note=note)
            error = abs(actual.busy_ratio - published.busy_ratio)
            yield Timing(label, error, "busy ratio error", note=f"{actual.busy_ratio:.3f}")
    for name in ("chicago_loop.osm.pbf", "bad_hersfeld.osm.gz") if data_directory else ():
        if data_directory and (path := data_directory / "maps" / name).exists():
            for policy in "roadword", "paper":
                yield from compare_costs(path, policy, 100, 5, {"urban": {"model": "urban"}})
    fading = {"model": "fading"}
    variants: dict[str, dict[str, Any]] = {
        "fading": fading,
        "fading, OCB": fading | {"ocb": True},
        "fading, 10 others per km": fading | {"background": {"vehicles_per_km": 10}},
        "10 ms steps": {"step_ms": 10},
        "a user's model": {"model": f"{__name__}:{LosslessModel.__name__}"},
        "FadingModel as a user's model": {"model": f"{FadingModel.__module__}:{FadingModel.__name__}"},
    }
    yield from compare_costs(None, "roadword", 100, 5, variants)
    yield from compare_costs(None, "paper", 100, 5, {"fading": fading})
    yield from compare_costs(None, "roadword", 500, 1, {"fading": fading})
    yield from compare_costs(None, f"{__name__}:SlottedStrategy", 100, 2, {"10 ms steps": {"step_ms": 10}})


def simulate_highway(vehicles_per_km: int, rate_hz: int, as_background: bool, frames: int) -> HighwayResult:
    """Send about `frames` beacons on a ring road under `fading`, with its default settings.

    Every vehicle is a node; or, with `as_background`, a few nodes each send one beacon a second among them.
    """
    angles = np.linspace(0, 2 * math.pi, RING_JUNCTIONS, endpoint=False)
    junctions_m = RING_M / (2 * math.pi) * np.column_stack([np.cos(angles), np.sin(angles)])
    roads = sketch_map(dict(enumerate(map(tuple, junctions_m))), one_way=[[*range(RING_JUNCTIONS), 0]])
    node_count, step_ms = vehicles_per_km * RING_M // 1000, 1000 // rate_hz
    background = {"vehicles_per_km": vehicles_per_km * as_background, "rate_hz": rate_hz}
    if as_background:
        node_count, step_ms = PROBE_COUNT, 1000
    settings = {"model": "fading", "step_ms": step_ms, "background": background}
    channel = Channel(load_scenario("calm", vehicles=node_count, channel=settings), roads, 1)
    histogram, rng = DeliveryHistogram(channel.model.max_distance_m), np.random.default_rng(1)
    senders, sizes = list(range(node_count)), [BEACON_BYTES - LINK_BYTES] * node_count
    duration_ms = math.ceil(frames / node_count) * step_ms
    for now_ms in range(0, duration_ms, step_ms):
        positions_m = draw_road_positions_m(roads, node_count, rng)
        histogram.record_frames(
            senders, channel.deliver_frames(now_ms, senders, sizes, positions_m), positions_m
        )
    attempts, receptions = histogram.counts[:, [histogram.distances_m.index(d) for d in DISTANCES_M]]
    busy_ratio = channel.model.busy_us / (1000 * duration_ms * node_count)
    busy_ratio += channel.model.get_background_busy_ratio(positions_m)
    return HighwayResult(tuple((receptions / attempts).tolist()), busy_ratio)


def compare_costs(
    map_path: Path | None, policy: str, vehicles: int, minutes: float, variants: dict[str, dict[str, Any]]
) -> Iterator[Timing]:
    """Yield the CPU time of `incidents` under each `[channel]` table of `variants`, beside that of `disc`."""
    router = create_shared_router(open_map(map_path, main_only=True) if map_path else generate_city())

    def measure_cpu_s(channel: dict[str, Any], vehicle_count: int = vehicles) -> float:
        options = {"map": map_path and str(map_path), "vehicles": vehicle_count, "minutes": minutes}
        load_buildings.cache_clear()
        start_s = time.process_time()
        run_job(router, Job(load_scenario("incidents", channel=channel, **options), policy, 1))
        return time.process_time() - start_s

    measure_cpu_s({}, 2)  # a warm-up for imports and the router
    disc_s = measure_cpu_s({})
    for name, channel in variants.items():
        note = f"{minutes} minutes on {map_path.name if map_path else 'the generated city'}"
        label = f"{name}, {policy.rpartition(':')[2]}, {vehicles} vehicles"
        yield Timing(label, measure_cpu_s(channel), "CPU s", "disc", disc_s, note)
