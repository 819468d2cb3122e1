"""Reports free kerbside spaces, and guides a driver who is near the destination to the best one."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from roadword.node.application import VehicleApplication
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import NEVER, Timestamp
from roadword.node.parking.availability import CountTable, DensityEstimator, FreeCount
from roadword.node.parking.kerbs import compute_midpoint, find_candidates, has_kerb, snap_to_kerb
from roadword.node.parking.parameters import ParkingParameters
from roadword.node.parking.search import Search
from roadword.node.roads.matching.geometry import MAX_MATCH_DISTANCE_M, get_geometry

PARKING_KIND = 3  # the report's 16-bit value is the count of free spaces
MAX_FREE_COUNT = 1000
FULL_LABEL_CHANGE = 0.4  # the change in probability from which a report's label is 1


class ParkingInput(Struct, frozen=True, forbid_unknown_fields=True):
    """A count of `free` spaces at `lat` and `lon`, on `segment_id`, or by default on the current segment.

    `parked` ends the search.
    """

    free: Annotated[int, Meta(ge=0, le=MAX_FREE_COUNT)] | None = None
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=180)] | None = None
    segment_id: Annotated[str, Meta(pattern="^[0-9a-fA-F]{1,16}$")] | None = None
    parked: bool = False

    def __post_init__(self) -> None:
        if self.free is None and not self.parked:
            raise ValueError("free (a count of spaces) is required unless parked is true")
        if (self.lat is None) != (self.lon is None):
            raise ValueError(f"lat ({self.lat}) and lon ({self.lon}) must be set together")
        if self.segment_id and self.lat is not None:
            raise ValueError(f"segment_id ({self.segment_id}) and lat ({self.lat}) are mutually exclusive")


class ParkingApplication(VehicleApplication):
    """During a search, the vehicle's destination is the recommended segment instead of the driver's.

    Reports stay out of digests: they change so quickly that neighbours' digests would never agree.
    """

    name = "parking"
    kinds = frozenset({PARKING_KIND})
    parameters_type = ParkingParameters
    input_type = ParkingInput
    features = {  # noqa: RUF012
        "available": lambda candidates: candidates.rows["travel_ds"] > 0,
        "free_count": lambda candidates: candidates.rows["travel_ds"],
    }
    example_inputs = ({"free": 2}, {"free": 0}, {"free": 1}, {"parked": True})
    parameters: ParkingParameters

    def initialize_state(self) -> None:
        self._geometry = get_geometry(self.vehicle.roads)
        self._reported = CountTable(self.parameters)
        self._counts = CountTable(self.parameters)  # also has own observations that were not published
        self._density = DensityEstimator(self.parameters)
        self._destination: int | None = None  # the driver's
        self._target: int | None = None  # the vehicle's destination, as this application last saw or set it
        self._search: Search | None = None
        self._deadline_ms = NEVER
        self._planned_segment: int | None = None  # the vehicle's segment at the last plan, while it is valid

    def validate_report(self, report: Report, subject: int, utc_s: int, pseudonym: int) -> str | None:
        is_plausible = report.travel_ds <= MAX_FREE_COUNT and has_kerb(self.vehicle.roads, subject)
        return None if is_plausible else "report_absurd"

    def apply_report(self, report: Report, subject: int, utc_s: int, is_local: bool) -> float:
        count = FreeCount(report.time_s, report.travel_ds)
        previous_probability = self._estimate_availability(subject, utc_s)
        if not self._reported.add_count(subject, count):
            return 0.0
        self._add_count(subject, count)
        change = abs(self._estimate_availability(subject, utc_s) - previous_probability)
        return self.parameters.space_value_s * change

    def label_report(self, report: Report, subject: int, significance_s: float) -> float:
        return min(significance_s / self.parameters.space_value_s / FULL_LABEL_CHANGE, 1.0)

    def handle_input(self, now: Timestamp, data: ParkingInput) -> None:
        if data.free is not None:
            self._add_observation(now, self._locate_observation(data), data.free)
        if data.parked:
            self._end_search()

    def handle_timer(self, now: Timestamp) -> int:
        vehicle = self.vehicle
        if vehicle.destination != self._target:
            self._set_destination(vehicle.destination)
        elif now.mono_ms >= self._deadline_ms:
            self._end_search()
        position = vehicle.position
        if position and self._destination is not None and position.segment != self._planned_segment:
            self._update_target(now, self._destination, position.segment)
        return self._deadline_ms

    def get_output(self, now: Timestamp) -> dict[str, Any]:
        utc_s, position = (now.utc_ms or 0) // 1000, self.vehicle.position
        segments = [segment for segment in self._counts if self._counts.compute_probability(segment, utc_s)]
        is_current = self.vehicle.destination == self._target
        is_searching = is_current and self._search is not None
        target = self._target if is_searching else None
        if not is_searching and position and segments:
            destination = self._destination if is_current else self.vehicle.destination
            destination = position.segment if destination is None else destination
            search = Search(
                self.vehicle.router, self.parameters, destination, np.array(segments), self._counts
            )
            target = search.select_segment(position.segment, utc_s, 0.0)
        spaces = [self._describe_segment(segment, utc_s) for segment in segments]
        return {
            "searching": is_searching,
            "recommended": None if target is None else self._describe_segment(target, utc_s),
            "spaces": sorted(spaces, key=lambda space: (-space["probability"], space["segment_id"])),
        }

    def dump_state(self) -> bytes:
        """Return the ids of the driver's destination and of the segment that replaces it, if they differ."""
        if self._destination is None or self._target is None or self._destination == self._target:
            return b""
        return msgspec.msgpack.encode(self.vehicle.roads.ids[[self._destination, self._target]].tolist())

    def load_state(self, state: bytes) -> None:
        segment_ids = msgspec.msgpack.decode(state, type=tuple[int, int]) if state else ()
        if segment_ids and all(segment_id in self.subject_indexes for segment_id in segment_ids):
            self._destination, self._target = (self.subject_indexes[segment_id] for segment_id in segment_ids)

    def _locate_observation(self, data: ParkingInput) -> int:
        segment = position.segment if (position := self.vehicle.position) else None
        if data.segment_id:
            if (segment := self.subject_indexes.get(int(data.segment_id, 16))) is None:
                raise RoadwordError(f"segment_id {data.segment_id} is not on the map")
        elif data.lat is not None and data.lon is not None:
            if (segment := snap_to_kerb(self._geometry, data.lat, data.lon, segment)) is None:
                raise RoadwordError(
                    f"no street is within {MAX_MATCH_DISTANCE_M:g} m of lat {data.lat}, lon {data.lon}"
                )
        elif segment is None:
            raise RoadwordError("the vehicle has no position on the map, so lat and lon are required")
        return segment

    def _add_observation(self, now: Timestamp, segment: int, free: int) -> None:
        """Record a count, and report it if it differs enough from what the reports imply.

        A count on a highway or a ramp is ignored: it comes from a hard shoulder or a map-matching error.
        """
        if now.utc_ms is None:
            raise RoadwordError("the node has no UTC time yet, so it cannot timestamp an observation")
        if not has_kerb(self.vehicle.roads, segment):
            return
        utc_s, previous = now.utc_ms // 1000, self._counts.get(segment)
        if not previous or previous.free != free or utc_s - previous.time_s > self.parameters.vacancy_s / 10:
            self._density.add_count(free, self.vehicle.roads.length_m.item(segment))
        self._counts.pop(segment, None)  # an own observation overrides any report
        self._add_count(segment, FreeCount(utc_s, free))
        change = abs(bool(free) - self._estimate_availability(segment, utc_s))
        if change >= self.parameters.min_report_change:
            self.vehicle.create_report(now, segment, PARKING_KIND, free)

    def _estimate_availability(self, segment: int, utc_s: int) -> float:
        """Return the probability of a free space on `segment` that the reports alone imply."""
        mean_count = self._density.free_per_m * self.vehicle.roads.length_m.item(segment)
        return self._reported.estimate_availability(segment, utc_s, mean_count)

    def _add_count(self, segment: int, count: FreeCount) -> None:
        """Store `count`, and plan again if it may change the target before the next junction."""
        if self._counts.add_count(segment, count) and self._search:
            is_candidate = self._search.update_count(segment, count)
            if is_candidate and (count.free or segment == self._target):
                self._planned_segment = None

    def _set_destination(self, destination: int | None) -> None:
        self._destination = self._target = destination
        self._search, self._planned_segment, self._deadline_ms = None, None, NEVER

    def _end_search(self) -> None:
        """Clear the vehicle's destination, unless the driver has just set a new one."""
        if self._target is not None and self.vehicle.destination == self._target:
            self.vehicle.set_destination(None)
        self._set_destination(None)

    def _update_target(self, now: Timestamp, destination: int, segment: int) -> None:
        vehicle, parameters, self._planned_segment = self.vehicle, self.parameters, segment
        if not self._search:
            if destination == self._target and not self._is_approaching(destination, segment):
                return
            candidates = find_candidates(self._geometry, destination, parameters.search_radius_m)
            self._search = Search(vehicle.router, parameters, destination, candidates, self._counts)
            self._deadline_ms = now.mono_ms + round(1000 * parameters.search_timeout_s)
        target = self._search.select_segment(segment, (now.utc_ms or 0) // 1000, self._density.free_per_m)
        if target is not None and target != self._target:
            self._target = target
            vehicle.set_destination(target)

    def _is_approaching(self, destination: int, segment: int) -> bool:
        """Return whether `segment` is `destination`, or a street within about `approach_m` of it."""
        edges, starts = self._geometry.pieces, self.vehicle.roads.point_starts
        distance_m = abs(edges[starts.item(segment + 1) - 2].start - edges[starts.item(destination)].start)
        return segment == destination or (
            distance_m <= self.parameters.approach_m and has_kerb(self.vehicle.roads, segment)
        )

    def _describe_segment(self, segment: int, utc_s: int) -> dict[str, Any]:
        """Return the output for `segment`. Without a known free space, `free` and `age_s` are None."""
        lon, lat = compute_midpoint(self._geometry, segment)
        probability = self._counts.compute_probability(segment, utc_s)
        count = self._counts[segment] if probability else None
        return {
            "segment_id": f"{self.vehicle.roads.ids.item(segment):016x}",
            "lat": round(lat, 6),
            "lon": round(lon, 6),
            "free": count.free if count else None,
            "age_s": max(utc_s - count.time_s, 0) if count else None,
            "probability": round(probability, 3),
        }
