"""Exports a fitted model to ONNX with a logit output, and verifies the result against scikit-learn.

skl2onnx converts every kind except naive Bayes, for which it outputs only a probability that saturates.
"""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, load_model_from_string
from sklearn.pipeline import make_pipeline

from roadword.models.estimators import FittedModel, Matrix, compute_leaf_logits
from roadword.models.onnx_graph import INPUT_NAME, IR_VERSION, OPSETS, GraphBuilder
from roadword.models.tree_splits import generate_split_probes, round_thresholds_down
from roadword.node.common.errors import RoadwordError
from roadword.node.plugins.onnx_ranker import FEATURES_KEY, FORMAT_KEY, GOAL_KEY, MODEL_FORMAT, OnnxRanker

TOLERANCE = 1e-3  # absolute error of a logit; relative if its magnitude exceeds 1
MAX_VERIFIED_ROWS = 20_000


def export_model(model: FittedModel, matrix: Matrix, features: Sequence[str], goal: str) -> bytes:
    """Return `model`, trained on `matrix`, as serialized ONNX with `features` and `goal` in its metadata."""
    graph = GraphBuilder()
    if model.kind == "naive-bayes":
        _add_naive_bayes(graph, model)
    elif model.kind == "tree":  # a pure leaf's probability has no finite logit, so look up a smoothed one
        options = {"decision_leaf": True, "zipmap": False}
        leaves = graph.add_estimator(model.estimator, "decision_leaf", options)
        graph.add_node("Gather", compute_leaf_logits(model.estimator) + model.offset, leaves)
    else:
        _add_raw_scores(graph, model, matrix)
    graph.nodes[-1].output[0] = "score"
    inputs = [helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, [None, len(features)])]
    outputs = [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None, 1])]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, model.kind, inputs, outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
    )
    metadata = {FORMAT_KEY: str(MODEL_FORMAT), FEATURES_KEY: ",".join(features), GOAL_KEY: goal}
    helper.set_model_props(proto, metadata | {"roadword.version": version("roadword")})
    return bytes(proto.SerializeToString())


def verify_export(model: FittedModel, content: bytes, matrix: Matrix, path: Path) -> float:
    """Return the maximum error of the ONNX `content` against `model`, on a sample of `matrix` and around
    every split threshold. Raise RoadwordError, naming `path`, if it exceeds TOLERANCE.
    """
    rows = matrix[:: -(-len(matrix) // MAX_VERIFIED_ROWS)]
    for node in load_model_from_string(content).graph.node:
        if node.op_type.startswith("TreeEnsemble"):
            rows = np.concatenate([rows, *(probes for _, probes in generate_split_probes(node, rows))])
    expected, actual = model.predict_logits(rows), OnnxRanker(path, content).score_matrix(rows)
    error = float(np.max(np.abs(actual - expected) / np.maximum(np.abs(expected), 1)))
    if not error <= TOLERANCE:
        raise RoadwordError(f"{path}: not written: its scores differ from scikit-learn's by {error:.2g}")
    return error


def _add_raw_scores(graph: GraphBuilder, model: FittedModel, matrix: Matrix) -> None:
    """Add `slope` x the positive class's raw score + `offset`.

    The MLP needs no `raw_scores` option, since `fit_model` removes its output activation.
    """
    options = {} if model.kind == "neural" else {"raw_scores": True}
    if model.kind != "svm":
        options["zipmap"] = False
    pipeline = make_pipeline(model.scaler, model.estimator) if model.scaler else model.estimator
    scores = graph.add_estimator(pipeline, "probabilities", {id(model.estimator): options})
    if model.kind == "boosting":
        round_thresholds_down(graph.nodes[0], model, matrix)
    graph.add_node("Gemm", scores, [[0.0], [model.slope]], [model.offset])


def _add_naive_bayes(graph: GraphBuilder, model: FittedModel) -> None:
    """Add the log-odds: linear in the binary features, and quadratic in the continuous ones."""
    bayes = model.estimator
    slopes, intercept = np.zeros(len(bayes.binary_mask)), bayes.prior_log_odds + model.offset
    if bayes.binary_mask.any():
        log_true = bayes.bernoulli_nb.feature_log_prob_
        log_false = np.log1p(-np.exp(log_true))
        slopes[bayes.binary_mask] = (log_true[1] - log_false[1]) - (log_true[0] - log_false[0])
        intercept += (log_false[1] - log_false[0]).sum()
    if not bayes.continuous_mask.any():
        graph.add_node("Gemm", INPUT_NAME, slopes[:, None], [intercept])
        return
    gaussian, scaler = bayes.gaussian_nb, bayes.scaler
    intercept += np.log(gaussian.var_[0] / gaussian.var_[1]).sum() / 2
    logit = graph.add_node("Gemm", INPUT_NAME, slopes[:, None], [intercept])
    for class_index, sign in (0, 1), (1, -1):
        means, weights = np.zeros((2, len(slopes)))
        means[bayes.continuous_mask] = gaussian.theta_[class_index] * scaler.scale_ + scaler.mean_
        weights[bayes.continuous_mask] = sign / (2 * gaussian.var_[class_index] * scaler.scale_**2)
        residuals = graph.add_node("Sub", INPUT_NAME, means)
        logit = graph.add_node("Gemm", graph.add_node("Mul", residuals, residuals), weights[:, None], logit)
