"""The headline of a parking scenario, which is about search time instead of regret."""

from roadword.harness.output.comparison import Comparison
from roadword.harness.output.metric_formats import PARKING_SEARCH, SINGLE_SEED_WARNING


def describe_parking_search(comparison: Comparison, control: str, treatment: str) -> tuple[str, str]:
    """Return the finding and the evidence on the search time of the policy `treatment` against `control`."""
    metric = PARKING_SEARCH
    control_s, treatment_s = (comparison.compute_mean(policy, metric.key) for policy in (control, treatment))
    means = f"A search for parking took {metric.format_amount(treatment_s)} with “{treatment}”"
    if control == treatment:
        return f"{means}.", "No other policy was run to compare it with."
    means += f", and {metric.format_amount(control_s)} with “{control}”"
    if len(comparison.seeds) == 1:
        return f"{means}.", SINGLE_SEED_WARNING
    difference = comparison.compute_difference(treatment, metric.key, control)
    evidence = f"{means} (difference {metric.format_change(difference)} s, 95% interval)."
    if not difference.is_significant:
        return f"No clear difference in parking search time between “{treatment}” and “{control}”.", evidence
    change = f"{abs(difference.mean) / control_s:.0%} {'less' if difference.mean < 0 else 'more'} time"
    return (
        f"Drivers using “{treatment}” spent {change} finding parking than those using “{control}”.",
        evidence,
    )
