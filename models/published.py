"""The paper's published logistic model, as ONNX. Run this module to rebuild the shipped file."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from roadword.node.plugins.onnx_ranker import FEATURES_KEY, FORMAT_KEY, MODEL_FORMAT
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS

# Szczurek, Xu, Lin and Wolfson give +0.3885 for a highway and -0.3885 for a street.
COEFFICIENTS = {"age_periods": -0.0322, "distance_s": -0.02, "highway": 2 * 0.3885}
INTERCEPT = 4.9053 - 0.3885


def build_published_model() -> onnx.ModelProto:
    """Return the ONNX model. It outputs the logit, since saturated probabilities would tie reports."""
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["features", "weights", "intercept"], ["score"])],
        "paper",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, len(COEFFICIENTS)])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None, 1])],
        [
            numpy_helper.from_array(np.array([list(COEFFICIENTS.values())], np.float32).T, "weights"),
            numpy_helper.from_array(np.array([INTERCEPT], np.float32), "intercept"),
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {FORMAT_KEY: str(MODEL_FORMAT), FEATURES_KEY: ",".join(COEFFICIENTS)})
    return model


if __name__ == "__main__":
    onnx.save(build_published_model(), SHIPPED_MODELS / "paper.onnx")
