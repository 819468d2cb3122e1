"""The fleet's live and typical travel times, from the reports on the broker."""

from collections import OrderedDict

import numpy as np

from roadword.node.daemon.clock import Clock
from roadword.node.daemon.config import Paths
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.daemon.web.geojson import Box, find_visible_segments
from roadword.node.exports.passive_node import PassiveNode
from roadword.node.exports.segment_times import SegmentTimes
from roadword.node.gossip.events import ReportAccepted
from roadword.node.gossip.reports import MEASURED
from roadword.node.roads.geojson import Json, build_collection, build_segment_feature
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import RoadMap
from roadword.node.security.encryption import Keyring
from roadword.node.settings import NodeSettings
from roadword.node.vehicle import Output

MAX_SEGMENTS = 4000  # in one response, whose construction blocks the event loop
MAX_SEEN_REPORTS = 200_000


class TravelTimes:
    """A node without a radio, stored as a vehicle's is. It learns typical times from every measurement."""

    def __init__(self, roads: RoadMap, paths: Paths, keyring: Keyring, clock: Clock) -> None:
        self._clock = clock
        self._node = PassiveNode(roads, NodeSettings(), clock.now().mono_ms)
        self.driver = NodeDriver(self._node, keyring, paths.database, self, clock)
        self.driver.observers.append(self._learn_measurements)
        self.geometry = get_geometry(roads)
        self._seen_ids = OrderedDict.fromkeys(self._node.evidence)

    def send(self, datagram: bytes) -> None:
        """Implement the driver's Link. The node creates no frames."""

    def set_map(self, roads: RoadMap) -> None:
        """Switch to `roads`, and keep the times of the segments that it shares with the current map."""
        self._node = PassiveNode(roads, NodeSettings(), self._clock.now().mono_ms)
        self.driver.replace_node(self._node)
        self.geometry = get_geometry(roads)

    def get_live_times(self) -> tuple[RoadMap, SegmentTimes]:
        """Return the map and its current estimates, neither of which is modified later."""
        return self._node.roads, self._node.get_live_times()

    def build_geojson(self, bbox: Box | None) -> Json:
        """Return the measured segments in `bbox`, with the most delayed first."""
        node, roads, typical = self._node, self._node.roads, self._node.estimator.typical
        live_s, typical_s = node.travel_times_s, typical.times_s
        report_times_s = {
            roads.index_of[report.segment_id]: report.time_s for report in node.evidence.values()
        }
        is_listed = typical.table.total_weights > 0
        is_listed[list(report_times_s)] = True
        segments = find_visible_segments(self.geometry, bbox)
        segments = segments[is_listed[segments]]
        delays_s = np.maximum(live_s[segments], typical_s[segments]) - roads.free_flow_s[segments]
        selected = segments[np.argsort(-delays_s, kind="stable")[:MAX_SEGMENTS]].tolist()
        now_s = (self._clock.now().utc_ms or 0) // 1000
        features = (
            build_segment_feature(
                roads,
                segment,
                live_s=round(live_s.item(segment), 1),
                typical_s=round(typical_s.item(segment), 1),
                report_age_s=max(now_s - report_times_s[segment], 0) if segment in report_times_s else None,
            )
            for segment in selected
        )
        return build_collection(features, omitted=len(segments) - len(selected))

    def _learn_measurements(self, output: Output) -> None:
        """Learn each measurement once, also if several roadside units publish it."""
        node = self._node
        for event in output.events:
            if isinstance(event, ReportAccepted) and (report := event.report).id not in self._seen_ids:
                self._seen_ids[report.id] = None
                if len(self._seen_ids) > MAX_SEEN_REPORTS:
                    self._seen_ids.popitem(last=False)
                if report.kind == MEASURED:
                    node.estimator.confirm_report(report, node.roads.index_of[report.segment_id])
