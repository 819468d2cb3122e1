import pytest

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.congestion_control import compute_airtime_us
from roadword.node.gossip.events import ReportAccepted, ReportCreated
from roadword.node.gossip.frames import SEAL_BYTES, encode_frame
from roadword.node.gossip.ranking.rankers import AgeRanker
from roadword.node.gossip.strategies.flooding import FloodingStrategy


def test_created_and_accepted_reports_are_applied_and_emit_one_event(gossip):
    host, local, remote = gossip.create_host(), gossip.create_report(0, 5), gossip.create_report(1, 6)
    host.publish_report(local, 0)
    host.receive_frames([gossip.create_frame([remote]), gossip.create_frame([remote, local])], 0)
    assert host.peer.events == [ReportCreated(local), ReportAccepted(remote, via_backhaul=False)]
    assert host.application.values == {0: 5, 1: 6}


def test_publishing_a_kind_without_an_application_is_rejected(gossip):
    host = gossip.create_host()
    with pytest.raises(RoadwordError, match="kind 99"):
        host.publish_report(gossip.create_report(0, kind=99), 0)
    assert host.peer.events == []


def test_database_keeps_the_newest_report_of_a_subject(gossip):
    host = gossip.create_host()
    old, new = (gossip.create_report(0, time_s=time_s) for time_s in (-60, -30))
    host.receive_frames([gossip.create_frame([old, new, old])], 0)
    assert host.peer.database.reports == [new]


@pytest.mark.parametrize(
    ("fields", "counter"),
    [
        ({"segment_id": 5}, "report_unknown_segment"),
        ({"time_s": 2_000_000_000}, "report_from_future"),
        ({"time_s": 5}, "report_too_old"),
        ({"travel_ds": 0xFFFF}, "report_saturated"),
    ],
)
def test_invalid_report_is_counted_and_the_rest_of_its_frame_is_processed(gossip, fields, counter):
    host, valid = gossip.create_host(), gossip.create_report(0)
    invalid = gossip.create_report(1)._replace(**fields)
    host.receive_frames([gossip.create_frame([invalid, valid], flood=True)], 1)
    assert host.peer.database.reports == [valid]
    assert host.peer.counters[counter] == 1
    assert [frame.reports for frame in host.transmit_frames(1)] == [[valid]]


def test_replays_and_echoes_are_dropped_but_reordered_frames_are_not(gossip):
    host = gossip.create_host()
    host.publish_report(gossip.create_report(0), 1)
    first, second = (gossip.create_frame([], pseudonym=1, counter=counter) for counter in (0, 1))
    host.receive_frames([*host.transmit_frames(1), second, first, second, first], 1)
    assert [host.peer.neighbours.count_neighbours(mono_ms) for mono_ms in (1000, 40_000)] == [1, 0]
    host.receive_frames([first], 600)
    expected = {"frames_heard": 2, "frame_echo": 1, "frame_replayed": 2, "frame_wrong_time": 1}
    assert {name: host.peer.counters[name] for name in expected} == expected


def test_pseudonym_rotates(gossip):
    assert len({frame.pseudonym for frame in gossip.exchange_frames([gossip.create_host()], 0, 1800)}) >= 4


def test_peer_without_a_strategy_sends_nothing(gossip):
    host = gossip.create_host(None)
    host.publish_report(gossip.create_report(0), 1)
    assert gossip.exchange_frames([host], 1, 100) == []


def test_removed_report_is_not_flooded(gossip):
    host, report = gossip.create_host(), gossip.create_report(0)
    host.publish_report(report, 0)
    host.peer.remove_report(report)
    host.receive_frames([gossip.create_frame([], digest=b"\x01")], 0)
    assert not any(frame.reports for frame in gossip.exchange_frames([host], 1, 60))


def test_floods_and_broadcasts_together_stay_within_the_duty_cycle(gossip):
    host = gossip.create_host(FloodingStrategy, AgeRanker(), bit_rate_mbps=0.05, broadcast_reports=200)
    airtime_us = 0
    for second in range(120):
        reports = [gossip.create_report(subject, time_s=second) for subject in range(20)]
        host.receive_frames([gossip.create_frame(reports, second, True, pseudonym=1, counter=second)], second)
        for frame in host.transmit_frames(second):
            airtime_us += compute_airtime_us(len(encode_frame(frame)) + SEAL_BYTES, 0.05)
        assert airtime_us <= 0.03 * second * 1e6
    assert airtime_us > 0.02 * 120 * 1e6
