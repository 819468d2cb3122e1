import numpy as np
import pytest

from roadword.node.gossip.frames import LINK_BYTES, SEAL_BYTES, encode_frame
from roadword.node.gossip.ranking.rankers import AgeRanker
from roadword.node.gossip.settings import AntiEntropyParameters, Role


@pytest.mark.parametrize(("value", "flood_count"), [(24, 0), (25, 2)])
def test_each_peer_floods_a_significant_report_once(gossip, value, flood_count):
    parameters = AntiEntropyParameters(flood_significance_s=25)
    hosts = [gossip.create_host(anti_entropy=parameters) for _ in range(2)]
    hosts[0].publish_report(gossip.create_report(0, value), 1)
    assert sum(frame.flood for frame in gossip.exchange_frames(hosts, 1, 30)) == flood_count


def test_digests_reconcile_peers_that_missed_each_others_floods(gossip):
    hosts = [gossip.create_host(), gossip.create_host()]
    for subject, host in enumerate(hosts):
        host.publish_report(gossip.create_report(subject), 1)
        gossip.exchange_frames([host], 1, 100)
    assert not any(frame.flood for frame in gossip.exchange_frames(hosts, 100, 200))
    assert [host.application.values for host in hosts] == [{0: 100, 1: 100}] * 2


def test_roadside_unit_beacons_at_a_short_period(gossip):
    frames = gossip.exchange_frames([gossip.create_host(role=Role.ROADSIDE)], 0, 900)
    sent_s = [frame.sent_s for frame in frames if frame.digest]
    assert len(sent_s) > 60
    assert max(np.diff(sent_s)) < 20


def test_among_many_neighbours_all_receive_a_flood_but_few_forward_it(gossip):
    hosts, beacons = [gossip.create_host() for _ in range(60)], [gossip.create_frame([]) for _ in range(60)]
    for host in hosts:
        host.receive_frames(beacons, 0)
    hosts[0].publish_report(gossip.create_report(0), 1)
    assert 2 <= sum(frame.flood for frame in gossip.exchange_frames(hosts, 1, 5)) < 20
    assert all(host.application.values == {0: 100} for host in hosts)


def test_significant_reports_are_rate_limited_per_sender(gossip):
    host, reports = gossip.create_host(), [gossip.create_report(subject) for subject in range(100)]
    host.receive_frames([gossip.create_frame(reports[n::2], pseudonym=0, counter=n) for n in range(2)], 0)
    assert (len(host.application.values), host.peer.counters["report_over_allowance"]) == (60, 40)
    host.receive_frames([gossip.create_frame(reports[1::2])], 0)
    assert len(host.application.values) == 100


def test_byte_rate_is_limited_for_a_ranker_that_scores_everything_high(gossip):
    host = gossip.create_host(ranker=AgeRanker())
    host.receive_frames([gossip.create_frame(map(gossip.create_report, range(50)))], 0)
    frames = gossip.exchange_frames([host], 0, 3600)
    assert (
        50_000
        < sum(len(encode_frame(frame)) + SEAL_BYTES + LINK_BYTES for frame in frames)
        < 25 * 3600 + 5000
    )


class ConstantRanker:
    """Gives every report a utility of 0.12."""

    def score(self, candidates):
        return np.full(len(candidates), -2.0)


def measure_byte_rate(gossip, target_bytes_per_s, is_paced=True, role=Role.VEHICLE):
    """Return the bytes per second of a host with 50 reports, after 1200 s in which its rate settles."""
    parameters = AntiEntropyParameters(
        target_bytes_per_s=target_bytes_per_s, doubling_bytes=1000, min_report_utility=0.05
    )
    host = gossip.create_host(ranker=ConstantRanker(), role=role, anti_entropy=parameters)
    host.application.is_paced = is_paced
    host.peer.reset([host.application])
    host.receive_frames([gossip.create_frame(map(gossip.create_report, range(50)))], 0)
    gossip.exchange_frames([host], 0, 1200)
    frames = gossip.exchange_frames([host], 1200, 3600)
    return sum(len(encode_frame(frame)) + SEAL_BYTES + LINK_BYTES for frame in frames) / 2400


@pytest.mark.parametrize("target_bytes_per_s", [8, 12])
def test_byte_rate_is_paced_to_its_target(gossip, target_bytes_per_s):
    assert measure_byte_rate(gossip, target_bytes_per_s) == pytest.approx(target_bytes_per_s, rel=0.15)


@pytest.mark.parametrize("options", [{"is_paced": False}, {"role": Role.ROADSIDE}])
def test_unpaced_applications_and_roadside_units_exceed_the_target(gossip, options):
    assert measure_byte_rate(gossip, 8, **options) > 16
