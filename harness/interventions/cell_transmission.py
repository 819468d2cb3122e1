"""A cell transmission model with one cell per link and a time step of one minute.

Vehicles retain their destinations and cannot enter a full link. Blocked vehicles occupy their own link and
its green time, so queues spill back. Vehicles that cannot enter the network queue outside it, and their delay
counts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from roadword.harness.interventions import grid_network as network
from roadword.harness.interventions import incidents
from roadword.harness.interventions.incidents import Incident
from roadword.node.common.jit import jit_kernel

LINK_STORAGE = 150.0  # vehicles on a full link
MAX_INFLOW = 90.0  # vehicles per minute at one junction
STEP_MIN = 5  # sensor interval; incidents start and end on its multiples


class TrafficResult(NamedTuple):
    vehicles: network.Floats  # days x minutes: on links or queued; the sum is the total travel time
    outflow: network.Floats  # days x steps x links: vehicles that left the link
    spent_min: network.Floats  # days x steps x links: vehicle-minutes on the link


def simulate_traffic(
    demand: network.Floats,
    schedule: Iterable[Incident],
    choose_intervention: Callable[[Incident, float], str],
) -> TrafficResult:
    """Simulate `demand` (days x minutes x zones, as a fraction of peak trips) with the incidents in
    `schedule`.

    `choose_intervention` receives an incident and the growth in the vehicle count since its start.
    """
    days, links = len(demand), len(network.LINKS)
    normal = incidents.create_road_state()
    changes = defaultdict(list)
    for incident in schedule:
        for minute in (incident.start_min, incident.start_min + incidents.DECISION_MIN, incident.end_min):
            changes[minute].append(incident)
    capacity, turns, extra = (np.repeat(part[None], days, axis=0) for part in normal)
    on_link, waiting = np.zeros(turns.shape), np.zeros(extra.shape)
    vehicles = np.zeros((days, 1440), np.float32)
    outflow, spent_min = np.zeros((2, days, 1440 // STEP_MIN, links), np.float32)
    trips = network.create_trip_matrix()
    topology = (network.TAILS.copy(), network.HEADS.copy(), np.array(network.ZONES), trips)
    for minute in range(0, 1440, STEP_MIN):
        for incident in changes.get(minute, ()):
            day, changed = incident.day, normal
            if minute == incident.start_min:
                changed = incidents.create_road_state(incident)
            elif minute < incident.end_min:
                queue_growth = vehicles[day, minute - 1] - vehicles[day, incident.start_min]
                action = choose_intervention(incident, float(queue_growth))
                changed = incidents.create_road_state(incident, action)
            capacity[day], turns[day], extra[day] = changed
        roads, outputs = (capacity, turns, extra), (vehicles, outflow, spent_min)
        _advance_step(minute, topology, demand, roads, on_link, waiting, outputs)
    return TrafficResult(vehicles, outflow, spent_min)


@jit_kernel
def _advance_step(
    first: int, topology: Any, demand: Any, roads: Any, on_link: Any, waiting: Any, out: Any
) -> None:
    """Advance all days by STEP_MIN.

    `on_link` is days x links x zones; `waiting` is days x junctions x zones.
    """
    tails, heads, origins, trips = topology
    capacity, turns, extra = roads
    vehicles, outflow, spent_min = out
    (days, links, zones), junctions = on_link.shape, waiting.shape[1]
    load, sending, entering = np.zeros(links), np.zeros(links), np.zeros(junctions)
    arriving, admitted = np.zeros((junctions, zones)), np.zeros((junctions, zones))
    receiving = np.zeros(links)
    for day in range(days):
        for minute in range(first, first + STEP_MIN):
            # Sending flow at each junction: new trips, and each link's discharge up to its capacity.
            for origin, junction in enumerate(origins):
                queued = 0.0
                for zone in range(zones):
                    new_trips = (
                        trips[junction, zone] * demand[day, minute, origin] + extra[day, junction, zone]
                    )
                    waiting[day, junction, zone] += new_trips
                    queued += waiting[day, junction, zone]
                entering[junction] = min(1.0, MAX_INFLOW / (queued + 1e-9))
                vehicles[day, minute] += queued
            for junction in range(junctions):
                for zone in range(zones):
                    arriving[junction, zone] = waiting[day, junction, zone] * entering[junction]
                    admitted[junction, zone] = 1.0
            for link in range(links):
                load[link] = 0.0
                for zone in range(zones):
                    load[link] += on_link[day, link, zone]
                sending[link] = min(1.0, capacity[day, link] / (load[link] + 1e-9))
                for zone in range(zones):
                    arriving[heads[link], zone] += on_link[day, link, zone] * sending[link]
                vehicles[day, minute] += load[link]
                spent_min[day, first // STEP_MIN, link] += load[link]
            # Receiving fraction of each link. Vehicles at their destination leave the network.
            for link in range(links):
                inflow = 0.0
                for zone in range(zones):
                    inflow += arriving[tails[link], zone] * turns[day, link, zone]
                receiving[link] = min(1.0, max(0.0, LINK_STORAGE - load[link]) / (inflow + 1e-9))
                for zone in range(zones):
                    admitted[tails[link], zone] -= turns[day, link, zone] * (1 - receiving[link])
            for link in range(links):
                departed = 0.0
                for zone in range(zones):
                    leaving = on_link[day, link, zone] * sending[link] * admitted[heads[link], zone]
                    joining = arriving[tails[link], zone] * turns[day, link, zone] * receiving[link]
                    on_link[day, link, zone] += joining - leaving
                    departed += leaving
                outflow[day, first // STEP_MIN, link] += departed
            for junction in origins:
                for zone in range(zones):
                    waiting[day, junction, zone] *= 1 - entering[junction] * admitted[junction, zone]
