"""Records the ends, the predicted time and the reroutes of each trip."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.mobility_model import MobilityModel
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Route


@dataclass(slots=True)
class _Trip:
    origin: int
    destination: int
    assigned_ms: int
    predicted_s: float | None = None
    reroute_count: int = 0


class TripLog:
    def __init__(self, roads: RoadMap, mobility: MobilityModel) -> None:
        self._roads, self._mobility = roads, mobility
        self._trips: defaultdict[int, list[_Trip]] = defaultdict(list)  # by vehicle index

    def record_destinations(self, now_ms: int, requests: dict[int, StepRequest]) -> None:
        """Start a trip for each new destination in the mobility model's `requests`."""
        for index, request in requests.items():
            if request.destination is not None:
                origin = self._mobility.vehicles[index].route[0]
                self._trips[index].append(_Trip(origin, request.destination, now_ms))

    def record_prediction(self, now_ms: int, index: int, trip_s: float) -> None:
        """Store `trip_s` if the trip of vehicle `index` starts at `now_ms`."""
        if (trips := self._trips.get(index)) and trips[-1].assigned_ms == now_ms:
            trips[-1].predicted_s = trip_s

    def record_route(self, now_ms: int, index: int, previous: Route) -> None:
        """Count a reroute if vehicle `index` now follows a route other than `previous`, to the same end."""
        route, trips = self._mobility.vehicles[index].route, self._trips.get(index)
        if trips and trips[-1].assigned_ms < now_ms and route[-1] == previous[-1] and route != previous:
            trips[-1].reroute_count += 1

    def build_rows(self) -> list[list[Any]]:
        """Return the columns of the table `trips` after `day`, for each measured trip."""
        rows, trip_counts = [], Counter[int]()
        for index, departure_ms, arrival_ms in sorted(getattr(self._mobility, "completed_trips", ())):
            trip_index, trips = trip_counts[index], self._trips.get(index, [])
            trip_counts[index] += 1
            details: list[Any] = [None, None, None, 0]
            if trip_index < len(trips):
                trip = trips[trip_index]
                ids = [f"{self._roads.ids.item(end):016x}" for end in (trip.origin, trip.destination)]
                details = [*ids, trip.predicted_s and round(trip.predicted_s, 3), trip.reroute_count]
            times_s = departure_ms / 1000, arrival_ms / 1000, (arrival_ms - departure_ms) / 1000
            rows.append([index, trip_index, *times_s, *details])
        return rows
