"""Selects the series that a sweep's plots show."""

import math

from roadword.harness.experiments.sweeps.curves import Curve, is_number
from roadword.harness.output.line_plot import Plot, lay_out_plot, scale_x_values
from roadword.harness.output.metric_formats import AIR, REGRET, TRIP, MetricFormat


def lay_out_plots(curve: Curve) -> list[Plot]:
    """Return the plots of `curve`: regret, the regret and trip time saved, and radio traffic."""
    metrics = (REGRET, TRIP) if curve.metric is REGRET else (curve.metric,)
    saved_metrics = metrics if curve.treatment != curve.control else ()
    savings = [_lay_out_metric(curve, metric, curve.control) for metric in saved_metrics]
    return [_lay_out_metric(curve, curve.metric, None), *savings, _lay_out_metric(curve, AIR, None)]


def _lay_out_metric(curve: Curve, metric: MetricFormat, control: str | None) -> Plot:
    """Plot each policy's paired saving in `metric` over `control`, or its mean if `control` is None."""
    series: dict[str, list[tuple[float, float]]] = {}  # values and margins, by policy
    for point in curve.points:
        for policy in point.comparison.policies:
            if control is None:
                series.setdefault(policy, []).append((point.comparison.compute_mean(policy, metric.key), 0.0))
            elif policy != control:
                saving = point.comparison.compute_difference(control, metric.key, policy)
                series.setdefault(policy, []).append((saving.mean, saving.margin or 0.0))
    x_labels = list(zip(_compute_x_positions(curve), (point.label for point in curve.points), strict=True))
    if control is None:
        return lay_out_plot(metric.title, f"{metric.description} Lower is better.", metric, series, x_labels)
    caption = f"Against “{control}” on the same seeds, with 95% intervals. Higher is better."
    return lay_out_plot(f"{metric.name} saved", caption, metric, series, x_labels)


def _compute_x_positions(curve: Curve) -> list[float]:
    """Use a log scale for numbers that span an order of magnitude, and equal spacing for other types."""
    values = [point.value for point in curve.points]
    if not all(map(is_number, values)):
        values = list(range(len(values)))
    elif 0 < values[0] <= values[-1] / 10:
        values = list(map(math.log, values))
    return scale_x_values(values)
