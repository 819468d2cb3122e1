"""Tunes each region's forecast settings with a genetic algorithm, warm-started from similar past runs."""

from roadword.node.common.errors import require_extra

with require_extra("roadside"):
    from roadword.node.advisor.tuning.checkpoint import Plan, TuningOutcome, is_due
    from roadword.node.advisor.tuning.tuner import tune

__all__ = ["Plan", "TuningOutcome", "is_due", "tune"]
