import math
import random

import pytest

from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import Kind, Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.city import generate_city
from roadword.node.roads.routing import Router, compute_cost_s
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Node

START_S = 1_700_000_000
ROADS = generate_city()
SEGMENTS = ROADS.largest_component.tolist()
STREETS = [segment for segment in SEGMENTS if not ROADS.is_highway[segment]]


@pytest.fixture
def node():
    return Node(Router(ROADS), load_policy("roadword"), NodeSettings(), b"receiver", 0)


def receive_report(node, second, pseudonym, segment, travel_s, kind=Kind.MEASURED):
    report_id = second << 32 | segment
    report = Report(report_id, ROADS.ids.item(segment), START_S + second, 10 * travel_s, kind)
    now = Timestamp(1000 * second, 1000 * (START_S + second))
    node.receive_frames(now, [Frame(START_S + second, pseudonym, second, True, 0, 0, [report])])
    node.handle_timer(now)
    return report


def send_false_reports(node, travel_s, pseudonym_lifetime_s, kind=Kind.MEASURED):
    rng = random.Random(1)
    for second in range(0, 600, 2):
        receive_report(node, second, second // pseudonym_lifetime_s, rng.choice(SEGMENTS), travel_s, kind)


def measure_route_lengthening(node):
    rng, router = random.Random(2), Router(ROADS)
    trips = [rng.sample(SEGMENTS, 2) for _ in range(40)]
    planned_s, best_s = (
        sum(compute_cost_s(router.find_route(times_s, *trip), ROADS.free_flow_s) for trip in trips)
        for times_s in (node.travel_times_s, ROADS.free_flow_s)
    )
    return planned_s / best_s - 1


@pytest.mark.parametrize("kind", [Kind.MEASURED, Kind.STUCK, Kind.FORECAST])
@pytest.mark.parametrize("pseudonym_lifetime_s", [600, 120, 2])
@pytest.mark.parametrize("travel_s", [6000, 200])
def test_scattered_false_reports_take_few_slots_and_barely_change_routes(
    node, travel_s, pseudonym_lifetime_s, kind
):
    send_false_reports(node, travel_s, pseudonym_lifetime_s, kind)
    assert len(node.reports) <= 30
    assert measure_route_lengthening(node) <= 0.05
    assert node.counters["report_uncorroborated"] > 200


def test_first_isolated_report_changes_the_estimate_at_once(node):
    receive_report(node, 0, 1, STREETS[0], 200)
    assert node.travel_times_s[STREETS[0]] > 150


def test_repeated_report_from_another_sender_is_accepted_while_false_reports_arrive(node):
    send_false_reports(node, 6000, 2)
    receive_report(node, 600, 999, STREETS[0], 120, Kind.STUCK)
    report = receive_report(node, 630, 999, STREETS[0], 200)
    assert report in node.reports and node.travel_times_s[STREETS[0]] > 150


def confirm_claims(node, start_s, segments, travel_s=200):
    for index, segment in enumerate(segments):
        for second in (start_s + 40 * index, start_s + 40 * index + 20):
            receive_report(node, second, 5000 + index, segment, travel_s)


def send_sparse_claims(node, claim_count, repeated_s=None):
    """Send one large claim every 5 minutes, which is far below the limits on isolated weight."""
    rng = random.Random(4)
    for index, segment in enumerate(rng.sample(STREETS[100:], claim_count)):
        receive_report(node, 300 * index, index, segment, 200)
        if repeated_s:
            receive_report(node, 300 * index + 20, index, segment, repeated_s)


def test_isolated_reports_are_accepted_again_once_claims_are_confirmed(node):
    send_false_reports(node, 6000, 2)
    confirm_claims(node, 1900, STREETS[50:350:70])
    assert receive_report(node, 2100, 999, STREETS[0], 200) in node.reports


@pytest.mark.parametrize(("repeated_s", "is_accepted"), [(None, False), (1000, False), (220, True)])
def test_sparse_large_claims_are_accepted_only_while_similar_reports_confirm_them(
    node, repeated_s, is_accepted
):
    send_sparse_claims(node, 15, repeated_s)
    assert (receive_report(node, 4500, 999, STREETS[0], 200) in node.reports) == is_accepted


def test_record_of_false_claims_survives_a_restart_and_leaves_the_other_kind_accepted(node):
    send_sparse_claims(node, 15)
    restarted = Node(Router(ROADS), load_policy("roadword"), NodeSettings(), b"restarted", 0)
    restarted.restore_snapshot(node.create_snapshot(Timestamp(4_500_000, 1000 * (START_S + 4500))))
    assert receive_report(restarted, 90_000, 999, STREETS[0], 200) not in restarted.reports
    assert receive_report(restarted, 90_010, 998, STREETS[60], 200, Kind.STUCK) in restarted.reports


def test_one_pseudonym_that_repeats_its_false_reports_takes_at_most_half_of_the_database(node):
    for index, segment in enumerate(random.Random(3).sample(STREETS, 150)):
        for second in (12 * index, 12 * index + 10):
            receive_report(node, second, 7, segment, 200)
    assert 0 < len(node.reports) <= 100


@pytest.mark.parametrize(("interval_s", "is_corroborated"), [(9, False), (10, True)])
def test_repetition_corroborates_only_after_10_s(node, interval_s, is_corroborated):
    send_false_reports(node, 6000, 2)
    receive_report(node, 600, 999, STREETS[0], 200)
    assert (receive_report(node, 600 + interval_s, 999, STREETS[0], 200) in node.reports) == is_corroborated


@pytest.mark.parametrize(("interval_s", "is_corroborated"), [(60, True), (61, False)])
def test_rejected_report_corroborates_another_sender_for_60_s(node, interval_s, is_corroborated):
    send_false_reports(node, 6000, 2)
    assert receive_report(node, 600, 998, STREETS[0], 200) not in node.reports
    assert (receive_report(node, 600 + interval_s, 999, STREETS[0], 200) in node.reports) == is_corroborated


def test_one_pseudonym_delivers_at_most_100_reports_of_free_flow(node):
    for second, segment in enumerate(STREETS[:120]):
        receive_report(node, second, 7, segment, math.ceil(ROADS.free_flow_s[segment]))
    assert (len(node.reports), node.counters["report_uncorroborated"]) == (100, 20)


def test_rare_unconfirmed_claims_do_not_accumulate(node):
    for second in range(0, 15 * 1800, 60):
        node.handle_timer(Timestamp(1000 * second, 1000 * (START_S + second)))
        if second % 1800 == 0:
            assert receive_report(node, second, second, STREETS[second // 90], 200) in node.reports


def test_second_vehicle_confirms_a_claim_that_the_record_rejected(node):
    send_sparse_claims(node, 15)
    assert receive_report(node, 4500, 998, STREETS[0], 200) not in node.reports
    assert receive_report(node, 4590, 999, STREETS[0], 200) in node.reports


def test_confirmation_credits_the_kind_that_was_counted(node):
    for index, segment in enumerate(STREETS[:300:20]):
        assert receive_report(node, 60 * index, index, segment, 150, Kind.STUCK) in node.reports
        receive_report(node, 60 * index + 5, index, segment, 200)
        receive_report(node, 60 * index + 30, index, segment, 200)
