"""Scores parameters by replaying a trace through a new estimator."""

from collections.abc import Iterator

import numpy as np

from roadword.harness.fitting.traces import Input, Trace
from roadword.node.gossip.reports import MEASURED, TYPICAL
from roadword.node.traffic.estimation.travel_time_estimator import TravelTimeEstimator
from roadword.node.traffic.parameters import TrafficParameters

MEAN_DETOUR_S = 60.0
TRIP_S = 400  # the length of the stretches of driving that calibrate the arrival interval
MAX_GAP_S = 5  # between the traversals of one stretch


def compute_loss(trace: Trace, parameters: TrafficParameters) -> float:
    """Return the mean regret, in seconds per trip, of deciding for each segment whether to avoid it.

    The cost of each detour is exponentially distributed. This loss is a Bregman divergence, so the expected
    travel time minimizes it.
    """
    normal_s = np.quantile([truth_s for _, truth_s, _ in trace.truths], 0.1, axis=0)
    losses = []
    for inputs in trace.inputs:
        estimator, index = TravelTimeEstimator(trace.roads, parameters, lambda report: None), 0
        for utc_s, truth_s, is_warmup in trace.truths:
            while index < len(inputs) and inputs[index].utc_s <= utc_s:
                _apply_input(estimator, inputs[index])
                index += 1
            estimator.update_estimates(1000 * utc_s)
            if not is_warmup:
                true, estimated = (
                    np.maximum((times_s - normal_s) / MEAN_DETOUR_S, -1)
                    for times_s in (truth_s, estimator.times_s)
                )
                losses.append(trace.flows @ (np.exp(-true) - np.exp(-estimated) * (1 + estimated - true)))
    return MEAN_DETOUR_S * float(np.mean(losses))


def iter_standardized_errors(trace: Trace, parameters: TrafficParameters) -> Iterator[float]:
    """Yield the error, in predicted standard deviations, of the time for each stretch that a node drove."""
    for inputs in trace.inputs:
        estimator = TravelTimeEstimator(trace.roads, parameters, lambda report: None)
        own = [entry for entry in inputs if entry.is_local and entry.report.kind == MEASURED]
        own_count = 0
        for entry in inputs:
            _apply_input(estimator, entry)
            if own_count < len(own) and entry is own[own_count]:
                own_count += 1
                if stretch := _find_stretch(entry.utc_s, own[own_count:]):
                    estimator.update_estimates(1000 * entry.utc_s)
                    route = [later.segment for later in stretch]
                    fractions, actual_s = [1.0] * len(route), sum(later.report.travel_s for later in stretch)
                    error_s = actual_s - estimator.predict_route_time_s(route, fractions)
                    yield error_s / estimator.compute_route_variance(route, fractions) ** 0.5


def _find_stretch(start_s: int, traversals: list[Input]) -> list[Input]:
    """Return the first `traversals` that take TRIP_S from `start_s`, or [] if there is a gap before."""
    end_s = start_s
    for count, (_, report, _, _) in enumerate(traversals, 1):
        if report.time_s - report.travel_s > end_s + MAX_GAP_S:
            break
        if (end_s := report.time_s) >= start_s + TRIP_S:
            return traversals[:count]
    return []


def _apply_input(estimator: TravelTimeEstimator, entry: Input) -> None:
    utc_s, report, segment, is_local = entry
    if 1000 * utc_s >= estimator.update_utc_ms:
        estimator.update_estimates(1000 * utc_s)
    if report.kind == TYPICAL:
        estimator.get_applications()[0].apply_report(report, segment, utc_s, is_local)
    else:
        estimator.add_report(report, segment, utc_s, is_local)
