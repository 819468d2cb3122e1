"""Compares the policies of an experiment, paired by seed."""

from statistics import fmean

from roadword.harness.output.metric_formats import ESTIMATE_ERROR, METRIC_FORMATS, REGRET, TRIP
from roadword.harness.output.statistics import Difference, compute_paired_difference
from roadword.harness.results import Experiment

BASELINE = "paper"
DEFAULT_POLICY = "roadword"
NO_RADIO = "none"
SOLO = "solo"  # "roadword" with its radio off: the only control that isolates the effect of dissemination
FREE_FLOW = "free-flow"
IDEAL_POLICIES = ("oracle", "unlimited")  # bounds that no real vehicle could run


class Comparison:
    def __init__(self, experiment: Experiment) -> None:
        self._metrics = {(run.policy, run.seed): run.metrics for run in experiment.runs}
        self.policies = list(experiment.descriptions)
        self.seeds = sorted({run.seed for run in experiment.runs})
        common_keys = self.list_metric_keys(*self.policies)
        self.metrics = [metric for metric in METRIC_FORMATS if metric.key in common_keys]
        self.primary_metric = ESTIMATE_ERROR if ESTIMATE_ERROR in self.metrics else REGRET
        if self.primary_metric is ESTIMATE_ERROR:
            self.metrics.remove(TRIP)  # a trace's trips are the same under every policy
        self.baseline = BASELINE if BASELINE in self.policies else self.policies[0]
        self.others = [policy for policy in self.policies if policy != self.baseline]

    def list_metric_keys(self, *policies: str) -> list[str]:
        """Return the metrics that every run of `policies` has."""
        runs = [self._metrics[policy, seed] for policy in policies for seed in self.seeds]
        return [key for key in runs[0] if all(key in metrics for metrics in runs)]

    def compute_mean(self, policy: str, metric: str) -> float:
        """Return the mean of `metric` for `policy` over all seeds."""
        return fmean(self._get_values(policy, metric))

    def compute_difference(self, policy: str, metric: str, control: str | None = None) -> Difference:
        """Return the paired difference in `metric` of `policy` minus `control` (default: the baseline)."""
        control_values = self._get_values(control or self.baseline, metric)
        return compute_paired_difference(self._get_values(policy, metric), control_values)

    def select_headline_pair(self) -> tuple[str, str]:
        """Return the control and the treatment policy. They are equal only if a single policy ran.

        The treatment is "roadword" whatever its regret, and an ideal policy only if no other is available.
        """
        by_regret = sorted(
            self.policies, key=lambda policy: self.compute_mean(policy, self.primary_metric.key)
        )
        treatment = min(
            [policy for policy in by_regret if policy != FREE_FLOW] or by_regret,
            key=lambda name: (name != DEFAULT_POLICY, name == NO_RADIO, name in IDEAL_POLICIES, name == SOLO),
        )
        remaining = [policy for policy in reversed(by_regret) if policy != treatment] or [treatment]
        control = min(remaining, key=lambda name: (name != SOLO, name != NO_RADIO, name in IDEAL_POLICIES))
        return control, treatment

    def _get_values(self, policy: str, metric: str) -> list[float]:
        return [self._metrics[policy, seed][metric] for seed in self.seeds]
