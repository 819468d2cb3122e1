import numpy as np
import pytest

from roadword.harness.mobility.traffic_state import TrafficState
from roadword.harness.scenario import load_scenario


def test_accident_slows_70_percent_of_highway_segments(router):
    roads, traffic_state = router.roads, TrafficState(router, load_scenario("accident"), 1)
    traffic_state.advance(0)
    slowdown = traffic_state.times_s / roads.free_flow_s
    assert set(slowdown[~roads.is_highway]) == {1}
    assert (slowdown == 8).sum() == round(0.7 * roads.is_highway[roads.largest_component].sum())


def test_incident_process_is_stationary_from_the_start(router):
    scenario, roads, slowed_m = load_scenario("incidents"), router.roads, []
    for seed in range(10):
        traffic_state = TrafficState(router, scenario, seed)
        for minute in (0, 30, 60):
            traffic_state.advance(minute * 60_000)
            slowed_m.append((traffic_state.times_s / roads.free_flow_s - 1) / 7 @ roads.length_m)
    # Incidents overlap on this small map, so slightly less than 6 km is congested.
    assert np.mean(slowed_m) == pytest.approx(5300, abs=700)
    assert np.mean(slowed_m[::3]) == pytest.approx(5300, abs=1200)


def test_recurring_congestion_repeats_each_period(router):
    traffic_state = TrafficState(router, load_scenario("recurring", recurring={"places": 5}), 1)
    jammed = []
    for minute in range(120):
        traffic_state.advance(minute * 60_000)
        jammed.append(traffic_state.times_s > router.roads.free_flow_s)
    periods = np.reshape(jammed, (4, 30, -1))
    assert (periods.any(axis=1) == periods[0].any(axis=0)).all()
    assert (periods[0] & periods[3]).sum() > 0.8 * periods[0].sum()
    assert 8 <= np.median(periods[1].sum(axis=0)[periods[1].any(axis=0)]) <= 12
