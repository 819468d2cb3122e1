"""Estimates for the steps without a report, from a real node."""

import numpy as np
import pytest

from roadword.node.advisor.history import Site
from roadword.node.gossip.reports import Kind
from roadword.node.gossip.settings import Role
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roadside.readings import Measurements

FREE_FLOW_S = 40  # of `network.short`


class UnitFixture:
    def __init__(self, network, directory, policy="roadword"):
        self.network, self.site, self.measurements = network, Site.create(directory), Measurements()
        self.node, self.time_s = network.create_node(policy=load_policy(policy), role=Role.ROADSIDE), 0

    def receive_report(self, segment, travel_s, age_s=0, **fields):
        report = self.network.create_report(segment, travel_s, self.time_s - age_s, **fields)
        self.advance_clock(10, [report])

    def advance_clock(self, duration_s, reports=(), has_neighbour=True):
        network, site = self.network, self.site
        for time_s in range(self.time_s, self.time_s + duration_s, 10):
            now, now_s = network.get_timestamp(time_s), network.start_s + time_s
            if has_neighbour:
                self.node.receive_frames(now, [network.create_frame(reports, time_s)])
            self.node.handle_timer(now)
            self.measurements.estimates.sample_node(site.grid, self.node, now)
            site.append(self.measurements.readings(site.grid, reports, now_s), now_s)
        self.time_s += duration_s

    def read_values(self):
        """Return the values of the last variable."""
        return self.site.values()[:, -1].tolist()


@pytest.fixture
def unit(network, tmp_path):
    unit = UnitFixture(network, tmp_path)
    unit.advance_clock(10)
    return unit


def test_mean_is_unbiased_when_only_congestion_is_reported(unit, network):
    unit.receive_report(network.end, 10)
    unit.advance_clock(3260)
    unit.receive_report(network.short, 5 * FREE_FLOW_S)
    unit.advance_clock(20)
    unit.receive_report(network.short, FREE_FLOW_S)
    for _ in range(12):
        unit.receive_report(network.end, 10)
        unit.advance_clock(290)
    true_times_s = [FREE_FLOW_S] * 10 + [5 * FREE_FLOW_S] + [FREE_FLOW_S] * 12
    values = unit.read_values()[:23]
    assert values == pytest.approx(true_times_s, rel=0.2)  # the ordinary part of the delay decays slowly
    assert np.mean(values) == pytest.approx(np.mean(true_times_s), rel=0.05)


def test_late_report_replaces_estimate(unit, network):
    unit.receive_report(network.short, 41)
    unit.advance_clock(900)
    assert unit.read_values() == [41, *[pytest.approx(FREE_FLOW_S, rel=0.1)] * 2]
    unit.receive_report(network.short, 60, age_s=500)
    unit.advance_clock(300)
    assert unit.read_values()[:2] == [41, 60]


@pytest.mark.parametrize("has_neighbour, step_count", [(False, 2), (True, 13)])
def test_steps_without_vehicles_stay_missing(unit, network, has_neighbour, step_count):
    """A neighbour that sends no vehicle's report is another roadside unit."""
    unit.receive_report(network.short, FREE_FLOW_S)
    unit.advance_clock(2 * 3600, has_neighbour=has_neighbour)
    assert np.isfinite(unit.read_values()).sum() <= step_count


def test_forecast_is_not_stored(unit, network):
    unit.receive_report(network.short, FREE_FLOW_S)
    unit.advance_clock(900)
    unit.node.forecast(network.get_timestamp(unit.time_s), network.short, 5 * FREE_FLOW_S, 5)
    unit.advance_clock(600)
    assert unit.node.travel_times_s[network.short] > 2 * FREE_FLOW_S
    assert unit.read_values() == pytest.approx([FREE_FLOW_S] * 5, rel=0.1)


def test_stuck_vehicle_raises_estimate_under_a_forecast(unit, network):
    unit.receive_report(network.short, FREE_FLOW_S)
    unit.advance_clock(280)
    unit.receive_report(network.short, 5 * FREE_FLOW_S, kind=Kind.STUCK)
    expected_s = unit.node.travel_times_s.tolist()
    unit.node.forecast(network.get_timestamp(unit.time_s), network.short, 10 * FREE_FLOW_S, 5)
    assert unit.node.compute_times_without_forecasts_s().tolist() == pytest.approx(expected_s, rel=0.02)
    unit.advance_clock(300)
    assert unit.read_values()[1] > 2 * FREE_FLOW_S


def test_policy_without_expected_times_stores_only_reports(network, tmp_path):
    unit = UnitFixture(network, tmp_path, "paper")
    unit.receive_report(network.short, 50)
    unit.advance_clock(900)
    assert unit.read_values() == [50]
