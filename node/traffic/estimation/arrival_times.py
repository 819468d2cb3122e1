"""Predicts the time for a route. Each segment counts as it is expected to be when the vehicle reaches it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadword.node.gossip.reports import Report
from roadword.node.roads.network import Floats
from roadword.node.traffic.estimation.deviations import MIN_TYPICAL_RATIO, Deviations
from roadword.node.traffic.estimation.forecasts import Forecasts
from roadword.node.traffic.estimation.incidents import Incidents
from roadword.node.traffic.parameters import EstimatorParameters
from roadword.node.traffic.typical.delay_model import DelayModel
from roadword.node.traffic.typical.typical_times import TypicalTimes


class ArrivalPredictor:
    """Reads the estimator's parts, and changes none of them."""

    def __init__(
        self,
        parameters: EstimatorParameters,
        delays: DelayModel,
        typical: TypicalTimes,
        deviations: Deviations,
        incidents: Incidents,
        forecasts: Forecasts,
    ) -> None:
        self._parameters, self._delays, self._typical = parameters, delays, typical
        self._deviations, self._incidents, self._forecasts = deviations, incidents, forecasts

    def predict_time_s(
        self,
        times_s: Floats,
        latest: Mapping[int, Report],
        route: list[int],
        fractions: list[float],
        utc_s: int,
    ) -> float:
        """Return the expected time for `fractions` of the segments in `route`, from `utc_s`.

        `times_s` are the estimates without forecasts, and `latest` holds each segment's newest report.
        """
        segments: NDArray[Any] = np.array(route, np.intp)
        current_s, typical_s = times_s[segments], self._typical.times_s[segments]
        driven_s = current_s * fractions
        entries_s = driven_s.cumsum() - driven_s
        predicted_s = current_s + self._typical.predict_changes_s(segments, entries_s)
        for index in (current_s != typical_s).nonzero()[0].tolist():
            segment, entry_s = route[index], round(entries_s.item(index))
            if (incident := self._incidents.by_segment.get(segment)) and incident.probability:
                excess_s = current_s.item(index) - typical_s.item(index)
                retained = self._incidents.compute_probability(incident, utc_s + entry_s)
                retained = min(retained / incident.probability, 1)
            elif segment in self._incidents.implied:
                excess_s = current_s.item(index) - typical_s.item(index)
                retained = self._incidents.compute_implied_survival(segment, entry_s)
            else:
                excess_s = self._deviations.get_deviation_s(segment, typical_s.item(index), utc_s)
                retained = self._deviations.compute_decay(entry_s)
            predicted_s[index] -= (1 - retained) * excess_s
        for index, segment in enumerate(route) if self._forecasts.reports else ():
            arrival_s = utc_s + round(entries_s.item(index))
            predicted_s[index] += self._forecasts.compute_increase_s(
                segment, predicted_s.item(index), latest, arrival_s
            )
        return float(np.maximum(predicted_s, MIN_TYPICAL_RATIO * typical_s) @ fractions)

    def compute_variance(self, times_s: Floats, route: list[int], fractions: list[float]) -> float:
        """Return the variance, in square seconds, of the time for `fractions` of the segments in `route`."""
        variance = total_s = 0.0
        explained_fractions = self._typical.get_explained_fractions(route)
        for segment, fraction, explained_fraction in zip(route, fractions, explained_fractions, strict=True):
            time_s = times_s.item(segment)
            segment_variance = self._delays.get_variance(segment, time_s)
            segment_variance *= 1 - explained_fraction
            if incident := self._incidents.by_segment.get(segment):
                segment_variance += incident.probability * (1 - incident.probability) * incident.delay_s**2
            variance, total_s = variance + fraction * segment_variance, total_s + fraction * time_s
        parameters = self._parameters
        return parameters.interval_variance_factor * (variance + (parameters.route_sigma * total_s) ** 2)
