"""Builds an ONNX graph from skl2onnx conversions and individual operators."""

from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.utils import Extractor
from sklearn import linear_model

# skl2onnx 1.20 imports two estimators that scikit-learn 1.10 removed. Placeholders exist during its import.
_REMOVED_ESTIMATORS = "PassiveAggressiveClassifier", "PassiveAggressiveRegressor"
with patch.dict(vars(linear_model), {name: type(name, (), {}) for name in _REMOVED_ESTIMATORS}):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType

INPUT_NAME = "features"
IR_VERSION, OPSETS = 8, {"": 17, "ai.onnx.ml": 1}  # supported by any onnxruntime that a node may have
SLOW_OPERATORS = {"Scaler", "LinearClassifier"}  # onnxruntime runs the equivalent tensor operators faster


class GraphBuilder:
    """Accumulates the nodes and constants of a graph whose input is INPUT_NAME."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_estimator(self, estimator: Any, output: str, options: dict[Any, Any]) -> str:
        """Convert `estimator` with the skl2onnx `options`, add the nodes that compute `output`, and return
        that name.
        """
        inputs = [(INPUT_NAME, FloatTensorType([None, estimator.n_features_in_]))]
        converted = to_onnx(
            estimator, initial_types=inputs, options=options, target_opset=OPSETS, black_op=SLOW_OPERATORS
        )
        graph = Extractor(converted).extract_model([INPUT_NAME], [output]).graph
        self.nodes += graph.node
        self.constants += graph.initializer
        return output

    def add_node(self, operator: str, *inputs: str | ArrayLike) -> str:
        """Add `operator` and return its output name. `inputs` are tensor names or float32 constants."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output]))
        return output

    def _add_constant(self, values: ArrayLike) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name
