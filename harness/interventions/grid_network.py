"""The simulated network: a grid of signalized junctions, with its demand and logit route choice."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import dijkstra

from roadword.node.advisor.history import SensorLocation

type Floats = NDArray[np.float32]
SIDE = 4
JUNCTIONS = SIDE * SIDE
LINK_M = 600
LINKS = [
    (tail, head)
    for tail in range(JUNCTIONS)
    for head in range(JUNCTIONS)
    if abs(tail // SIDE - head // SIDE) + abs(tail % SIDE - head % SIDE) == 1
]
TAILS, HEADS = np.array(LINKS).T
EAST_WEST = abs(TAILS - HEADS) == 1
CENTRE = (5, 6, 9, 10)
ZONES = (1, 2, 4, 7, 8, 11, 13, 14)  # the junctions where trips start and end
VENUES = (4, 13)
LOGIT_SCALE = 3.0  # a route that is one link longer is e^3 times less likely


def format_junction(junction: int) -> str:
    """Return the grid reference, such as "A1", of the index `junction`."""
    return f"{'ABCD'[junction % SIDE]}{junction // SIDE + 1}"


NAMES = [f"{format_junction(tail)}-{format_junction(head)}" for tail, head in LINKS]


def get_position(junction: int) -> tuple[float, float]:
    """Return the latitude and longitude of `junction`: in open water, so that it is clearly synthetic."""
    degrees = LINK_M / 111_195
    return 42.0 + junction // SIDE * degrees, -87.2 + junction % SIDE * degrees / math.cos(math.radians(42))


LOCATIONS = {NAMES[i]: SensorLocation(*get_position(a), *get_position(b)) for i, (a, b) in enumerate(LINKS)}


@cache
def compute_turn_fractions(avoided: tuple[int, ...] = ()) -> Floats:
    """Return links x zones: the fraction of vehicles at a link's tail that take it, penalizing `avoided`."""
    costs = np.where(np.isin(TAILS, CENTRE) | np.isin(HEADS, CENTRE), 1.0, 1.3)  # the centre has main roads
    costs[list(avoided)] += 5
    graph = np.zeros((JUNCTIONS, JUNCTIONS))
    graph[HEADS, TAILS] = costs
    remaining = dijkstra(graph, indices=ZONES).T
    nearer = remaining[HEADS] < remaining[TAILS]
    if not avoided:
        # West-first routing has no cyclic dependencies between links, which prevents gridlock.
        westbound = (TAILS % SIDE)[:, None] > np.array(ZONES) % SIDE
        approaching = _count_blocks(HEADS) < _count_blocks(TAILS)
        nearer = np.where(westbound, (HEADS == TAILS - 1)[:, None], approaching)
    weights = nearer * np.exp(-LOGIT_SCALE * (costs[:, None] + remaining[HEADS] - remaining[TAILS]))
    totals = np.zeros((JUNCTIONS, len(ZONES)))
    np.add.at(totals, TAILS, weights)
    return np.asarray(weights / totals[TAILS].clip(1e-12), np.float32)


def _count_blocks(junctions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return junctions x zones: the Manhattan distance in blocks."""
    rows, columns = np.divmod(junctions[:, None], SIDE)
    return np.asarray(abs(rows - np.array(ZONES) // SIDE) + abs(columns - np.array(ZONES) % SIDE))


def create_trip_matrix() -> Floats:
    """Return junctions x zones: peak demand in vehicles per minute."""
    result = np.zeros((JUNCTIONS, len(ZONES)), np.float32)
    result[list(ZONES)] = 3.3 * (1 - np.eye(len(ZONES)))
    return result


def compute_demand_profile(weekend: NDArray[np.bool_]) -> Floats:
    """Return days x minutes: demand as a fraction of the peak. `weekend` has one entry per day."""
    hours = np.arange(1440) / 60

    def gaussian(centre: float, width: float) -> NDArray[np.float64]:
        return np.asarray(np.exp(-(((hours - centre) / width) ** 2) / 2))

    weekday = 0.08 + 0.62 * gaussian(13, 5) + 0.52 * gaussian(8, 1.2) + 0.48 * gaussian(17.5, 1.4)
    return np.where(weekend[:, None], 0.08 + 0.72 * gaussian(14, 4.5), weekday).astype(np.float32)
