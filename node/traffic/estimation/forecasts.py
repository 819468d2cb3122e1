"""The forecasts that roadside units have published."""

from collections.abc import Mapping

from roadword.node.gossip.reports import Report
from roadword.node.roads.network import Floats
from roadword.node.traffic.parameters import EstimatorParameters

MAX_FORECASTS = 2500


def _get_target_s(forecast: Report) -> int:
    return forecast.time_s + 60 * forecast.horizon_min


class Forecasts:
    """Keeps each segment's newest forecast in `reports`, and also in the estimator's `evidence`."""

    def __init__(self, parameters: EstimatorParameters, evidence: dict[int, Report]) -> None:
        self.reports: dict[int, Report] = {}
        self._parameters, self._evidence = parameters, evidence
        self._times_s: dict[int, float] = {}  # by segment, bounded like a measurement

    def add_forecast(self, report: Report, segment: int, utc_s: int, typical_s: float, max_s: float) -> float:
        """Add `report`, limited to `max_s`, and return the seconds by which it changes the forecast."""
        previous = self.reports.get(segment)
        if self._is_expired(report, utc_s) or (
            previous and (report.time_s, report.id) <= (previous.time_s, previous.id)
        ):
            return 0.0
        previous_s = self._times_s.get(segment, typical_s)
        self.remove_forecast(segment)
        self.reports[segment] = self._evidence[report.id] = report
        self._times_s[segment] = min(report.travel_s, max_s)
        change_s = abs(self._times_s[segment] - previous_s)
        if len(self.reports) > MAX_FORECASTS:
            self.remove_forecast(next(iter(self.reports)))
        return self._parameters.forecast_weight * change_s

    def remove_forecast(self, segment: int) -> None:
        """Remove the forecast of `segment`, if there is one."""
        if report := self.reports.pop(segment, None):
            self._evidence.pop(report.id, None)
            del self._times_s[segment]

    def remove_expired(self, utc_s: int) -> None:
        """Remove the forecasts whose span has ended at `utc_s`."""
        for segment, report in list(self.reports.items()):
            if self._is_expired(report, utc_s):
                self.remove_forecast(segment)

    def apply_forecasts(self, times_s: Floats, latest: Mapping[int, Report], utc_s: int) -> None:
        """Raise `times_s` in place, except on segments whose `latest` measurement is recent."""
        for segment in self.reports:
            times_s[segment] += self.compute_increase_s(segment, times_s.item(segment), latest, utc_s)

    def compute_increase_s(
        self, segment: int, time_s: float, latest: Mapping[int, Report], utc_s: int
    ) -> float:
        """Return what the forecast of `segment` adds at `utc_s` to the estimate `time_s`."""
        parameters, forecast, report = self._parameters, self.reports.get(segment), latest.get(segment)
        if not forecast or abs(utc_s - _get_target_s(forecast)) > parameters.forecast_span_s:
            return 0.0
        if report and report.time_s > utc_s - parameters.measurement_priority_s:
            return 0.0
        return parameters.forecast_weight * max(self._times_s[segment] - time_s, 0)

    def _is_expired(self, report: Report, utc_s: int) -> bool:
        return utc_s > _get_target_s(report) + self._parameters.forecast_span_s
