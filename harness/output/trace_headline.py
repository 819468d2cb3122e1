"""The headline of a run on traces, which is about the error of the estimates instead of regret."""

from roadword.harness.output.comparison import FREE_FLOW, Comparison
from roadword.harness.output.metric_formats import ESTIMATE_ERROR, SINGLE_SEED_WARNING


def describe_estimate_error(comparison: Comparison, control: str, treatment: str) -> tuple[str, str]:
    """Return the finding and the evidence on the error of the policy `treatment` against `control`."""
    metric = ESTIMATE_ERROR
    errors = [
        f"{metric.format_amount(comparison.compute_mean(policy, metric.key))} with “{policy}”"
        for policy in dict.fromkeys((treatment, control, FREE_FLOW))
        if policy in comparison.policies
    ]
    actual = metric.format_amount(comparison.compute_mean(treatment, "actual_time_s"))
    listing = " and ".join(filter(None, (", ".join(errors[:-1]), errors[-1])))
    finding = f"Estimates for the road ahead were off by {listing}."
    evidence = f"That road took {actual} on average. Routes are fixed by the traces, so there is no regret."
    if control == treatment:
        return finding, evidence
    if len(comparison.seeds) == 1:
        return finding, f"{evidence} {SINGLE_SEED_WARNING}"
    change = metric.format_change(comparison.compute_difference(treatment, metric.key, control))
    return finding, (
        f"{evidence} The difference from “{control}” is {change} s (95% interval). Every seed uses the same "
        "traces, so the interval does not cover other days or fleets."
    )
