"""Roadside units (RSUs): stationary nodes, and the backhaul between them."""

from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from roadword.harness.fleets.messages import StepRequest
from roadword.harness.mobility.point_snapping import compute_segment_ends_m, find_nearest_segment
from roadword.harness.network.rsu_placement import select_rsu_segments
from roadword.harness.scenario import Scenario, is_in_intervals
from roadword.node.gossip.reports import Kind, Report
from roadword.node.roads.position import RoadPosition
from roadword.node.roads.routing import Router


class RoadsideUnits:
    """`numbers` holds the RSUs' node indexes, which follow those of the vehicles."""

    def __init__(self, router: Router, scenario: Scenario) -> None:
        roads, settings = router.roads, scenario.roadside
        segments = [find_nearest_segment(roads, point, "roadside.positions") for point in settings.positions]
        lon_lats = [(point.lon, point.lat) for point in settings.positions]
        self.positions_m = roads.project(np.reshape(lon_lats, (-1, 2)))
        if settings.count:
            selected = select_rsu_segments(router, settings.count, scenario.node.range_m, self.positions_m)
            segments += selected
            self.positions_m = np.concatenate([self.positions_m, compute_segment_ends_m(roads)[selected]])
        self.numbers = range(scenario.vehicles, scenario.node_count)
        self.road_positions = {
            index: RoadPosition(segment, roads.length_m.item(segment), 0.0)
            for index, segment in zip(self.numbers, segments, strict=True)
        }
        self._has_backhaul = settings.linked
        self._outages = scenario.faults.broker_outage
        self._forecasts: defaultdict[int, list[Report]] = defaultdict(list)
        # In transit on the backhaul, each with the RSUs that already have it.
        self._backhaul_frames: dict[int, tuple[Any, set[int]]] = {}
        self._backhaul_forecasts: list[tuple[list[Report], int]] = []

    def forecast(self, index: int, reports: Iterable[Report]) -> None:
        """Make RSU `index` publish `reports` in the next step.

        Their times are UTC, as from `get_timestamp`.
        """
        reports = list(reports)
        if index not in self.numbers or any(report.kind != Kind.FORECAST for report in reports):
            raise ValueError(f"index ({index}) must be in {self.numbers}, and reports must be forecasts")
        self._forecasts[index] += reports

    def update_requests(self, now_ms: int, requests: defaultdict[int, StepRequest], down: Set[int]) -> None:
        """Add the backhaul's deliveries to `requests`, and queue this step's frames and forecasts on it."""
        if now_ms == 0:
            for index in self.numbers:
                requests[index]
        for frame, recipients in self._backhaul_frames.values():
            for index in self.numbers:
                if index not in recipients:
                    requests[index].backhaul_frames.append(frame)
        for reports, origin in self._backhaul_forecasts:
            for index in self.numbers:
                if index != origin:
                    requests[index].forecasts += reports
        self._backhaul_frames, self._backhaul_forecasts = {}, []
        is_backhaul_up = self._has_backhaul and not is_in_intervals(self._outages, now_ms)
        for index in self.numbers:
            if reports := self._forecasts.pop(index, []):
                requests[index].forecasts += reports
            if is_backhaul_up and index in requests and index not in down:
                if reports:
                    self._backhaul_forecasts.append((reports, index))
                for frame in requests[index].frames:
                    self._backhaul_frames.setdefault(id(frame), (frame, set()))[1].add(index)
