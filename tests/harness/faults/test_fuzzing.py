import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from roadword.harness.cli.fuzz import fuzz
from roadword.harness.faults import invariants
from roadword.harness.faults.fuzzing import create_fuzz_map, generate_scenario, run_fuzz_case
from roadword.node.gossip import peer
from roadword.node.gossip.congestion_control import AirtimeBudget
from roadword.node.gossip.database import ReportDatabase
from roadword.node.gossip.reports import TYPICAL
from roadword.node.roads.routing import Router
from roadword.node.traffic.typical.summaries import SummaryExchange


@pytest.fixture(scope="module")
def fuzz_router():
    return Router(create_fuzz_map())


def find_first_violation(router, is_relevant, transform_policy=lambda policy: policy):
    """Return the first invariant that is violated in the scenarios for which `is_relevant` is true."""
    seeds = (seed for seed in range(1, 100) if is_relevant(generate_scenario(seed)))
    outcomes = (run_fuzz_case(router, seed, transform_policy=transform_policy) for seed in seeds)
    return next(outcome.invariant for outcome in outcomes if outcome.invariant)


class OverfillingStrategy:
    def initialize_state(self):
        super().initialize_state()
        self.history = {}

    def on_report(self, report, subject, *arguments):
        self.history[report] = subject

    def plan_broadcast(self, context, neighbour_count):
        plan = super().plan_broadcast(context, neighbour_count)
        for report, subject in self.history.items():
            self.database.add_report(report, subject, None, 0.0, context.utc_s, 0.0)
        return plan


class AlteringStrategy:
    def plan_broadcast(self, context, neighbour_count):
        plan = super().plan_broadcast(context, neighbour_count)
        return plan._replace(
            reports=[report._replace(travel_ds=report.travel_ds + 1) for report in plan.reports]
        )


class SummaryAlteringStrategy:
    def plan_broadcast(self, context, neighbour_count):
        plan = super().plan_broadcast(context, neighbour_count)
        reports = [
            report._replace(travel_ds=report.travel_ds ^ 1) if report.kind == TYPICAL else report
            for report in plan.reports
        ]
        return plan._replace(reports=reports)


class DoubleCountingEstimator:
    def add_report(self, report, *arguments):
        previous = self.evidence.pop(report.id, None)
        correction_s = super().add_report(report, *arguments)
        if previous:
            self.evidence[previous.id] = previous
        return correction_s


class AlwaysCorrectingEstimator:
    def add_report(self, *arguments):
        return super().add_report(*arguments) or 0.1


class FutureDatingReporter:
    def create_report(self, now, *arguments):
        super().create_report(type(now)(now.mono_ms, now.utc_ms + 60_000), *arguments)


class RaisingEstimator:
    def load_state(self, state):
        raise ZeroDivisionError


def has_minimal_database(scenario):
    return scenario.node.database_reports == 1


def exchanges_summaries(scenario):
    node = scenario.node
    return (
        scenario.policies == ("roadword",)
        and node.bit_rate_mbps > 1
        and node.anti_entropy.min_offer_count == 1
    )


def test_invariants_hold_under_random_faults():
    result = CliRunner().invoke(fuzz, ["--runs", "12", "--jobs", "1", "--json"])
    outcome = json.loads(result.stdout)
    assert (result.exit_code, outcome["failures"]) == (0, [])
    assert min(outcome["reports"], outcome["frames"]) > 300


@pytest.mark.parametrize(
    ("component", "mixin", "expected", "is_relevant"),
    [
        ("strategy", OverfillingStrategy, invariants.DATABASE, has_minimal_database),
        ("strategy", AlteringStrategy, invariants.ALTERED, lambda s: s.node.bit_rate_mbps > 1),
        ("strategy", SummaryAlteringStrategy, invariants.ALTERED, exchanges_summaries),
        ("estimator", DoubleCountingEstimator, invariants.TWICE, lambda s: s.policies == ("paper",)),
        ("estimator", AlwaysCorrectingEstimator, invariants.TWICE, lambda s: s.policies == ("roadword",)),
        ("reporter", FutureDatingReporter, invariants.FUTURE, lambda s: True),
        ("estimator", RaisingEstimator, "no error", lambda s: s.faults.crashes_per_hour > 10),
    ],
)
def test_defective_policy_violates_its_invariant(fuzz_router, component, mixin, expected, is_relevant):
    def inject_defect(policy):
        return replace(policy, **{component: type(mixin.__name__, (mixin, getattr(policy, component)), {})})

    assert find_first_violation(fuzz_router, is_relevant, inject_defect) == expected


@pytest.mark.parametrize(
    ("method", "defect"),
    [
        ("apply_report", lambda call: call() or 0.1),
        ("add_measurement", lambda call: call() or call()),
    ],
)
def test_double_count_in_summaries_is_detected(fuzz_router, monkeypatch, method, defect):
    original = getattr(SummaryExchange, method)
    monkeypatch.setattr(SummaryExchange, method, lambda *arguments: defect(lambda: original(*arguments)))
    assert find_first_violation(fuzz_router, exchanges_summaries) == invariants.TWICE


# No policy can bypass these three limits of the engine, so the faults are injected by patching.
def test_oversized_snapshot_is_detected(fuzz_router, monkeypatch):
    monkeypatch.setattr(ReportDatabase, "get_retained_reports", lambda self, context: list(self.reports))
    assert find_first_violation(fuzz_router, has_minimal_database) == invariants.DATABASE


def test_accepted_future_report_is_detected(fuzz_router, monkeypatch):
    monkeypatch.setattr(peer, "MAX_SKEW_S", 10**6)
    assert find_first_violation(fuzz_router, lambda s: s.faults.clock_error_s > 100) == invariants.FUTURE


def test_airtime_violation_prints_the_command_that_replays_it(monkeypatch):
    monkeypatch.setattr(AirtimeBudget, "consume", lambda self, payload_bytes: None)
    scenarios = map(generate_scenario, range(1, 100))
    seed = next(s.first_seed for s in scenarios if s.node.bit_rate_mbps < 0.01 and s.policies == ("paper",))
    first = CliRunner().invoke(fuzz, ["--runs", "2", "--first-seed", str(seed), "--jobs", "1"])
    cause, replay = first.stdout.splitlines()[:2]
    second = CliRunner().invoke(fuzz, replay.split()[3:])
    assert first.exit_code == second.exit_code == 1
    assert invariants.AIRTIME in cause
    assert second.stdout.splitlines()[:2] == [cause, replay]
