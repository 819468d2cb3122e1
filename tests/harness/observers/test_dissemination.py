from support.channel import STREET

from roadword.harness.observers.dissemination import AGE_BOUNDS_S, LATENCY_BOUNDS_S, DisseminationObserver
from roadword.harness.scenario import load_scenario
from roadword.node.gossip.frames import Frame
from roadword.node.gossip.reports import FORECAST, MEASURED, Report

START_S = 1_000_000


def create_observer(step_ms):
    scenario = load_scenario("accident", vehicles=4, channel={"step_ms": step_ms})
    return DisseminationObserver(STREET, scenario, 1000 * START_S)


def send_report(observer, now_ms, sender, receivers, created_s, kind=MEASURED):
    report = Report(created_s, STREET.ids.item(1), START_S + created_s, 100, kind)
    observer.record_frames(now_ms, [sender], [Frame(0, 0, 0, True, 0, 0, [report])], [receivers], None)


def get_filled_bins(bounds, counts):
    return {bound: count for bound, count in zip((*bounds, None), counts, strict=True) if count}


def test_only_the_first_reception_of_a_newer_measurement_counts():
    observer = create_observer(1000)
    send_report(observer, 10_000, 0, [1], created_s=10)
    send_report(observer, 25_000, 1, [0, 2], created_s=10)
    send_report(observer, 26_000, 2, [0, 1], created_s=5)
    send_report(observer, 27_000, 2, [3], created_s=27, kind=FORECAST)
    assert get_filled_bins(LATENCY_BOUNDS_S, observer.latency_counts) == {1: 1, 20: 1}
    for index in range(4):
        observer.sample_ages(70_000, index, [0, 1])
    assert get_filled_bins(AGE_BOUNDS_S, observer.age_counts) == {60: 3, None: 1}


def test_short_steps_resolve_each_hop_of_a_flood():
    observer = create_observer(10)
    for hop in range(3):
        send_report(observer, 10_500 + 10 * hop, hop, [hop + 1], created_s=10)
    assert get_filled_bins(LATENCY_BOUNDS_S, observer.latency_counts) == {0.01: 1, 0.02: 1, 0.05: 1}
