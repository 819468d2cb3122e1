import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from sklearn.neural_network import MLPClassifier

from roadword.models import estimators
from roadword.models.cli import KINDS
from roadword.models.validation import assign_folds
from roadword.node.cli.main import main
from roadword.node.plugins.ranker_loader import load_ranker
from roadword.node.training_data import ExampleWriter

FEATURES = ("age_s", "distance_s", "highway")


def compute_true_logits(matrix, intercept=2):
    return intercept - matrix[:, 0] / 100 + matrix[:, 2]


def make_examples(row_count, intercept=2, soft_labels=False):
    rng = np.random.default_rng(0)
    columns = rng.uniform(0, 600, row_count), rng.uniform(0, 300, row_count), rng.random(row_count) < 0.3
    matrix = np.column_stack(columns).astype(np.float32)
    probabilities = 1 / (1 + np.exp(-compute_true_logits(matrix, intercept).astype(float)))
    return matrix, probabilities if soft_labels else (rng.random(row_count) < probabilities).astype(float)


def write_examples(matrix, labels, vehicle_count=10, features=FEATURES):
    with ExampleWriter(Path("e.csv"), features, "test") as writer:
        for vehicle in range(vehicle_count):
            writer.write(matrix[vehicle::vehicle_count], labels[vehicle::vehicle_count], vehicle)


def run_train(*options):
    return CliRunner().invoke(main, ["train", "e.csv", "-o", "m.onnx", *options])


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_exports_logit_and_ranks_features(kind):
    matrix, labels = make_examples(1000, soft_labels=True)
    write_examples(matrix, labels)
    summary = json.loads(run_train("--model", kind, "--json").stdout)
    onnx.checker.check_model("m.onnx", full_check=True)
    ranker = load_ranker("m.onnx")
    assert (ranker.features, ranker.goal, ranker.sha256) == (list(FEATURES), "test", summary["sha256"])
    assert np.abs(ranker.score_matrix(matrix) - compute_true_logits(matrix)).mean() < 0.35
    assert list(summary["held_out"]["importance"]) == ["age_s", "highway", "distance_s"]
    assert summary["held_out"]["grouped_by"] == "vehicle"
    assert summary["onnx_gap"] < 1e-4


def test_format_1_model_scores_are_unchanged():
    ranker = load_ranker(str(Path(__file__).with_name("samples") / "model-1.onnx"))
    assert (ranker.features, ranker.goal) == (["age_s", "delay_s", "highway"], "correction")
    assert ranker.score_matrix(np.float32([[5, 90, 0], [400, 0, 1]])) == pytest.approx(
        [-1.2798, -3.7074], abs=1e-4
    )


def test_card_command_rebuilds_identical_file():
    write_examples(*make_examples(500))
    assert run_train("--features", "Highway, age_s", "--seed", "3").exit_code == 0
    first, card = Path("m.onnx").read_bytes(), Path("m.md").read_text()
    assert load_ranker("m.onnx").features == ["highway", "age_s"]
    Path("m.onnx").unlink()
    command = card.splitlines()[-1].split()
    subprocess.run([Path(sys.executable).with_name(command[0]), *command[1:]], check=True)
    assert (Path("m.onnx").read_bytes(), Path("m.md").read_text()) == (first, card)


def test_subsampling_preserves_rare_positives_and_odds(monkeypatch):
    monkeypatch.setattr(estimators, "MAX_ROWS", 4000)
    coefficients, intercept = estimators.fit_model(
        "logistic", *make_examples(300_000, intercept=-4)
    ).get_linear_parameters()
    assert coefficients[0] == pytest.approx(-0.01, rel=0.1)
    assert intercept == pytest.approx(-4, abs=0.25)


def test_folds_are_grouped_and_stratified():
    groups = np.repeat(np.arange(50) * 3, 4)
    labels = (groups < 15).astype(float)
    folds = assign_folds(labels, groups, 5, seed=1)
    assert (folds.reshape(50, 4) == folds[::4, None]).all()
    assert np.bincount(folds, labels).tolist() == [4] * 5


def test_single_vehicle_is_split_into_contiguous_blocks():
    write_examples(*make_examples(400), vehicle_count=1)
    assert (
        "grouped by contiguous block" in run_train("--model", "naive-bayes", "--features", "highway").stdout
    )


@pytest.mark.parametrize(
    ("labels", "features", "options", "message"),
    [
        ([0] * 40, FEATURES, [], "every label is 0"),
        ([0, 1] * 5, FEATURES, [], "at least 20 examples"),
        ([1] + [0] * 39, FEATURES, [], "too few positive"),
        ([0, 1] * 20, FEATURES, ["--features", "rain"], "no feature 'rain'"),
        ([0, 1] * 20, ("age_s", "rain", "highway"), [], "cannot compute the column 'rain'"),
        ([0, 1] * 20, FEATURES, ["-o", "e.csv"], "must end in .onnx"),
        ([0, 1] * 20, FEATURES, ["-o", "notes.onnx"], "card would replace this file"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(labels, features, options, message):
    write_examples(make_examples(len(labels))[0], np.array(labels), features=features)
    Path("notes.md").write_text("mine")
    result = run_train(*options)
    assert result.exit_code == 1
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["e.csv", "notes.md"]


def test_interrupted_mlp_training_writes_no_model(monkeypatch):
    fit_classifier = MLPClassifier.fit

    class InterruptingRandomState(np.random.RandomState):
        def shuffle(self, values):
            raise KeyboardInterrupt

    def fit_with_interrupt(self, *args, **kwargs):
        """Raise KeyboardInterrupt inside scikit-learn's training loop, which shuffles every epoch."""
        return fit_classifier(self.set_params(random_state=InterruptingRandomState(0)), *args, **kwargs)

    monkeypatch.setattr(MLPClassifier, "fit", fit_with_interrupt)
    write_examples(*make_examples(300))
    assert run_train("--model", "neural").exit_code == 130
    assert not Path("m.onnx").exists()
