"""Incidents in the simulated network, and the effect of each intervention."""

from typing import NamedTuple

import numpy as np

from roadword.harness.interventions import grid_network as network

CAUSES = ("crash", "roadworks", "signal fault", "event crowd")
INTERVENTIONS = ("do nothing", "diversion", "signal timing", "traffic officers")
NO_ACTION, DIVERSION, SIGNAL_TIMING, OFFICERS = INTERVENTIONS
DECISION_MIN = 15  # from an incident's start to the intervention
SLOTS_MIN = (420, 720, 1020)  # one incident starts in each daily slot, so that none overlap
SLOT_MIN = 300
SATURATION = 56.0  # saturation flow, in vehicles per minute of green
INCIDENT_LINKS = tuple(network.LINKS.index(link) for link in ((5, 6), (10, 9), (9, 5), (6, 10)))
COMPLIANCE = 0.6  # the fraction of drivers who follow a diversion


class Incident(NamedTuple):
    day: int
    start_min: int
    end_min: int
    cause: str
    links: tuple[int, ...]  # the affected links
    strength: float  # from 0 to 1
    venue: int = -1


class RoadState(NamedTuple):
    """Link capacities in vehicles per minute, turn fractions, and trips in addition to the base demand."""

    capacity: network.Floats
    turns: network.Floats
    trips: network.Floats


def sample_incident(day: int, slot: int, rng: np.random.Generator, cause: str = "") -> Incident:
    """Sample an incident in `slot` of `day`, with a random cause unless `cause` is set."""
    cause = cause or str(rng.choice(CAUSES, p=(0.17, 0.1, 0.33, 0.4)))
    start_min = SLOTS_MIN[slot] + 5 * int(rng.integers(0, 19))
    end_min = start_min + 5 * int(rng.integers(12, 19) if cause == "roadworks" else rng.integers(7, 16))
    links: tuple[int, ...] = (int(rng.choice(INCIDENT_LINKS)),)
    venue = -1
    if cause == "signal fault":
        links = _get_approaches(int(rng.choice(network.CENTRE)))
    if cause == "event crowd":
        venue = int(rng.choice(network.VENUES))
        links = (int(np.flatnonzero((venue == network.TAILS) & np.isin(network.HEADS, network.CENTRE))[0]),)
    return Incident(day, start_min, end_min, cause, links, rng.random(), venue)


def create_road_state(incident: Incident | None = None, intervention: str = NO_ACTION) -> RoadState:
    """Return the road state under `incident` and `intervention`.

    An intervention acts regardless of the cause.
    """
    green = np.full(len(network.LINKS), 0.5)
    saturation, bottleneck = np.full(len(network.LINKS), SATURATION), np.full(len(network.LINKS), np.inf)
    turns, trips = network.compute_turn_fractions(), np.zeros_like(network.create_trip_matrix())
    if incident:
        links, strength = list(incident.links), incident.strength
        approaches = list(_get_approaches(int(network.HEADS[links[0]])))
        if incident.cause == "crash":
            bottleneck[links] = 6 - 4 * strength
        elif incident.cause == "roadworks":
            bottleneck[links] = 10.5 - 3 * strength
        elif incident.cause == "signal fault":
            saturation[links] *= 0.3 - 0.14 * strength
        else:
            trips[incident.venue] = (5 + 2 * strength) * (np.array(network.ZONES) != incident.venue)
        if intervention == DIVERSION:  # avoids the first affected link
            turns = (1 - COMPLIANCE) * turns + COMPLIANCE * network.compute_turn_fractions((links[0],))
        elif intervention == SIGNAL_TIMING:  # moves green time from the cross street
            is_parallel = network.EAST_WEST[approaches] == network.EAST_WEST[links[0]]
            green[approaches] = np.where(is_parallel, 0.75, 0.25)
        elif intervention == OFFICERS:  # less capacity than working signals, more than failed ones
            saturation[approaches] = 0.6 * SATURATION
    return RoadState(np.minimum(green * saturation, bottleneck).astype(np.float32), turns, trips)


def choose_intervention(queue_growth: float, rng: np.random.Generator) -> str:
    """Sample an operator's response. The probability of intervening increases with `queue_growth`."""
    if rng.random() > min(0.95, 0.4 + queue_growth / 400):
        return NO_ACTION
    return str(rng.choice(INTERVENTIONS[1:], p=(0.4, 0.3, 0.3)))


def _get_approaches(junction: int) -> tuple[int, ...]:
    return tuple(np.flatnonzero(junction == network.HEADS).tolist())
