from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn import linear_model

from roadword.models.cli import KINDS
from roadword.models.estimators import fit_model
from roadword.models.export import export_model, verify_export
from roadword.node.common.errors import RoadwordError

FEATURES = ("age_s", "distance_s", "highway")
PATH = Path("model.onnx")


def make_examples(row_count):
    rng = np.random.default_rng(0)
    matrix = rng.uniform(0, 600, (row_count, 3)).astype(np.float32)
    return matrix, (matrix[:, 0] + rng.normal(0, 150, row_count) < 300).astype(float)


@pytest.mark.parametrize("kind", ["tree", "boosting"])
@pytest.mark.parametrize("direction", [-np.inf, np.inf])
def test_verification_rejects_thresholds_off_by_one_float32_step(kind, direction):
    matrix, labels = make_examples(200)
    model = fit_model(kind, matrix, labels)
    content = export_model(model, matrix, FEATURES, "test")
    assert verify_export(model, content, matrix, PATH) < 1e-5

    proto = onnx.load_model_from_string(content)
    [thresholds] = (item.floats for item in proto.graph.node[0].attribute if item.name == "nodes_values")
    thresholds[:] = np.nextafter(np.float32(thresholds), np.float32(direction))
    with pytest.raises(RoadwordError, match="differ from scikit-learn's"):
        verify_export(model, proto.SerializeToString(), matrix, PATH)


@pytest.mark.parametrize("kind", ["tree", "boosting"])
def test_model_without_splits_is_exported(kind):
    matrix, labels = make_examples(30)
    model = fit_model(kind, matrix, labels, min_samples_leaf=30)
    assert verify_export(model, export_model(model, matrix, FEATURES, "test"), matrix, PATH) < 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_logit_does_not_saturate_outside_training_range(kind):
    matrix, labels = make_examples(200)
    model = fit_model(kind, matrix, labels)
    assert verify_export(model, export_model(model, matrix, FEATURES, "test"), 50 * matrix, PATH) < 1e-4


def test_skl2onnx_import_leaves_no_placeholder_in_scikit_learn():
    assert not hasattr(linear_model, "PassiveAggressiveClassifier")
