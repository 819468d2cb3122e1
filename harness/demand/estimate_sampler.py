"""Compares each node's estimate for the road ahead with the time that its recorded vehicle then took."""

import math
from statistics import fmean

from roadword.harness.demand.trace_mobility import TraceMobility
from roadword.harness.fleets.messages import Fleet
from roadword.harness.metrics import RouteSampler
from roadword.harness.scenario import Scenario
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.routing import Router


class EstimateSampler(RouteSampler):
    """Samples on the same schedule as regret, which a fixed route does not have."""

    def __init__(self, router: Router, mobility: TraceMobility, scenario: Scenario) -> None:
        assert scenario.traces
        super().__init__(router, mobility, scenario)
        self._vehicles, self._horizon_s = mobility.vehicles, scenario.traces.horizon_s
        self._counts = mobility.counts
        self._errors_s: list[float] = []
        self._actual_times_s: list[float] = []

    def sample_routes(self, now_ms: int, fleet: Fleet) -> None:
        """Record the error of each vehicle that is due at `now_ms`, and extend its `route` by that path."""
        paths = {}
        for index in self.get_due_vehicles(now_ms):
            if scheduled := (vehicle := self._vehicles[index]).scheduled:
                path = scheduled.drive.find_path_ahead(now_ms + scheduled.offset_ms, self._horizon_s)
                vehicle.route = vehicle.route[:1] + (path.segments if path else [])
                if path:
                    paths[index] = path
        if not paths:
            return
        estimates_s = fleet.get_estimates_s({index: path.segments for index, path in paths.items()})
        for index, path in paths.items():
            self._actual_times_s.append(actual_s := (path.times_ms[-1] - path.times_ms[0]) / 1000)
            self._errors_s.append(math.fsum(estimates_s[index]) - actual_s)
        self._counts["estimate_samples"] = len(self._errors_s)

    def compute_means(self) -> dict[str, float]:
        """Return the mean absolute error, the mean error and the mean actual time, in seconds."""
        if not self._errors_s:
            raise RoadwordError(
                "no equipped vehicle had a matched road ahead at its sample time; "
                "use longer traces, more vehicles or a map that covers them"
            )
        return {
            "estimate_error_s": fmean(map(abs, self._errors_s)),
            "estimate_bias_s": fmean(self._errors_s),
            "actual_time_s": fmean(self._actual_times_s),
        }
