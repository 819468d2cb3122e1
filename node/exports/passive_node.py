"""A node without a radio or a position, whose estimates are read as `SegmentTimes`."""

import os
from typing import cast

from roadword.node.exports.segment_times import Mask, SegmentTimes
from roadword.node.gossip.ranking.rankers import AgeRanker
from roadword.node.gossip.settings import Role
from roadword.node.policy import Policy
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router
from roadword.node.settings import NodeSettings
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator
from roadword.node.traffic.typical.typical_times import TypicalTimes
from roadword.node.vehicle import Node


class PassiveEstimator(TravelTimeEstimator):
    @property
    def typical(self) -> TypicalTimes:
        return self._typical


class PassiveNode(Node):
    def __init__(self, roads: RoadMap, settings: NodeSettings, mono_ms: int) -> None:
        policy = Policy(AgeRanker(), estimator=PassiveEstimator, radio=False)
        super().__init__(Router(roads), policy, settings, os.urandom(32), mono_ms, Role.STATIONARY)

    @property
    def estimator(self) -> PassiveEstimator:
        return cast(PassiveEstimator, self._estimator)

    def get_typical_times(self) -> SegmentTimes:
        """Return the typical times as of the last `handle_timer`."""
        typical = self.estimator.typical
        return SegmentTimes(typical.times_s, typical.table.total_weights > 0)

    def get_live_times(self) -> SegmentTimes:
        """Return the estimates as of the last `handle_timer`.

        A segment counts as measured if it has a typical time or a report, or if a report nearby changes it.
        """
        typical = self.get_typical_times()
        is_measured: Mask = typical.is_measured | (self.travel_times_s != typical.times_s)
        is_measured[[self.roads.index_of[report.segment_id] for report in self.evidence.values()]] = True
        return SegmentTimes(self.travel_times_s, is_measured)
