"""All-or-nothing traffic assignment at free flow, from a sample of trips."""

from itertools import chain

import numpy as np

from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Route, Router, trace_route

ORIGIN_COUNT, DESTINATIONS_PER_ORIGIN = 100, 50


def sample_trips(router: Router, rng: np.random.Generator) -> list[Route]:
    """Return the fastest routes of random trips, each without its origin segment."""
    roads, trips = router.roads, []
    for start in rng.choice(roads.largest_component, ORIGIN_COUNT).tolist():
        _, previous = router.compute_tree(roads.free_flow_s, start)
        destinations = rng.choice(roads.largest_component, DESTINATIONS_PER_ORIGIN).tolist()
        trips += [trace_route(previous, start, destination)[1:] for destination in destinations]
    return trips


def compute_segment_flows(roads: RoadMap, trips: list[Route]) -> Floats:
    """Return the number of `trips` that use each segment."""
    segments = np.fromiter(chain.from_iterable(trips), np.intp)
    return np.bincount(segments, minlength=len(roads)).astype(np.float64)
