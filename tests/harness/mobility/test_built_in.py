from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from roadword.harness.job import Job
from roadword.harness.mobility.built_in import BuiltInMobility
from roadword.harness.mobility.trips import count_measured_trips, generate_itinerary
from roadword.harness.scenario import Driving, Scenario
from roadword.harness.simulation import run_job
from roadword.node.roads.routing import compute_cost_s


def drive_free_flow_routes(router, scenario, seconds):
    """Drive free-flow routes, and yield the time, the mobility model and the requests of each step."""
    mobility = BuiltInMobility(router, scenario, 1)
    for now_ms in range(0, seconds * 1000, 1000):
        requests = mobility.advance(now_ms)
        yield now_ms, mobility, requests
        for index, request in requests.items():
            if request.destination is not None:
                segment = mobility.vehicles[index].route[0]
                route = router.find_route(router.roads.free_flow_s, segment, request.destination)
                mobility.set_route(index, route, now_ms)


def test_trip_takes_free_flow_time_without_congestion_or_noise(router):
    scenario, free_flow_s = (
        Scenario(vehicles=1, minutes=10, driving=Driving(noise=0)),
        router.roads.free_flow_s,
    )
    itinerary = generate_itinerary(router.roads, 1, 0)
    segments = [next(itinerary) for _ in range(count_measured_trips(router, scenario, 1, 0) + 1)]
    trips_s = [
        compute_cost_s(router.find_route(free_flow_s, *ends), free_flow_s) for ends in pairwise(segments)
    ]
    assert sum(trips_s[:-1]) < 500 <= sum(trips_s)
    assert run_job(router, Job(scenario, "oracle", 1)).metrics["trip_s"] == pytest.approx(
        np.mean(trips_s), abs=0.02
    )


def test_junction_queues_increase_trip_times_and_regret(router):
    free, queued = (
        run_job(
            router,
            Job(Scenario(vehicles=60, minutes=4, driving=Driving(queue_headway_s=headway_s)), "none", 1),
        )
        for headway_s in (0, 30)
    )
    assert queued.metrics["trip_s"] > 1.1 * free.metrics["trip_s"]
    assert queued.metrics["regret_s"] > free.metrics["regret_s"] + 1


def test_true_times_include_the_mean_junction_delay(router):
    roads, entered, delays_s = router.roads, {}, defaultdict(list)
    scenario = Scenario(vehicles=60, minutes=1, driving=Driving(noise=0, wait_share=0.5))
    for now_ms, mobility, requests in drive_free_flow_routes(router, scenario, 900):
        for index, request in requests.items():
            for time_ms, position in request.positions:
                if index in entered:
                    since_ms, segment = entered.pop(index)
                    mean_s = round(mobility.get_true_times_s(now_ms)[segment] - roads.free_flow_s[segment], 3)
                    delays_s[mean_s].append((time_ms - since_ms) / 1000 - roads.free_flow_s[segment])
                    assert not (mean_s and roads.is_highway[segment])
                if position.offset_m == 0:
                    entered[index] = time_ms, position.segment
    assert set(delays_s) == {0, 7.5} and max(delays_s[0]) < 0.001
    assert np.mean(delays_s[7.5]) == pytest.approx(7.5, abs=0.6)
    assert np.mean(np.array(delays_s[7.5]) > 0.001) == pytest.approx(0.5, abs=0.04)
    assert 29 < max(delays_s[7.5]) < 30.001


def test_stopping_vehicles_stop_every_400_m_and_are_not_measured(router):
    scenario = Scenario(vehicles=10, minutes=1, driving=Driving(stopping_share=0.1))
    track_m = []
    for now_ms, mobility, _ in drive_free_flow_routes(router, scenario, 1800):
        track_m.append(mobility.get_positions_m(now_ms))
    assert [vehicle.measured_trip_count > 0 for vehicle in mobility.vehicles] == [True] * 9 + [False]
    moved_m = np.linalg.norm(np.diff(track_m, axis=0), axis=2)
    assert (moved_m[:, :9] > 0).all()
    edges = np.flatnonzero(np.diff(moved_m[:, 9] == 0, prepend=False))
    dwell_times_s = edges[1::2] - edges[: len(edges) // 2 * 2 : 2]
    assert len(dwell_times_s) > 15 and 19 <= dwell_times_s.min() < dwell_times_s.max() <= 60
    assert np.diff(np.cumsum(moved_m[:, 9])[edges[::2]]) == pytest.approx(400, rel=0.06)
