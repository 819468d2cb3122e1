"""The true travel time of each segment, from measurements, accidents, incidents and recurring congestion."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from roadword.harness.days import Day, list_days
from roadword.harness.measured.loading import load_measured_times
from roadword.harness.mobility.traffic_assignment import compute_segment_flows, sample_trips
from roadword.harness.scenario import Incidents, Recurring, Scenario
from roadword.harness.seeding import create_generator
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.routing import Router

type Congestion = tuple[list[int], list[float]]  # segments, and the slowdown factor of each


class Incident(NamedTuple):
    start_ms: float
    end_ms: float
    segments: list[int]
    slowdowns: list[float]


class TrafficState:
    def __init__(self, router: Router, scenario: Scenario, seed: int, day: Day | None = None) -> None:
        """Incidents depend on `day`, by default the first. Other congestion is the same on every day."""
        roads = self._roads = router.roads
        day = day or list_days(scenario, seed)[0]
        self._start_ms = day.start_ms
        self._measured_times = load_measured_times(scenario.measured, roads) if scenario.measured else None
        highways = roads.largest_component[roads.is_highway[roads.largest_component]]
        count = round(scenario.accident.highway_share * len(highways))
        self._permanent_slowdowns = np.ones(len(roads))
        affected = create_generator(seed, "accident").permutation(highways)[:count]
        self._permanent_slowdowns[affected] = scenario.accident.slowdown
        self._incident_stream = heapq.merge(
            _generate_incidents(router, scenario.incidents, day.seed),
            *_create_recurring_streams(router, scenario.recurring, seed),
            key=attrgetter("start_ms"),
        )
        self._next_incident = next(self._incident_stream, None)
        self._active: list[Incident] = []
        self._change_ms = -math.inf
        self.times_s: Floats = roads.free_flow_s  # replaced on a change, never modified in place

    def advance(self, now_ms: int) -> None:
        """Update `times_s` for `now_ms`, which must not decrease."""
        if now_ms < self._change_ms:
            return
        while self._next_incident and self._next_incident.start_ms <= now_ms:
            self._active.append(self._next_incident)
            self._next_incident = next(self._incident_stream)
        self._active = [incident for incident in self._active if incident.end_ms > now_ms]
        slowdown = self._permanent_slowdowns.copy()
        for incident in self._active:
            np.maximum.at(slowdown, incident.segments, incident.slowdowns)
        base_s, next_row_ms = self._roads.free_flow_s, math.inf
        if self._measured_times:
            base_s = self._measured_times.get_times_s(self._start_ms + now_ms)
            next_row_ms = self._measured_times.get_next_change_ms(self._start_ms + now_ms) - self._start_ms
        self.times_s = base_s * slowdown
        next_start_ms = self._next_incident.start_ms if self._next_incident else math.inf
        self._change_ms = min([next_row_ms, next_start_ms, *(incident.end_ms for incident in self._active)])


def _generate_incidents(router: Router, settings: Incidents, seed: int) -> Iterator[Incident]:
    """Yield an infinite Poisson process of incidents, started early enough to be stationary at time 0."""
    if not settings.count:
        return
    rng = create_generator(seed, "incidents")
    sample_congestion = _create_congestion_sampler(router, settings, rng)
    min_ms, max_ms = settings.min_minutes * 60_000, settings.max_minutes * 60_000
    start_ms = -max_ms
    while True:
        start_ms += rng.exponential((min_ms + max_ms) / 2 / settings.count)
        congestion = sample_congestion()
        yield Incident(start_ms, start_ms + rng.uniform(min_ms, max_ms), *congestion)


def _create_recurring_streams(router: Router, settings: Recurring, seed: int) -> list[Iterator[Incident]]:
    """Return an infinite stream of incidents for each location."""
    if not settings.places:
        return []
    sample_congestion = _create_congestion_sampler(router, settings, create_generator(seed, "recurring"))

    def generate_recurrences(congestion: Congestion, rng: np.random.Generator) -> Iterator[Incident]:
        period, jitter = settings.period_minutes, settings.jitter_minutes
        for minute in itertools.count(rng.uniform(-2 * period, -period), period):
            start_jitter, end_jitter = rng.uniform(-jitter, jitter, 2).tolist()
            start_minute, end_minute = minute + start_jitter, minute + settings.jam_minutes + end_jitter
            yield Incident(start_minute * 60_000, end_minute * 60_000, *congestion)

    rngs = [create_generator(seed, "returns", index) for index in range(settings.places)]
    return [generate_recurrences(sample_congestion(), rng) for rng in rngs]


def _create_congestion_sampler(
    router: Router, settings: Incidents | Recurring, rng: np.random.Generator
) -> Callable[[], Congestion]:
    """Return a function that samples a location, weighted by free-flow traffic times length."""
    roads = router.roads
    flows = compute_segment_flows(roads, sample_trips(router, rng))
    weights = np.cumsum(flows * roads.length_m)

    def sample_congestion() -> Congestion:
        first = int(np.searchsorted(weights, rng.random() * weights[-1], side="right"))
        covered = _compute_coverage(roads, flows, first, settings.length_m)
        return list(covered), [1 + (settings.slowdown - 1) * fraction for fraction in covered.values()]

    return sample_congestion


def _compute_coverage(roads: RoadMap, flows: Floats, segment: int, length_m: float) -> dict[int, float]:
    """Return the fraction of each segment covered by `length_m`, from `segment` along the highest flow."""
    covered: dict[int, float] = {}
    while length_m > 0:
        covered[segment] = min(1.0, length_m / roads.length_m.item(segment))
        length_m -= roads.length_m.item(segment)
        successors = [index for index in roads.get_successors(segment).tolist() if index not in covered]
        if not successors:
            break
        segment = max(successors, key=flows.item)
    return covered
