"""Ranks with an ONNX model. This is the one module that imports onnxruntime."""

import hashlib
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import Candidates, Column
from roadword.node.traffic.features import FEATURES, is_feature_name

# onnxruntime reports usage to its maker unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

MODEL_FORMAT = 1
FORMAT_KEY = "roadword.format"
FEATURES_KEY = "roadword.features"
GOAL_KEY = "roadword.goal"
MAX_MODEL_BYTES = 64 << 20


class OnnxRanker:
    """The model takes float32 [reports, features] and returns one logit per report."""

    def __init__(self, path: Path, model: bytes | None = None) -> None:
        """Load `path`, or `model` if that file is not written yet."""
        self._path = path
        model = self._read_model() if model is None else model
        self.sha256 = hashlib.sha256(model).hexdigest()
        self._session = self._create_session(model)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.features = self._parse_features(metadata)
        self.goal: str | None = metadata.get(GOAL_KEY)
        self._input, self._outputs = self._validate_input(), [self._validate_output()]
        for report_count in 1, 3:  # declared shapes may be missing or wrong
            self.score_matrix(np.ones((report_count, len(self.features)), np.float32))

    def score(self, candidates: Candidates) -> Column:
        return self.score_matrix(candidates.matrix(self.features))

    def score_matrix(self, matrix: NDArray[np.float32]) -> Column:
        """Return one logit per row of `matrix`, whose columns are `features`."""
        if not len(matrix):
            return np.empty(0, np.float32)
        try:
            output = self._session.run(self._outputs, {self._input: matrix})[0]
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise self._create_error(
                f"the model fails on {len(matrix)} reports: {_format_cause(error)}"
            ) from error
        scores: Column = output.ravel()
        if len(scores) != len(matrix):
            raise self._create_error(f"its output has shape {list(output.shape)}, not one score per report")
        if math.isnan(scores.item(scores.argmax())):  # argmax stops at a NaN, and is the fastest test
            raise self._create_error("the model returned a score of NaN")
        return scores

    def _create_error(self, reason: str) -> RoadwordError:
        return RoadwordError(f"{self._path}: {reason}")

    def _read_model(self) -> bytes:
        try:
            if self._path.stat().st_size > MAX_MODEL_BYTES:
                raise self._create_error(f"larger than the limit of {MAX_MODEL_BYTES >> 20} MiB for a model")
            if not self._path.is_file():
                raise self._create_error("not a regular file")
            return self._path.read_bytes()
        except OSError as error:
            raise self._create_error(str(error.strerror)) from error

    def _create_session(self, model: bytes) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        try:
            return onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise self._create_error(
                f"not an ONNX model that this node can run: {_format_cause(error)}"
            ) from error

    def _parse_features(self, metadata: dict[str, str]) -> list[str]:
        for key in FORMAT_KEY, FEATURES_KEY:
            if not metadata.get(key, "").strip():
                raise self._create_error(f"its metadata has no {key}, which `roadword train` writes")
        version = metadata[FORMAT_KEY].strip()
        if version != str(MODEL_FORMAT):
            is_newer = version.isdecimal() and float(version) > MODEL_FORMAT
            relation = "is newer than" if is_newer else "is not what"
            raise self._create_error(
                f"model format {version!r} {relation} this release reads ({MODEL_FORMAT})"
            )
        features = [name.strip() for name in metadata[FEATURES_KEY].split(",")]
        for name in features:
            if not is_feature_name(name):
                raise self._create_error(f"unknown feature {name!r}; this release has {', '.join(FEATURES)}")
        return features

    def _validate_input(self) -> str:
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            raise self._create_error(f"it has {len(inputs)} inputs, not one matrix of features")
        if inputs[0].type != "tensor(float)":
            raise self._create_error(f"its input is {inputs[0].type}, not float32")
        shape, width = inputs[0].shape, len(self.features)
        static_shape = [size if isinstance(size, int) else None for size in shape]
        if static_shape not in ([], [None, None], [None, width]):
            raise self._create_error(
                f"its input has shape {shape}, not [any number of reports, {width} features]"
            )
        return str(inputs[0].name)

    def _validate_output(self) -> str:
        outputs = self._session.get_outputs()
        if not outputs or outputs[0].type not in ("tensor(float)", "tensor(double)"):
            output_type = outputs[0].type if outputs else "missing"
            raise self._create_error(
                f"its first output is {output_type}, not a floating-point score per report"
            )
        return str(outputs[0].name)


def _format_cause(error: Exception) -> str:
    return " ".join(str(error).split(" : ", 3)[-1].split())[:300]
