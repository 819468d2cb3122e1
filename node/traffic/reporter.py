"""Creates a vehicle's own reports from its positions, and withholds those that reveal where it parks."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from roadword.node.gossip.events import Event
from roadword.node.gossip.peer import Peer
from roadword.node.gossip.random_stream import RandomStream
from roadword.node.gossip.reports import FORECAST, MEASURED, STUCK, Report, quantize_travel_time
from roadword.node.gossip.settings import Role
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import RoadMap
from roadword.node.roads.position import GpsFix, RoadPosition
from roadword.node.traffic.estimation.estimator import Estimator
from roadword.node.traffic.measurement.exact_position_tracker import ExactPositionTracker
from roadword.node.traffic.measurement.privacy import PrivacyBuffer
from roadword.node.traffic.parameters import TrafficParameters
from roadword.node.traffic.traversal import Traversal, encode_projection

if TYPE_CHECKING:
    from roadword.node.traffic.measurement.gps_tracker import GpsTracker


class ReportDiscarded(Event, frozen=True):
    """A report from near the end of a drive was dropped before it was published."""

    report: Report


class ReportRetracted(Event, frozen=True):
    """A published report from near the end of a drive must not be sent again."""

    report: Report


class Reporter:
    """Publishes through `peer`. Set `estimator` before the first position."""

    estimator: Estimator

    def __init__(
        self, roads: RoadMap, parameters: TrafficParameters, peer: Peer, seed: bytes, role: Role
    ) -> None:
        self.roads, self.seed = roads, seed
        self.position: RoadPosition | None = None
        self.check_ms = NEVER  # the monotonic time at which `check_progress` is due
        self.privacy: PrivacyBuffer | None = None  # exists from the first GPS fix
        self._parameters, self._peer, self._is_vehicle = parameters, peer, role == Role.VEHICLE
        self._exact_tracker = ExactPositionTracker(roads, parameters)
        self._gps_tracker: GpsTracker | None = None
        self._report_ids = RandomStream(seed, "reports")

    def update_position(self, now: Timestamp, position: RoadPosition) -> None:
        """Record an exact `position`, and report a segment that it completes."""
        self.position, self.check_ms = position, now.mono_ms
        if traversal := self._exact_tracker.update_position(now.mono_ms, position):
            self._report_traversals(now, [traversal])

    def update_gps_fix(self, now: Timestamp, fix: GpsFix) -> None:
        """Match `fix` to the map, report completed segments, and release withheld reports."""
        if self._gps_tracker is None or self.privacy is None:
            # Imported on use: nodes with exact positions need no map matcher in memory.
            from roadword.node.traffic.measurement.gps_tracker import GpsTracker

            self._gps_tracker = GpsTracker(self.roads, self._parameters)
            self.privacy = PrivacyBuffer(get_geometry(self.roads), self._parameters.measurement)
            self.estimator.enable_intersection_delay_prior()
        tracker, drive_count = self._gps_tracker, self._gps_tracker.drive_count
        traversals = tracker.update_fix(now.mono_ms, fix)
        if tracker.drive_count != drive_count:
            self._discard_private_reports(self.privacy)
        self._report_traversals(now, traversals)
        if now.utc_ms is not None and (point := tracker.driven_point) is not None:
            for report, segment in self.privacy.release_reports(point):
                self._peer.publish_report(report, segment, now.mono_ms, now.utc_ms)
            for report, segment in self.privacy.confirm_reports():
                self.estimator.confirm_report(report, segment)
        self.position, self.check_ms = tracker.get_position(), now.mono_ms

    def end_drive(self, now: Timestamp) -> None:
        """Report the segments that the map matcher still holds, then discard the private reports."""
        if self._gps_tracker and self.privacy:
            self._report_traversals(now, self._gps_tracker.flush())
            self._discard_private_reports(self.privacy)

    def check_progress(self, now: Timestamp) -> None:
        """Report that the vehicle is stuck if that would change the estimate, and set `check_ms`.

        The delay counts from the last position, which a suspend may have left far in the past.
        """
        self.check_ms = max(self.check_ms + self._check_delay(now), now.mono_ms + 1)

    def report_travel_time(
        self, now: Timestamp, segment: int, travel_s: float, kind: int, age_ms: int = 0, extra: int = 0
    ) -> None:
        """Report that `segment` took `travel_s`, as measured `age_ms` before `now`."""
        self.create_report(now, segment, kind, quantize_travel_time(travel_s), extra, age_ms)

    def create_report(
        self, now: Timestamp, segment: int, kind: int, value: int, extra: int, age_ms: int = 0
    ) -> None:
        """Publish or withhold a report of any `kind`, with the payload fields `value` and `extra`."""
        if now.utc_ms is None:
            return
        segment_id, time_s = self.roads.ids.item(segment), (now.utc_ms - age_ms) // 1000
        report = Report(self._report_ids.draw_bits(), segment_id, time_s, value, kind, extra)
        if self._is_vehicle and kind > FORECAST and not (self.privacy or self.position):
            return  # without a first position, any segment may be the start of the drive
        if self._is_vehicle and self.privacy and self._gps_tracker and kind != FORECAST:
            if kind > FORECAST and self._gps_tracker.is_near_start(segment):
                return
            is_congested = kind == MEASURED and self.estimator.is_congested(report, segment)
            if not (kind == STUCK or (is_congested and self.privacy.is_exempt(report, segment))):
                self.privacy.add_withheld(report, segment)
                return
            self.privacy.add_published(report, segment)
            self.estimator.mark_provisional(report)
        self._peer.publish_report(report, segment, now.mono_ms, now.utc_ms)

    def _report_traversals(self, now: Timestamp, traversals: Iterable[Traversal]) -> None:
        for segment, entered_ms, left_ms in traversals:
            self.report_travel_time(
                now, segment, (left_ms - entered_ms) / 1000, MEASURED, now.mono_ms - left_ms
            )

    def _check_delay(self, now: Timestamp) -> int:
        """Return the milliseconds until the next check."""
        position, parameters = self.position, self._parameters.measurement
        if not position:
            return NEVER
        # Delay grows only while the vehicle is slow; otherwise, check when it should have left the segment.
        segment, offset_m, speed_mps = position.segment, position.offset_m, position.speed_mps
        length_m = self.roads.length_m.item(segment)
        if speed_mps * self.roads.free_flow_s.item(segment) > parameters.slow_speed_ratio * length_m:
            remaining_m = length_m - offset_m if offset_m < length_m else 0
            return round(1000 * (remaining_m / speed_mps + parameters.overdue_s))
        progress = (self._gps_tracker or self._exact_tracker).get_progress()
        if not progress or (tolerance_s := self.estimator.get_delay_tolerance_s(progress)) >= NEVER:
            return NEVER
        segment, elapsed_ms, offset_m, is_steady = progress
        if tolerance_s <= 0 and (not self.privacy or self.privacy.confirm_jam(progress)):
            remaining_fraction = max(1 - offset_m / self.roads.length_m.item(segment), 0)
            min_travel_s = elapsed_ms / 1000 + self.roads.free_flow_s.item(segment) * remaining_fraction
            projection = encode_projection(
                progress, self.roads.length_m.item(segment), self.roads.free_flow_s.item(segment)
            )
            self.report_travel_time(now, segment, min_travel_s, STUCK, extra=projection)
            tolerance_s = self.estimator.get_delay_tolerance_s(progress)
        # The tolerance includes a red light until the traffic is known to be steady, so check again sooner.
        return round(1000 * min(max(tolerance_s, 1), NEVER if is_steady else parameters.recheck_s))

    def _discard_private_reports(self, privacy: PrivacyBuffer) -> None:
        for report in privacy.find_nearby_reports():
            self._peer.remove_report(report)
            self._peer.events.append(ReportRetracted(report))
        self._peer.events += map(ReportDiscarded, privacy.end_drive())
