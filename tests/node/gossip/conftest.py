"""Fixtures that run a Peer with a minimal application and no road map."""

from itertools import count

import numpy as np
import pytest

from roadword.node.gossip.application import Application
from roadword.node.gossip.frames import Frame, decode_frame, encode_frame
from roadword.node.gossip.peer import Peer
from roadword.node.gossip.ranking.features import GENERIC_FEATURES, RankingContext
from roadword.node.gossip.reports import Report
from roadword.node.gossip.settings import GossipSettings, Role
from roadword.node.gossip.strategies.anti_entropy import AntiEntropyStrategy

START_S = 1_700_000_100
KIND = 7
SUBJECT_IDS = [index * 0x9E3779B97F4A7C15 % 2**64 for index in range(1, 1001)]  # digests need hashed ids


class GaugeApplication(Application):
    """Keeps each subject's newest value. The significance is the change, and a non-zero value is active."""

    kinds = frozenset({KIND})

    def __init__(self):
        self.subject_indexes = {subject_id: index for index, subject_id in enumerate(SUBJECT_IDS)}
        self.values, self._times_s = {}, {}

    def validate_report(self, report, subject, utc_s, pseudonym):
        return "report_saturated" if report.travel_ds == 0xFFFF else None

    def apply_report(self, report, subject, utc_s, is_local):
        if report.time_s <= self._times_s.get(subject, 0):
            return 0.0
        change = abs(report.travel_ds - self.values.get(subject, 0))
        self.values[subject], self._times_s[subject] = report.travel_ds, report.time_s
        return float(change)

    def get_digest_state(self, report, subject):
        return self.values[subject] > 0, float(self.values[subject] > 0)


class RequestRanker:
    """Gives a high utility only to reports that a neighbour lacks."""

    def score(self, candidates):
        return np.where(candidates["wanted"], 2.0, -5.0)


class GaugeHost:
    """Hosts one Peer. All `time_s` arguments are relative to START_S."""

    map_tag = 1

    def __init__(self, seed, strategy=AntiEntropyStrategy, ranker=None, role=Role.VEHICLE, **settings):
        self.application = GaugeApplication()
        self.peer = Peer(self, strategy, ranker or RequestRanker(), GossipSettings(**settings), role, seed, 0)
        self.peer.reset([self.application])

    def create_ranking_context(self, utc_s, salt, sender=None):
        return RankingContext(utc_s, salt, 0.0, GENERIC_FEATURES)

    def get_public_location(self):
        return 0, 0

    def publish_report(self, report, time_s):
        subject = self.application.subject_indexes[report.segment_id]
        self.peer.publish_report(report, subject, 1000 * time_s, 1000 * (START_S + time_s))

    def receive_frames(self, frames, time_s):
        self.peer.receive_frames(1000 * time_s, 1000 * (START_S + time_s), frames)

    def transmit_frames(self, time_s):
        frames = self.peer.transmit_frames(1000 * time_s, 1000 * (START_S + time_s))
        return [decode_frame(encode_frame(frame)) for frame in frames]


class GossipFixture:
    def __init__(self):
        self._ids = count(1)

    def create_host(self, *arguments, **options):
        return GaugeHost(str(next(self._ids)).encode(), *arguments, **options)

    def create_report(self, subject, value=100, time_s=0, kind=KIND):
        return Report(next(self._ids), SUBJECT_IDS[subject], START_S + time_s, value, kind)

    def create_frame(self, reports, time_s=0, flood=False, **fields):
        return Frame(START_S + time_s, next(self._ids), 0, flood, 0, 0, list(reports))._replace(**fields)

    def exchange_frames(self, hosts, from_s, to_s):
        """Run `hosts` in mutual range, in steps of 1 s, and return all sent frames."""
        sent, in_flight = [], []
        for time_s in range(from_s, to_s):
            for host in hosts:
                host.receive_frames(in_flight, time_s)
            in_flight = [frame for host in hosts for frame in host.transmit_frames(time_s)]
            sent += in_flight
        return sent


@pytest.fixture
def gossip():
    return GossipFixture()
