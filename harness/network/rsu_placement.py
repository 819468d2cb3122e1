"""Places roadside units by greedy maximum coverage of free-flow trips."""

from itertools import chain

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

from roadword.harness.mobility.point_snapping import compute_segment_ends_m
from roadword.harness.mobility.traffic_assignment import compute_segment_flows, sample_trips
from roadword.harness.seeding import create_generator
from roadword.node.roads.network import Floats
from roadword.node.roads.routing import Router

MAX_CANDIDATES = 2000  # the ends of the busiest segments
REPEAT_DISCOUNT = 0.5  # multiplies a trip's utility for each RSU that covers it
MIN_SPACING_RANGES = 2.0  # so that no two RSUs cover the same road


def select_rsu_segments(router: Router, count: int, range_m: float, existing_m: Floats) -> list[int]:
    """Return `count` segments whose ends, with `existing_m`, cover the most trips, for any seed."""
    roads = router.roads
    trips, all_ends_m = sample_trips(router, create_generator(0, "siting")), compute_segment_ends_m(roads)
    flows = compute_segment_flows(roads, trips)
    busiest = np.argsort(-flows, kind="stable")[: min(MAX_CANDIDATES, len(roads.largest_component))]
    sites_m = np.concatenate([existing_m, all_ends_m[busiest]])
    in_range = _build_incidence(cKDTree(all_ends_m).query_ball_point(sites_m, range_m).tolist(), len(roads))
    coverage = (in_range @ _build_incidence(trips, len(roads)).T).astype(np.bool_).astype(np.float64)
    utilities, overlap_counts = np.ones(len(trips)), np.zeros(len(sites_m))
    selected: list[int] = []
    for iteration in range(len(existing_m) + count):
        site = iteration
        if iteration >= len(existing_m):
            site = int(np.lexsort((-np.asarray(coverage @ utilities), overlap_counts))[0])
            selected.append(busiest.item(max(site - len(existing_m), 0)))
        utilities[coverage[[site]].indices] *= REPEAT_DISCOUNT
        overlap_counts += np.hypot(*(sites_m - sites_m[site]).T) < MIN_SPACING_RANGES * range_m
    return selected


def _build_incidence(members: list[list[int]], column_count: int) -> csr_array[np.float64, tuple[int, int]]:
    columns = np.fromiter(chain.from_iterable(members), np.intp)
    starts = np.cumsum([0, *map(len, members)])
    return csr_array((np.ones(len(columns)), columns, starts), shape=(len(members), column_count))
