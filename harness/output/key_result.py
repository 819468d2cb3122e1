"""Builds a report's headline. It claims a difference only if the confidence interval excludes zero."""

from dataclasses import dataclass

from roadword.harness.output.comparison import DEFAULT_POLICY, IDEAL_POLICIES, NO_RADIO, SOLO, Comparison
from roadword.harness.output.metric_formats import (
    PARKING_SEARCH,
    REGRET,
    SINGLE_SEED_WARNING,
    TRIP,
    MetricFormat,
)
from roadword.harness.output.parking_headline import describe_parking_search
from roadword.harness.output.statistics import Difference
from roadword.harness.output.trace_headline import describe_estimate_error


@dataclass(frozen=True)
class Headline:
    finding: str
    evidence: str


def build_headline(comparison: Comparison) -> Headline:
    """Describe the difference in regret between the control and the treatment policy of `comparison`."""
    control, treatment = comparison.select_headline_pair()
    if PARKING_SEARCH in comparison.metrics:
        finding, evidence = describe_parking_search(comparison, control, treatment)
        return Headline(finding, evidence + describe_attribution(control, treatment))
    if comparison.primary_metric is not REGRET:
        finding, evidence = describe_estimate_error(comparison, control, treatment)
        return Headline(finding, evidence + describe_attribution(control, treatment))
    control_s, treatment_s = (comparison.compute_mean(policy, REGRET.key) for policy in (control, treatment))
    control_text, treatment_text = map(REGRET.format_amount, (control_s, treatment_s))
    means = f"A planned route was {treatment_text} slower than the best one with “{treatment}”"
    if control == treatment:
        finding = f"With “{treatment}”, drivers lost {treatment_text} to poor routes."
        return Headline(finding, f"{means}. No other policy was run to compare it with.")

    means += f", and {control_text} with “{control}”"
    treatment_group, control_group = f"drivers using “{treatment}”", f"those using “{control}”"
    attribution = describe_attribution(control, treatment)
    if len(comparison.seeds) == 1:
        finding = (
            f"In this one run, {treatment_group} lost {treatment_text} to poor routes, "
            f"and {control_group} lost {control_text}."
        )
        return Headline(finding, f"{means}. {SINGLE_SEED_WARNING}{attribution}")

    if (control, treatment) == (SOLO, DEFAULT_POLICY):
        treatment_group, control_group = "drivers who shared travel times", "those with the radio off"
    regret, trip = (
        comparison.compute_difference(treatment, metric.key, control) for metric in (REGRET, TRIP)
    )
    if regret.is_significant:
        size = _format_percentage(abs(regret.mean), control_s) or REGRET.format_amount(abs(regret.mean))
        direction = "less" if regret.mean < 0 else "more"
        finding = f"D{treatment_group[1:]} lost {size} {direction} time to poor routes than {control_group}."
    else:
        finding = f"No clear difference in time lost between {treatment_group} and {control_group}."
    trips = _describe_trips(trip, comparison.compute_mean(control, TRIP.key))
    evidence = f"{means} (difference {_format_change(REGRET, regret)}, 95% interval). {trips}{attribution}"
    # Selecting the best policy after the runs biases its estimate, so the text discloses the selection.
    candidates = [policy for policy in comparison.policies if policy not in (NO_RADIO, SOLO, *IDEAL_POLICIES)]
    if treatment != DEFAULT_POLICY and len(candidates) > 1:
        evidence += f" Of {len(candidates)} practical policies, “{treatment}” had the lowest mean."
    return Headline(finding, evidence)


def describe_attribution(control: str, treatment: str) -> str:
    """Return a sentence, with a leading space, on whether the pair isolates the radio's effect, or ""."""
    if (control, treatment) == (SOLO, DEFAULT_POLICY):
        return f" “{SOLO}” is “{DEFAULT_POLICY}” with its radio off, so only the radio differs."
    if control in (NO_RADIO, SOLO) and treatment not in (SOLO, *IDEAL_POLICIES):
        return (
            f" This does not isolate the effect of the radio: for that, run “{DEFAULT_POLICY}” and “{SOLO}”."
        )
    return ""


def describe_coverage(comparison: Comparison) -> str:
    """Return a sentence on the arrival intervals, or "" if no policy gives one."""
    fractions = [
        f"{comparison.compute_mean(policy, 'arrival_coverage'):.0%} of trips with “{policy}”"
        for policy in comparison.policies
        if "arrival_coverage" in comparison.list_metric_keys(policy)
    ]
    return f"The 90% arrival interval held {', and '.join(fractions)}." if fractions else ""


def _describe_trips(trip: Difference, control_trip_s: float) -> str:
    """Describe the change in trip time, which is relatively much smaller than the change in regret."""
    effect = "did not clearly differ"
    if trip.is_significant:
        size = _format_percentage(abs(trip.mean), control_trip_s) or "slightly"
        effect = f"were {size} {'shorter' if trip.mean < 0 else 'longer'}"
    return f"Whole trips {effect} ({_format_change(TRIP, trip)})."


def _format_change(metric: MetricFormat, difference: Difference) -> str:
    return f"{metric.format_change(difference)} {metric.unit}".replace(" ", "\N{NO-BREAK SPACE}")


def _format_percentage(numerator: float, denominator: float) -> str | None:
    """Return the ratio as a percentage, or None unless it is between 0.5% and 1,000%."""
    return f"{numerator / denominator:.0%}" if denominator / 200 < numerator < denominator * 10 else None
