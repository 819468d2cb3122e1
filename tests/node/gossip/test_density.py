"""The load of a dense neighbourhood."""

import math

import pytest

from roadword.node.gossip.density import DensityEstimator
from roadword.node.gossip.settings import PeerParameters


def test_load_factor_starts_at_the_dense_count_and_decays_to_one():
    estimator = DensityEstimator(PeerParameters())
    assert estimator.update_load_factor(0, 59) == 1
    assert estimator.update_load_factor(1000, 100) == 4
    assert estimator.update_load_factor(201_000, 0) == pytest.approx(4 / math.e)
    assert estimator.update_load_factor(202_000, 50) == 2
    assert estimator.update_load_factor(1_000_000, 25) == 1
    assert estimator.update_load_factor(1_001_000, 59) == 1


def test_senders_of_a_burst_limit_the_forwarders_of_that_burst(gossip):
    hosts, report = [gossip.create_host() for _ in range(50)], gossip.create_report(0)
    frames = [gossip.create_frame([report], flood=True) for _ in range(50)]
    for host in hosts:
        host.receive_frames(frames, 1)
    assert all(host.application.values == {0: 100} for host in hosts)
    assert 1 <= sum(len(host.transmit_frames(1)) for host in hosts) <= 12


def test_dense_neighbourhood_lengthens_the_digest_period(gossip):
    def count_digests(neighbour_count):
        host, digest_count = gossip.create_host(), 0
        for time_s in range(0, 20_000, 25):
            frames = [
                gossip.create_frame([], time_s, pseudonym=n, counter=time_s) for n in range(neighbour_count)
            ]
            host.receive_frames(frames, time_s)
            digest_count += sum(bool(frame.digest) for frame in host.transmit_frames(time_s))
        return digest_count

    assert count_digests(75) / count_digests(25) == pytest.approx(1 / 3, abs=0.1)


@pytest.mark.parametrize(("frame_count", "expected_count"), [(19, 19), (20, 1)])
def test_copies_of_a_rejected_report_are_skipped_only_in_a_burst(gossip, frame_count, expected_count):
    host, report = gossip.create_host(), gossip.create_report(0, value=0xFFFF)
    host.receive_frames([gossip.create_frame([report]) for _ in range(frame_count)], 1)
    assert host.peer.counters["report_saturated"] == expected_count
