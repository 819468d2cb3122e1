"""Compares `roadword` with the better of `solo` and `newest` in every cell of a sweep."""

from dataclasses import asdict, dataclass
from statistics import geometric_mean
from typing import Any

from roadword.harness.experiments.sweeps.curves import format_axis_value
from roadword.harness.experiments.sweeps.runner import SweepResult
from roadword.harness.output.comparison import DEFAULT_POLICY, SOLO, Comparison
from roadword.harness.output.key_result import Headline
from roadword.harness.output.metric_formats import REGRET, SINGLE_SEED_WARNING, format_count

BASELINES = (SOLO, "newest")
POLICIES = (*BASELINES, DEFAULT_POLICY)


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]  # by axis
    regret_s: dict[str, float]  # by policy
    ratio: float | None  # the better baseline's regret over roadword's; None if either is zero
    clearly_worse_than: list[str]  # the baselines with a significantly lower regret


@dataclass(frozen=True)
class Robustness:
    cells: list[Cell]
    seed_count: int

    @property
    def mean_ratio(self) -> float | None:
        """The geometric mean of the cells' ratios, or None if a cell has none."""
        ratios = [cell.ratio for cell in self.cells if cell.ratio]
        return geometric_mean(ratios) if len(ratios) == len(self.cells) else None

    @property
    def headline(self) -> Headline:
        cells = format_count(len(self.cells), "cell")
        finding = (
            f"The better of “{BASELINES[0]}” and “{BASELINES[1]}” had {_format_ratio(self.mean_ratio)} the "
            f"regret of “{DEFAULT_POLICY}”, as a geometric mean over {cells}."
        )
        if self.mean_ratio is None:
            finding = "A cell has no regret, so the geometric mean of the ratios is undefined."
        worse_count = sum(bool(cell.clearly_worse_than) for cell in self.cells)
        evidence = (
            f"“{DEFAULT_POLICY}” was clearly worse than one of them in {worse_count} of {cells}. "
            "“Clearly” means that the 95% interval leaves out zero."
        )
        return Headline(finding, evidence if self.seed_count > 1 else SINGLE_SEED_WARNING)

    def serialize(self) -> dict[str, Any]:
        """Return the `robustness` entry of results.json."""
        return {"geometric_mean": self.mean_ratio, "cells": [asdict(cell) for cell in self.cells]}

    def format_table(self) -> list[list[str]]:
        """Return the header row, followed by one row per cell."""
        axes = [axis.rpartition(".")[2].replace("_", " ") for axis in self.cells[0].values]
        return [
            [*axes, *(f"Regret of {policy}, s" for policy in POLICIES), "Ratio", "Clearly worse than"]
        ] + [
            [
                *(format_axis_value(axis, value) for axis, value in cell.values.items()),
                *map(REGRET.format_number, cell.regret_s.values()),
                _format_ratio(cell.ratio),
                ", ".join(cell.clearly_worse_than) or "-",
            ]
            for cell in self.cells
        ]


def assess_robustness(sweep: SweepResult) -> Robustness | None:
    """Return the comparison, or None unless `sweep` ran all of POLICIES."""
    comparisons = [(values, Comparison(experiment)) for values, experiment in sweep.points]
    if not set(POLICIES) <= set(comparisons[0][1].policies) or REGRET not in comparisons[0][1].metrics:
        return None
    return Robustness([_build_cell(*pair) for pair in comparisons], len(comparisons[0][1].seeds))


def _build_cell(values: dict[str, Any], comparison: Comparison) -> Cell:
    regrets_s = {policy: comparison.compute_mean(policy, REGRET.key) for policy in POLICIES}
    baseline_s, treatment_s = min(regrets_s[policy] for policy in BASELINES), regrets_s[DEFAULT_POLICY]
    differences = {
        name: comparison.compute_difference(DEFAULT_POLICY, REGRET.key, name) for name in BASELINES
    }
    worse_than = [name for name, change in differences.items() if change.is_significant and change.mean > 0]
    return Cell(
        values, regrets_s, baseline_s / treatment_s if baseline_s and treatment_s else None, worse_than
    )


def _format_ratio(ratio: float | None) -> str:
    return "n/a" if ratio is None else f"{ratio:.2f}x"
