"""Keeps the end of a drive off the air.

A vehicle cannot know that it is about to park, so it withholds each report until it is `private_m` from the
report's segment, and discards what it still withholds when the drive ends. Reports of jams are exempt.
Parking also looks like slow traffic, so a delay counts as a jam only if it is long and the vehicle drives on.
"""

from collections import deque

from roadword.node.gossip.reports import MEASURED, STUCK, Report
from roadword.node.roads.matching.geometry import Geometry
from roadword.node.roads.network import RoadType
from roadword.node.traffic.parameters import MeasurementParameters
from roadword.node.traffic.traversal import SLOW_RATIO, Progress

MAX_WITHHELD = MAX_PUBLISHED = 256

type SegmentReport = tuple[Report, int]  # with the index of its segment


class PrivacyBuffer:
    """A vehicle's own reports of the current drive."""

    def __init__(self, geometry: Geometry, parameters: MeasurementParameters) -> None:
        self._geometry, self._parameters = geometry, parameters
        self._withheld: deque[SegmentReport] = deque(maxlen=MAX_WITHHELD)
        self._published: deque[SegmentReport] = deque(maxlen=MAX_PUBLISHED)
        self._provisional: deque[SegmentReport] = deque(maxlen=MAX_PUBLISHED)
        self._point = 0j  # the last position that was confirmed by movement
        self._released_segment: int | None = None
        self._delay_start: tuple[int, complex] | None = None  # the segment and position of a long delay

    def is_exempt(self, report: Report, segment: int) -> bool:
        """Return whether a measured report of congestion may be published at once."""
        free_flow_s = self._geometry.roads.free_flow_s.item(segment)
        return (
            self._is_motorway(segment)
            or report.travel_s
            >= max(SLOW_RATIO * free_flow_s, free_flow_s + self._parameters.min_jam_delay_s)
            or any(
                earlier.kind == STUCK and earlier.time_s >= report.time_s - report.travel_s
                for earlier, earlier_segment in self._published
                if earlier_segment == segment
            )
        )

    def confirm_jam(self, progress: Progress) -> bool:
        """Return whether parking cannot explain the delay in `progress`, so that it may be reported."""
        roads, segment = self._geometry.roads, progress.segment
        if self._is_motorway(segment):
            return True
        free_flow_s = roads.free_flow_s.item(segment) * progress.offset_m / roads.length_m.item(segment)
        if (
            not progress.is_steady
            and progress.elapsed_ms / 1000 - free_flow_s < self._parameters.min_jam_delay_s
        ):
            return False
        if not self._delay_start or self._delay_start[0] != segment:
            self._delay_start = segment, self._point
        driven_m = abs(self._point - self._delay_start[1]) + (progress.offset_m if progress.is_steady else 0)
        if driven_m < self._parameters.parking_manoeuvre_m:
            return False
        self._delay_start = None
        return True

    def add_withheld(self, report: Report, segment: int) -> None:
        """Buffer `report` until the vehicle is far from `segment`."""
        self._withheld.append((report, segment))

    def add_published(self, report: Report, segment: int) -> None:
        """Record that `report` was published, so that it can be retracted."""
        self._published.append((report, segment))
        if report.kind == MEASURED:
            self._provisional.append((report, segment))

    def confirm_reports(self) -> list[SegmentReport]:
        """Return, once each, the measurements that were published at once and are now far enough away."""
        confirmed = [entry for entry in self._provisional if not self._is_near(entry[1])]
        for entry in confirmed:
            self._provisional.remove(entry)
        return confirmed

    def release_reports(self, point: complex) -> list[SegmentReport]:
        """Record the vehicle's position, and return the withheld reports that are now far enough from it."""
        if point == self._point:
            return []
        self._point = point
        released = [entry for entry in self._withheld if not self._is_near(entry[1])]
        for entry in released:
            self._withheld.remove(entry)
            self._published.append(entry)
            self._released_segment = entry[1]
        return released

    def get_public_segment(self) -> int | None:
        """Return a recently driven segment that frames may give as the sender's location."""
        segment = self._released_segment
        return None if segment is None or self._is_near(segment) else segment

    def find_nearby_reports(self) -> list[Report]:
        """Return the published reports that are within `private_m` of the vehicle."""
        return [report for report, segment in self._published if self._is_near(segment)]

    def end_drive(self) -> list[Report]:
        """Forget the drive, and return the reports that were never published."""
        discarded = [report for report, _ in self._withheld]
        self._withheld.clear()
        self._published.clear()
        self._provisional.clear()
        self._released_segment = self._delay_start = None
        return discarded

    def _is_motorway(self, segment: int) -> bool:
        return bool(self._geometry.roads.road_type.item(segment) == RoadType.MOTORWAY)

    def _is_near(self, segment: int) -> bool:
        return self._geometry.is_within(segment, self._point, self._parameters.private_m)
