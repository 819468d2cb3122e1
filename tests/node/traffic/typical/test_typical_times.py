import numpy as np
import pytest
from support.avenue import START_S, Avenue

from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator
from roadword.node.traffic.typical.table import DAY_S
from roadword.node.vehicle import Node

EVENING_S = 9 * 3600  # after START_S


def drive_laps(avenue, start_s, slow_s=10, lap_count=3):
    """Drive 12 blocks `lap_count` times. Block 5 takes `slow_s`, and the others are at free flow."""
    for lap in range(lap_count):
        avenue.drive_blocks([10] * 5 + [slow_s] + [10] * 6, start_s + 600 + 200 * lap)


def test_time_of_day_and_weekend_are_distinguished():
    avenue = Avenue()
    for day in range(11):
        drive_laps(avenue, day * DAY_S, 10 if day % 7 >= 5 else 25)
        drive_laps(avenue, day * DAY_S + EVENING_S)
    friday_s, evening_s, saturday_s = (
        avenue.get_estimate_s(5, 11 * DAY_S + offset_s + 900) for offset_s in (0, EVENING_S, DAY_S)
    )
    assert friday_s == pytest.approx(25, abs=3)
    assert max(evening_s, saturday_s) < 13


def test_city_several_times_slower_than_its_speed_limits_is_learned():
    avenue, rng = Avenue(), np.random.default_rng(0)
    for lap in range(3):
        avenue.drive_blocks(40 * rng.lognormal(0, 0.15, 30), 1200 * lap)
    assert [avenue.get_estimate_s(block, DAY_S) for block in (5, 38)] == pytest.approx([40, 40], rel=0.15)
    is_congested = [
        avenue.estimator.is_congested(avenue.create_report(38, travel_s, DAY_S), avenue.get_segment(38))
        for travel_s in (48, 300)
    ]
    assert is_congested == [False, True]


@pytest.mark.parametrize(("jam_days", "expected_range_s"), [(range(4), (50, 85)), ([3], (10, 16))])
def test_recurring_jam_is_learned_but_one_incident_is_not(jam_days, expected_range_s):
    avenue = Avenue()
    for day in range(4):
        drive_laps(avenue, day * DAY_S, 80 if day in jam_days else 10)
    assert expected_range_s[0] <= avenue.get_estimate_s(5, 4 * DAY_S + 900) < expected_range_s[1]
    assert avenue.get_estimate_s(9, 4 * DAY_S + 900) < 12


def test_provisional_measurement_enters_the_tables_only_when_confirmed():
    avenue, expected = Avenue(), Avenue()
    estimator, segment, report = avenue.estimator, avenue.get_segment(5), avenue.create_report(5, 110, 0)
    estimator.mark_provisional(report)
    estimator.add_report(report, segment, START_S, is_local=True)
    assert avenue.get_estimate_s(5, 0) > 100
    assert estimator.dump_tables() == expected.estimator.dump_tables()
    estimator.confirm_report(report, segment)
    expected.estimator.add_report(report, segment, START_S, is_local=True)
    assert estimator.dump_tables() == expected.estimator.dump_tables() != Avenue().estimator.dump_tables()


def test_new_vehicle_learns_the_city_from_a_few_encounters(network):
    roads, rng, settings = generate_city(blocks=8), np.random.default_rng(0), NodeSettings()
    true_s = roads.free_flow_s * rng.uniform(1, 2.5, len(roads))
    source = TravelTimeEstimator(roads, settings.traffic, lambda report: None)
    for segment in list(range(len(roads))) * 4:
        report = network.create_report(0, true_s[segment])._replace(segment_id=roads.ids.item(segment))
        source.add_report(report, segment, network.start_s, is_local=True)
    source.update_estimates(1000 * (network.start_s + 600))

    def create_node(name):
        return Node(Router(roads), load_policy("roadword"), settings, name.encode(), 0)

    new = create_node("new")
    snapshot = new.create_snapshot(Timestamp(0, None))._replace(tables=source.dump_tables())
    for encounter in range(3):
        experienced = create_node(str(encounter))
        experienced.restore_snapshot(snapshot)
        network.exchange_frames([new, experienced], 160 * encounter, 160 * (encounter + 1))
    initial_error_s, error_s = (
        np.abs(times_s - true_s).mean() for times_s in (roads.free_flow_s, new.travel_times_s)
    )
    assert error_s < initial_error_s / 2
    assert np.corrcoef(new.travel_times_s / roads.free_flow_s, true_s / roads.free_flow_s)[0, 1] > 0.8
    assert not new.evidence


def test_node_with_a_faulty_sensor_stops_writing_typical_times_until_it_recovers():
    avenue, rng = Avenue(), np.random.default_rng(0)

    def count_recorded_samples(times_s, time_s):
        avenue.advance_clock(time_s)
        weights = avenue.estimator._typical.table.total_weights
        previous = weights.sum()
        avenue.drive_blocks(times_s, time_s)
        return weights.sum() - previous

    assert count_recorded_samples([10] * 40, 0) == 40
    random_times_s = 10 * np.exp(rng.uniform(np.log(0.1), np.log(100), (2, 40)))
    assert [count_recorded_samples(times_s, 100) for times_s in random_times_s][-1] == 0
    assert [count_recorded_samples([10] * 40, time_s) for time_s in (200, 300)][-1] == 40


def test_long_jam_is_not_taken_for_a_faulty_sensor():
    avenue = Avenue()
    for lap in range(4):
        avenue.drive_blocks([10] * 40, 100 * lap)
    avenue.drive_blocks([10] * 5 + [80] * 25 + [10] * 10, 500)
    assert avenue.estimator._typical.table.total_weights.sum() == 200
