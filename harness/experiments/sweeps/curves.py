"""Groups a sweep's points into curves along one axis, and summarizes each curve in words."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from roadword.harness.experiments.sweeps.runner import SweepResult
from roadword.harness.output.comparison import Comparison
from roadword.harness.output.key_result import Headline, describe_attribution
from roadword.harness.output.metric_formats import (
    REGRET,
    SINGLE_SEED_WARNING,
    TRIP,
    MetricFormat,
    format_count,
)
from roadword.harness.output.statistics import Difference
from roadword.harness.output.trace_headline import describe_estimate_error
from roadword.harness.results import Experiment

# Axes on which a larger value is expected to reduce regret: the title, and a template for one value.
MONOTONIC_AXES = {
    "vehicles": ("Equipped vehicles", "{} vehicles"),
    "equipped_share": ("Share of the traffic equipped", "{} equipped"),
    "sumo.equipped_share": ("Share of the traffic equipped", "{} equipped"),
    "node.range_m": ("Radio range, m", "a range of {} m"),
    "node.database_reports": ("Database size, reports", "a database of {}"),
}


def is_number(value: Any) -> bool:
    """Return whether `value` is an int or a float, but not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def format_axis_value(axis: str, value: Any) -> str:
    """Format `value` for display, as a percentage if `axis` is a fraction."""
    if not is_number(value):
        return str(value).lower() if isinstance(value, bool) else str(value)
    return f"{100 * value:g}%" if axis.endswith("share") else f"{value:,.10g}"


def compute_vehicles_per_km(experiment: Experiment) -> float:
    """Return the vehicles per km of the map's largest component, with each direction counted."""
    roads = experiment.roads
    return experiment.runs[0].vehicles / float(roads.length_m[roads.largest_component].sum() / 1000)


@dataclass(frozen=True)
class CurvePoint:
    """The results at one axis value. `regret` and `trip` are the treatment minus the control."""

    value: Any
    label: str
    vehicle_count: int
    vehicles_per_km: float
    comparison: Comparison
    control_regret_s: float
    treatment_regret_s: float
    regret: Difference
    trip: Difference

    @property
    def reduces_regret(self) -> bool:
        """Whether the treatment's regret is significantly lower than the control's."""
        return self.regret.is_significant and self.regret.mean < 0

    @property
    def halves_regret(self) -> bool:
        """Whether the treatment's regret is at most half the control's."""
        return 2 * self.treatment_regret_s <= self.control_regret_s

    def format_reduction(self) -> str:
        """Return the regret reduction as a percentage, "unclear" if not significant, or "n/a"."""
        if not self.regret.is_significant:
            return "unclear"
        if not self.control_regret_s:
            return "n/a"
        return f"{1 - self.treatment_regret_s / self.control_regret_s:z.0%}"

    def describe_effect(self) -> str:
        """Return a phrase that compares the treatment's regret with the control's."""
        if not (self.control_regret_s and self.regret.is_significant):
            return f"lost {self.treatment_regret_s:.1f} s against {self.control_regret_s:.1f} s"
        text = self.format_reduction()
        return f"added {text[1:]} to that time" if text.startswith("-") else f"saved {text} of that time"


@dataclass(frozen=True)
class Curve:
    axis: str
    fixed_values: str  # the other axes' values, formatted
    control: str
    treatment: str
    points: list[CurvePoint]

    @property
    def title(self) -> str:
        """The display name of the axis."""
        return MONOTONIC_AXES[self.axis][0] if self.axis in MONOTONIC_AXES else self.axis

    @property
    def metric(self) -> MetricFormat:
        """What each point's `regret` holds: regret or, with traces, the error of the estimates."""
        return self.points[0].comparison.primary_metric

    def build_headline(self) -> Headline:
        """Summarize the curve. A value is reported as a threshold only if all larger values also pass."""
        first, last, treatment = self.points[0], self.points[-1], f"“{self.treatment}”"
        if self.metric is not REGRET:
            finding, evidence = describe_estimate_error(last.comparison, self.control, self.treatment)
            return Headline(f"With {self._describe_value(last)}, e{finding[1:]}", evidence)
        if self.treatment == self.control:
            return Headline(f"{treatment} along {self.axis}.", "No other policy was run to compare it with.")
        evidence = f"Against “{self.control}”, it " + "; and ".join(
            f"{point.describe_effect()} with {self._describe_value(point)}"
            + ("" if point.regret.is_significant else " (which may be chance)")
            for point in ([first] if first is last else [first, last])
        )
        evidence += f".{describe_attribution(self.control, self.treatment)}"
        if first.regret.margin is None:
            finding = f"{treatment} and the time lost to poor routes, on one seed."
            return Headline(finding, f"{evidence} {SINGLE_SEED_WARNING}")
        reduced = list(takewhile(lambda point: point.reduces_regret, reversed(self.points)))
        halved = list(takewhile(lambda point: point.halves_regret, reduced))
        subject = f"Against “{self.control}”, {treatment}"
        finding = f"{subject} clearly cut the time lost to poor routes"
        if self.axis in MONOTONIC_AXES and reduced:
            finding += f" from {self._describe_value(reduced[-1])} up"
            finding += f", and halved it from {self._describe_value(halved[-1])}." if halved else "."
        elif reduced_count := sum(point.reduces_regret for point in self.points):
            finding += f" at {reduced_count} of {format_count(len(self.points), 'value')} of {self.axis}."
        else:
            finding = f"{subject} did not clearly cut the time lost to poor routes at any of these values."
        return Headline(finding, f"{evidence} “Clearly” means that the 95% interval leaves out zero.")

    def _describe_value(self, point: CurvePoint) -> str:
        if self.axis not in MONOTONIC_AXES:
            return f"{self.axis} = {point.label}"
        suffix = f", or {format_count(point.vehicle_count, 'vehicle')}" if "equipped" in self.axis else ""
        return MONOTONIC_AXES[self.axis][1].format(point.label) + suffix


def build_curves(sweep: SweepResult) -> list[Curve]:
    """Return curves along the longest numeric axis of `sweep`, one per combination of the other axes."""
    columns = {axis: [values[axis] for values, _ in sweep.points] for axis in sweep.axes}
    axis = max(columns, key=lambda key: (all(map(is_number, columns[key])), len({*map(repr, columns[key])})))
    groups: defaultdict[str, list[tuple[Any, Experiment]]] = defaultdict(list)
    for values, experiment in sweep.points:
        fixed = (f"{key} = {format_axis_value(key, value)}" for key, value in values.items() if key != axis)
        groups[", ".join(fixed)].append((values[axis], experiment))
    return [_build_curve(axis, fixed_values, group) for fixed_values, group in groups.items()]


def _build_curve(axis: str, fixed_values: str, group: list[tuple[Any, Experiment]]) -> Curve:
    if all(is_number(value) for value, _ in group):
        group.sort(key=lambda pair: pair[0])
    control, treatment = Comparison(group[-1][1]).select_headline_pair()
    points = []
    for value, experiment in group:
        comparison, label = Comparison(experiment), format_axis_value(axis, value)
        primary = comparison.primary_metric
        control_s, treatment_s = (comparison.compute_mean(name, primary.key) for name in (control, treatment))
        regret, trip = (
            comparison.compute_difference(treatment, metric.key, control) for metric in (primary, TRIP)
        )
        fleet_size = experiment.runs[0].vehicles, compute_vehicles_per_km(experiment)
        points.append(CurvePoint(value, label, *fleet_size, comparison, control_s, treatment_s, regret, trip))
    return Curve(axis, fixed_values, control, treatment, points)
