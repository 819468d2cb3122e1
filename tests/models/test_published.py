import onnx

from roadword.models.published import build_published_model
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS


def test_shipped_file_matches_built_model():
    onnx.checker.check_model(build_published_model())
    assert onnx.load(SHIPPED_MODELS / "paper.onnx") == build_published_model()
