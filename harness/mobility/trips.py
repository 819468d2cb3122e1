"""Each vehicle's random destinations."""

from collections.abc import Iterator
from itertools import pairwise
from weakref import WeakKeyDictionary

from roadword.harness.scenario import Scenario
from roadword.harness.seeding import create_generator
from roadword.node.common.errors import RoadwordError
from roadword.node.parking.kerbs import has_kerb
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router, compute_cost_s

FREE_FLOW_FRACTION = 5 / 6  # of the scenario's minutes; the rest is a margin for congestion

_trip_counts: WeakKeyDictionary[Router, dict[tuple[int, int, float, bool], int]] = WeakKeyDictionary()


def check_drivable(roads: RoadMap, name: str | None = None) -> None:
    """Raise RoadwordError, naming the map `name`, if no trip is possible on `roads`."""
    if len(roads.largest_component) < 2:
        raise RoadwordError(f"{name or 'the map'}: no trips, since no two segments are mutually reachable")


def generate_itinerary(roads: RoadMap, seed: int, index: int, needs_kerb: bool = False) -> Iterator[int]:
    """Yield the start segment of vehicle `index`, then an infinite sequence of destinations.

    With `needs_kerb`, none is a highway or a ramp.
    """
    check_drivable(roads)
    segments = (
        roads.largest_component[has_kerb(roads, roads.largest_component)]
        if needs_kerb
        else roads.largest_component
    )
    if len(segments) < 2:
        raise RoadwordError(f"parking needs two mutually reachable streets, and the map has {len(segments)}")
    rng, previous = create_generator(seed, "trips", index), -1
    while True:
        for segment in rng.choice(segments, 32).tolist():
            if segment != previous:
                yield segment
                previous = segment


def count_measured_trips(router: Router, scenario: Scenario, seed: int, index: int) -> int:
    """Return how many trips of vehicle `index` the metrics include.

    The count is independent of the policy.
    """
    if index >= scenario.measured_vehicle_count:
        return 0
    needs_kerb = bool(scenario.parking)
    cache, key = _trip_counts.setdefault(router, {}), (seed, index, scenario.minutes, needs_kerb)
    if key not in cache:
        remaining_s, count = scenario.minutes * 60 * FREE_FLOW_FRACTION, 0
        trips = pairwise(generate_itinerary(router.roads, seed, index, needs_kerb))
        free_flow_s = router.roads.free_flow_s
        while remaining_s > 0:
            remaining_s -= compute_cost_s(router.find_route(free_flow_s, *next(trips)), free_flow_s)
            count += 1
        cache[key] = count
    return cache[key]
