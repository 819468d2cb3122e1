"""Loads the paper's two regions and runs the learning experiments on them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from roadword.harness.experiments.experiment import open_drivable_map
from roadword.harness.experiments.process_pool import ProgressCallback
from roadword.harness.reproduce.generator import Region
from roadword.harness.reproduce.learning import LearningResults, run_learning
from roadword.harness.results import GENERATED_MAP, Experiment
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.city import generate_city
from roadword.node.roads.network import RoadMap

VEHICLE_COUNTS = (100, 250)  # per epoch, on the smaller region and the larger
LARGER_CITY_BLOCKS = 48
POLICIES = ("paper", "trafficinfo", "random")

type ProgressFactory = Callable[[str], AbstractContextManager[ProgressCallback]]


@dataclass(frozen=True)
class RegionMap:
    name: str
    source: str | None  # None for a generated city
    roads: RoadMap


@dataclass(frozen=True)
class Reproduction:
    region_maps: list[RegionMap]  # the smaller first
    mean_trips_s: list[float]
    epochs: int
    draws: int
    seed: int
    learning: LearningResults
    experiment: Experiment | None


def open_region_maps(maps: Sequence[str]) -> list[RegionMap]:
    """Open the two `maps`, or generate two cities if it is empty. Return the smaller first."""
    if not maps:
        larger = RegionMap(f"larger {GENERATED_MAP}", None, generate_city(1, LARGER_CITY_BLOCKS))
        return [RegionMap(GENERATED_MAP, None, generate_city()), larger]
    if len(maps) != len(VEHICLE_COUNTS):
        raise RoadwordError(f"--map must be passed twice, or omitted for generated cities; got {len(maps)}")
    region_maps = [RegionMap(Path(source).name, source, open_drivable_map(source)) for source in maps]
    return sorted(region_maps, key=lambda region_map: len(region_map.roads.largest_component))


def run_learning_experiments(
    region_maps: list[RegionMap], epochs: int, draws: int, seed: int, show_progress: ProgressFactory
) -> Reproduction:
    """Run `draws` draws of `epochs` epochs on each of `region_maps`, without the dissemination comparison."""
    regions = []
    for index, (region_map, vehicle_count) in enumerate(zip(region_maps, VEHICLE_COUNTS, strict=True)):
        with show_progress(f"Planning trips on {region_map.name}") as progress:
            regions.append(Region(region_map.roads, vehicle_count, epochs, [seed, index], progress))
    with show_progress("Learning") as progress:
        learning = run_learning(regions, draws, seed, progress)
    trips_s = [region.mean_trip_s for region in regions]
    return Reproduction(region_maps, trips_s, epochs, draws, seed, learning, None)
