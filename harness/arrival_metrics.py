"""Compares the trip time predicted at departure with the actual one."""

from statistics import fmean

from roadword.harness.fleets.messages import ArrivalEstimate
from roadword.harness.mobility.built_in import BuiltInMobility, TripKey


class ArrivalRecorder:
    def __init__(self, mobility: BuiltInMobility) -> None:
        self._mobility = mobility
        self._estimates: dict[TripKey, ArrivalEstimate] = {}

    def record_estimate(self, index: int, estimate: ArrivalEstimate, now_ms: int) -> None:
        """Store `estimate` if vehicle `index` departs on a measured trip in the step at `now_ms`."""
        vehicle = self._mobility.vehicles[index]
        if vehicle.departed_ms in (None, now_ms) and vehicle.trip_index < vehicle.measured_trip_count:
            self._estimates[index, vehicle.trip_index] = estimate

    def list_outcomes(self) -> list[tuple[ArrivalEstimate, float]]:
        """Return the estimate and the actual seconds of each completed trip that has an estimate."""
        times_s = self._mobility.times_by_trip_s
        return [(self._estimates[key], times_s[key]) for key in sorted(self._estimates.keys() & times_s)]

    def compute_means(self) -> dict[str, float]:
        """Return the mean absolute error, and the coverage if any estimate has an interval."""
        if not (outcomes := self.list_outcomes()):
            return {}
        means = {"arrival_error_s": fmean(abs(e.remaining_s - actual_s) for e, actual_s in outcomes)}
        if any(estimate.earliest_s != estimate.latest_s for estimate, _ in outcomes):
            means["arrival_coverage"] = fmean(e.earliest_s <= s <= e.latest_s for e, s in outcomes)
        return means
