import numpy as np
import pytest
from support.avenue import START_S, Avenue

from roadword.node.gossip.reports import Kind
from roadword.node.roads.network import RoadType
from roadword.node.roads.sketch import find_segment_between
from roadword.node.traffic.traversal import Progress, encode_projection

SIGNAL_TIMES_S = [10, 18, 10, 34] * 9  # a wait at every second intersection; the mean is 18 s


@pytest.fixture
def avenue():
    return Avenue()


def test_incident_applies_immediately_and_decays(avenue):
    assert avenue.add_report(5, 110, 0) == pytest.approx(100, abs=5)
    now_s, later_s, much_later_s = (avenue.get_estimate_s(5, minute * 60) for minute in (0, 14, 60))
    assert now_s > 105 > later_s > 40 > much_later_s


def test_noise_and_known_incident_are_insignificant(avenue):
    assert avenue.add_report(1, 11, 0) < 1
    avenue.add_report(5, 110, 0)
    assert avenue.add_report(5, 108, 20) < 5


def test_incident_extends_along_the_road_except_to_segments_reported_free(avenue):
    avenue.add_report(4, 10, 0)
    avenue.add_report(5, 110, 1)
    times_s = [avenue.get_estimate_s(block, 1) for block in (4, 6, 7, 20)]
    side_street_s = avenue.estimator.times_s[find_segment_between(avenue.roads, 6, 106)]
    assert times_s[1] > times_s[2] > side_street_s >= times_s[0] == times_s[3] == 10


def test_free_flow_report_clears_an_incident_and_discounts_the_adjacent_one(avenue):
    avenue.add_report(5, 110, 0)
    avenue.add_report(6, 110, 0)
    assert avenue.get_estimate_s(6, 200) > 90
    assert avenue.add_report(5, 10, 200) > 80
    assert avenue.get_estimate_s(5, 200) < 15  # the ordinary part of the delay decays slowly
    assert avenue.get_estimate_s(6, 200) < 45


def test_newer_report_replaces_an_estimate_that_is_not_yet_applied():
    avenue = Avenue({"estimator.min_change_s": 5})
    avenue.advance_clock(10)
    for travel_s, time_s in (110, 0), (10, 10):
        report = avenue.create_report(5, travel_s, time_s)
        avenue.estimator.add_report(report, avenue.get_segment(5), START_S + 10)
    assert avenue.get_estimate_s(5, 10) < 15


def test_older_report_does_not_override_a_newer_one(avenue):
    avenue.add_report(5, 10, 100)
    assert avenue.add_report(5, 110, 50) == 0
    assert avenue.add_report(5, 110, 120) == 0  # its entry time precedes the free-flow report
    assert avenue.get_estimate_s(5, 120) == 10


def test_long_incidents_raise_the_expected_duration(avenue):
    inexperienced = Avenue()
    for time_s in 0, 900, 1800, 2700, 3600:
        for block in 10, 20, 30:
            avenue.add_report(block, 110, time_s)
    for instance in avenue, inexperienced:
        instance.add_report(1, 110, 3600)
    assert avenue.get_estimate_s(1, 5400) > 80 > 45 > inexperienced.get_estimate_s(1, 5400)


def test_after_false_reports_an_incident_needs_a_second_report(avenue):
    for block in range(10, 30, 2):
        avenue.add_report(block, 110, 0)
        avenue.add_report(block, 10, 30)
    avenue.add_report(1, 110, 60)
    assert avenue.get_estimate_s(1, 60) < 35
    avenue.add_report(1, 110, 90)
    assert avenue.get_estimate_s(1, 90) > 100


def test_delay_from_one_report_is_bounded(avenue):
    avenue.add_report(5, 6000, 0)
    assert 400 < avenue.get_estimate_s(5, 0) <= 10 + avenue.estimator.get_max_delay_s(avenue.get_segment(5))


def test_ordinary_deviation_is_shrunk_reaches_adjacent_segments_and_decays():
    avenue = Avenue({"estimator.min_change_s": 0.01, "estimator.min_probability": 0.5})
    avenue.add_report(5, 13, 0)
    reported_s, adjacent_s, distant_s = (avenue.get_estimate_s(block, 60) for block in (5, 6, 20))
    assert 12 > reported_s > adjacent_s > distant_s == 10
    assert 10 < avenue.get_estimate_s(5, 1000) < 10 + (reported_s - 10) / 2


@pytest.mark.parametrize(("is_persistent", "expected_range_s"), [(True, (11.3, 12)), (False, (9.5, 10.5))])
def test_gain_of_a_deviation_is_learned_from_its_persistence(is_persistent, expected_range_s):
    avenue, rng = Avenue({"estimator.min_change_s": 0.01}), np.random.default_rng(0)
    for lap in range(8):
        if lap == 0 or not is_persistent:
            times_s = rng.permutation([8.5, 11.5] * 15)
        avenue.drive_blocks(times_s, lap)
    avenue.add_report(35, 12, 10)
    assert expected_range_s[0] < avenue.get_estimate_s(35, 10) < expected_range_s[1]


def test_intersection_delay_is_learned_only_from_local_reports(avenue):
    for block, travel_s in enumerate(SIGNAL_TIMES_S[:20]):
        avenue.add_report(block, travel_s, 0)
    assert avenue.get_estimate_s(38, 200) == 10
    avenue.drive_blocks(SIGNAL_TIMES_S, 200)
    assert avenue.get_estimate_s(38, 400) == pytest.approx(18, abs=2)
    assert not avenue.estimator.is_congested(avenue.create_report(38, 30, 400), avenue.get_segment(38))


def test_intersection_delay_prior_applies_until_samples_contradict_it(avenue):
    avenue.estimator.enable_intersection_delay_prior()
    assert 12 < avenue.get_estimate_s(38, 1) < 20
    avenue.drive_blocks([10] * 30, 10)
    assert avenue.get_estimate_s(38, 200) == pytest.approx(10, abs=0.1)


def test_without_intersection_delays_a_short_delay_is_an_incident(avenue):
    progress = Progress(avenue.get_segment(30), 12_000, 15.0)
    assert avenue.estimator.get_delay_tolerance_s(progress) > 20
    avenue.drive_blocks([10] * 25, 0)
    avenue.advance_clock(200)
    assert avenue.estimator.get_delay_tolerance_s(progress) < 0
    avenue.add_report(30, 20, 200, Kind.STUCK, True, encode_projection(progress, 100, 10))
    assert avenue.get_estimate_s(30, 200) > 50
    assert avenue.estimator.get_delay_tolerance_s(progress) > 30


def test_steady_progress_at_a_zero_offset_has_the_largest_projection():
    assert encode_projection(Progress(0, 20_000, 0.0, is_steady=True), 100, 10) == 255


@pytest.mark.parametrize(("congested_count", "is_raised"), [(1, False), (14, True)])
def test_widespread_highway_congestion_raises_unreported_highways(congested_count, is_raised):
    highway = Avenue({"widespread_congestion.uncongested_pseudo_count": 4}, RoadType.MOTORWAY)
    highway.add_report(35, 10, 0)
    for block in range(congested_count):
        highway.add_report(block, 80, 0)
    assert (highway.get_estimate_s(39, 0) > 15, highway.get_estimate_s(35, 0)) == (is_raised, 10)


def test_forecast_applies_near_its_target_time_unless_measured():
    avenue = Avenue({"estimator.forecast_weight": 0.7})
    for block in 5, 20:
        avenue.add_report(block, 110, 0, Kind.FORECAST, horizon_min=30)
    assert avenue.get_estimate_s(5, 60) == 10
    avenue.add_report(20, 10, 1790)
    assert (avenue.get_estimate_s(5, 1800), avenue.get_estimate_s(20, 1800)) == (80, 10)
    assert avenue.estimator.compute_times_without_forecasts_s()[avenue.get_segment(5)] == 10
    assert avenue.get_estimate_s(5, 3000) == 10
    assert avenue.estimator.dump_state() == Avenue().estimator.dump_state()


def test_delay_from_one_forecast_is_bounded():
    avenue = Avenue({"estimator.forecast_weight": 0.7})
    increase_s = 0.7 * avenue.estimator.get_max_delay_s(avenue.get_segment(5))
    assert avenue.add_report(5, 6000, 0, Kind.FORECAST) == pytest.approx(increase_s)
    assert avenue.get_estimate_s(5, 0) == pytest.approx(10 + increase_s)


def test_expired_forecast_is_insignificant(avenue):
    expired = avenue.create_report(5, 110, -901, Kind.FORECAST, 5)
    assert avenue.estimator.add_report(expired, avenue.get_segment(5), START_S) == 0
    assert avenue.get_estimate_s(5, 0) == 10


def test_old_evidence_expires(avenue):
    avenue.add_report(5, 110, 0)
    avenue.add_report(9, 10, 0)
    assert (avenue.get_estimate_s(5, 4 * 3600), avenue.estimator.evidence) == (10, {})


def test_incident_reported_for_days_remains_estimated(avenue):
    for time_s in range(0, 3 * 24 * 3600, 1800):
        avenue.add_report(5, 110, time_s)
        assert avenue.get_estimate_s(5, time_s + 60) > 100


def test_learned_state_is_restored_exactly_in_any_order_of_tables(avenue):
    rng = np.random.default_rng(0)
    for slot in range(6):
        avenue.drive_blocks(SIGNAL_TIMES_S * rng.uniform(0.9, 1.3, 36), 1800 * slot)
    tables, state = avenue.estimator.dump_tables(), avenue.estimator.dump_state()
    assert avenue.get_estimate_s(38, 86_400) > 16
    for names in list(tables), list(reversed(tables)):
        restarted = Avenue()
        restarted.estimator.load_tables({name: tables[name] for name in names})
        restarted.estimator.load_state(state)
        restarted.advance_clock(86_400)
        np.testing.assert_array_equal(restarted.estimator.times_s, avenue.estimator.times_s)
