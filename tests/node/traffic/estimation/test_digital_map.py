import random

from hypothesis import given
from hypothesis import strategies as st

from roadword.node.gossip.reports import Kind, Report
from roadword.node.roads.sketch import sketch_map
from roadword.node.traffic.estimation.digital_map import DigitalMap
from roadword.node.traffic.parameters import DEFAULT_PARAMETERS


def test_example_from_the_paper(network):
    a, b = network.create_node("a"), network.create_node("b")
    minute = 60
    for node, travel_min, end_min in ((a, 10, 14), (b, 11, 13)):
        network.drive_segment(node, network.short, (end_min - travel_min) * minute, end_min * minute)
        node.handle_timer(network.get_timestamp(15 * minute))
    assert a.travel_times_s[network.short] == 10 * minute

    b.receive_frames(
        network.get_timestamp(16 * minute), a.handle_timer(network.get_timestamp(16 * minute)).frames
    )
    b.handle_timer(network.get_timestamp(20 * minute - 1))
    assert b.travel_times_s[network.short] == 11 * minute
    b.handle_timer(network.get_timestamp(20 * minute))
    assert b.travel_times_s[network.short] == 10.5 * minute
    assert len(b.evidence) == 2


def compute_estimate_s(network, *reports):
    digital_map = DigitalMap(network.roads, DEFAULT_PARAMETERS, lambda report: None)
    for period, report in enumerate(reports):
        digital_map.add_report(report, network.short, 0)
        digital_map.update_estimates(period * 300_000)
    return digital_map.times_s[network.short]


def test_newer_period_replaces_and_older_period_is_discarded(network):
    assert compute_estimate_s(network) == 40
    assert (
        compute_estimate_s(
            network,
            network.create_report(network.short, 100, 299),
            network.create_report(network.short, 60, 300),
        )
        == 60
    )
    assert (
        compute_estimate_s(
            network,
            network.create_report(network.short, 100, 300),
            network.create_report(network.short, 60, 299),
        )
        == 100
    )


def test_duplicate_counts_once(network):
    duplicate = network.create_report(network.short, 100)
    assert compute_estimate_s(network, duplicate, network.create_report(network.short, 50), duplicate) == 75


def test_forecast_does_not_replace_a_measurement(network):
    assert (
        compute_estimate_s(
            network,
            network.create_report(network.short, 50),
            network.create_report(network.short, 500, 600, kind=Kind.FORECAST),
        )
        == 50
    )


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(1, 9000)), min_size=1, max_size=30), st.integers())
def test_estimate_is_the_mean_of_the_latest_period_in_any_order(measurements, seed):
    digital_map = DigitalMap(
        sketch_map({1: (0, 0), 2: (100, 0)}, one_way=[(1, 2)]), DEFAULT_PARAMETERS, lambda report: None
    )
    reports = [Report(report_id, 1, *measurement) for report_id, measurement in enumerate(measurements)]
    for report in random.Random(seed).sample(reports * 2, 2 * len(reports)):
        digital_map.add_report(report, 0, 0)
    digital_map.update_estimates(0)
    latest = [report for report in reports if report.time_s // 300 == max(measurements)[0] // 300]
    assert digital_map.times_s[0] == sum(report.travel_ds for report in latest) / (10 * len(latest))
    assert sorted(digital_map.evidence.values()) == latest
