import json

import pytest
from rich.console import Console
from support.experiments import make_experiment

from roadword.harness.experiments.sweeps.output import print_sweep, write_sweep
from roadword.harness.experiments.sweeps.robustness import assess_robustness
from roadword.harness.experiments.sweeps.runner import SweepResult


def make_sweep(*cells):
    policies = ("solo", "newest", "roadword")
    regrets = [{name: [s, s] for name, s in zip(policies, cell, strict=False)} for cell in cells]
    points = [({"incidents.slowdown": i}, make_experiment(r, recorded=False)) for i, r in enumerate(regrets)]
    return SweepResult("robustness", ["incidents.slowdown"], points, 0, 1.0)


def test_output_has_each_cell_and_the_geometric_mean(tmp_path, capsys):
    sweep = make_sweep((8, 20, 1), (6, 2, 4))
    page = write_sweep(sweep, tmp_path).read_text()
    print_sweep(sweep, Console(width=200))
    for text in (page, capsys.readouterr().out):
        assert all(part in text for part in ("8.00x", "0.50x", "had 2.00x the regret", "in 1 of 2 cells"))
    document = json.loads((tmp_path / "results.json").read_text())["robustness"]
    assert document["geometric_mean"] == pytest.approx(2)
    assert [cell["clearly_worse_than"] for cell in document["cells"]] == [[], ["newest"]]


def test_zero_regret_or_a_missing_policy_gives_no_mean():
    assert assess_robustness(make_sweep((8, 20, 0), (6, 2, 4))).mean_ratio is None
    assert assess_robustness(make_sweep((8, 20))) is None
