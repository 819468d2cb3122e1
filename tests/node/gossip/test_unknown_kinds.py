import pytest

from roadword.node.gossip.settings import PeerParameters
from roadword.node.gossip.strategies.anti_entropy import AntiEntropyStrategy
from roadword.node.gossip.strategies.flooding import FloodingStrategy

UNKNOWN_KIND = 99


@pytest.mark.parametrize("strategy", [AntiEntropyStrategy, FloodingStrategy])
def test_unknown_kind_is_stored_and_flooded_once_per_peer(gossip, strategy):
    hosts = [gossip.create_host(strategy), gossip.create_host(strategy)]
    report = gossip.create_report(0, 0xFFFF, kind=UNKNOWN_KIND)._replace(segment_id=5, horizon_min=200)
    hosts[0].receive_frames([gossip.create_frame([report], flood=True)], 1)
    floods = [frame.reports for frame in gossip.exchange_frames(hosts, 1, 100) if frame.flood]
    assert floods == [[report], [report]]
    assert [(host.peer.database.reports, host.application.values) for host in hosts] == [([report], {})] * 2


@pytest.mark.parametrize("strategy", [AntiEntropyStrategy, FloodingStrategy])
def test_unknown_kind_is_carried_and_broadcast_later(gossip, strategy):
    host, report = gossip.create_host(strategy), gossip.create_report(0, kind=UNKNOWN_KIND)
    host.receive_frames([gossip.create_frame([report])], 0)
    assert any(frame.reports == [report] for frame in gossip.exchange_frames([host], 0, 60))


def test_quota_limits_the_burst_the_rate_and_the_stored_count(gossip):
    host = gossip.create_host()
    reports = [gossip.create_report(0, kind=UNKNOWN_KIND) for _ in range(100)]
    host.receive_frames([gossip.create_frame(reports[:50])], 0)
    assert (sorted(host.peer.database.reports), host.peer.counters["report_unknown_kind"]) == (
        reports[:20],
        30,
    )
    host.receive_frames([gossip.create_frame(reports[50:], 25)], 25)
    assert sorted(host.peer.database.reports) == reports[5:20] + reports[50:55]


def test_evicted_report_is_not_accepted_again(gossip):
    host = gossip.create_host(database_reports=10)
    first, second = (gossip.create_report(0, kind=UNKNOWN_KIND) for _ in range(2))
    for time_s, report in (0, first), (10, second), (20, first):
        host.receive_frames([gossip.create_frame([report], time_s)], time_s)
    assert host.peer.database.reports == [second]


@pytest.mark.parametrize(("fraction", "expected_count"), [(0, 0), (0.01, 2)])
def test_quota_applies_to_received_and_restored_reports(gossip, fraction, expected_count):
    receiver, restarted = (
        gossip.create_host(peer=PeerParameters(unknown_kind_fraction=fraction)) for _ in range(2)
    )
    reports = [gossip.create_report(0, kind=UNKNOWN_KIND) for _ in range(5)]
    receiver.receive_frames([gossip.create_frame(reports)], 0)
    for report in reports:
        restarted.peer.restore_report(report, None)
    assert len(receiver.peer.database.reports) == len(restarted.peer.database.reports) == expected_count
