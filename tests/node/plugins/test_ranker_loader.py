import hashlib
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from roadword.node.application import RoadRankingContext
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.ranking.features import ROW_DTYPE, Candidates
from roadword.node.plugins.onnx_ranker import FEATURES_KEY, FORMAT_KEY, MAX_MODEL_BYTES
from roadword.node.plugins.ranker_loader import SHIPPED_MODELS, get_ranker_sha256, load_ranker
from roadword.node.roads.routing import Router
from roadword.node.traffic.features import FEATURES

METADATA = {FORMAT_KEY: "1", FEATURES_KEY: "age_s,highway"}


@pytest.fixture
def candidates(network):
    """Reports that are 10, 20 and 30 seconds old."""
    rows = np.zeros(3, ROW_DTYPE)
    rows["time_s"], rows["travel_ds"] = network.start_s - np.array([10, 20, 30]), [5, 6, 7]
    return Candidates(
        rows, RoadRankingContext(network.start_s, 7, 10, FEATURES, Router(network.roads), network.start)
    )


def build_model(
    metadata=METADATA,
    shape=(None, 2),
    output_count=1,
    dtype=np.float32,
    operator="Identity",
    output_type=None,
):
    input_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["sum"]),
            helper.make_node(operator, ["sum"], ["y"], **({"to": output_type} if output_type else {})),
        ],
        "test",
        [helper.make_tensor_value_info("x", input_type, shape)],
        [helper.make_tensor_value_info("y", output_type or input_type, None)],
        [numpy_helper.from_array(-np.ones((shape[-1], output_count), dtype), "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def test_rankers_load_by_name_and_from_a_file(tmp_path, candidates):
    assert load_ranker(" Age ").score(candidates) == pytest.approx([1 / 10, 1 / 20, 1 / 30])
    assert get_ranker_sha256(load_ranker("age")) is None
    shipped = hashlib.sha256((SHIPPED_MODELS / "paper.onnx").read_bytes()).hexdigest()
    assert get_ranker_sha256(load_ranker("paper")) == shipped
    (tmp_path / "a:b.onnx").write_bytes(build_model())
    assert load_ranker("a:b.onnx", tmp_path).score(candidates).tolist() == [-10, -20, -30]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"hello", "not an ONNX model"),
        (b"", "not an ONNX model"),
        (build_model({}), "metadata has no roadword.format"),
        (build_model({FORMAT_KEY: "1"}), "metadata has no roadword.features"),
        (build_model(METADATA | {FORMAT_KEY: "2"}), "format '2' is newer"),
        (build_model(METADATA | {FEATURES_KEY: "age_s,rain"}), "unknown feature 'rain'"),
        (build_model(shape=(None, 3)), r"input has shape \[None, 3\], not .* 2 features"),
        (build_model(shape=(1, 2)), r"input has shape \[1, 2\]"),
        (build_model(dtype=np.float64), r"input is tensor\(double\), not float32"),
        (build_model(output_count=2), r"output has shape \[1, 2\]"),
        (build_model(operator="Cast", output_type=TensorProto.INT64), r"output is tensor\(int64\)"),
        (build_model(operator="Sqrt"), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_model_is_rejected_with_the_reason(tmp_path, capfd, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(RoadwordError, match=f"m.onnx: .*{message}") as error:
        load_ranker("m.onnx", tmp_path)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_oversized_model_is_rejected(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(RoadwordError, match="limit of 64 MiB"):
        load_ranker("m.onnx", tmp_path)


def write_class(directory, body):
    (directory / "mine.py").write_text(f"class Mine:\n    def score(self, c):\n        {body}\n")


def test_user_class_reads_report_fields(tmp_path, candidates):
    write_class(tmp_path, "return c.rows['travel_ds']")
    ranker = load_ranker("mine.py:Mine", tmp_path)
    assert (-ranker.score(candidates)).tolist() == [-5, -6, -7]
    assert get_ranker_sha256(ranker) == hashlib.sha256((tmp_path / "mine.py").read_bytes()).hexdigest()


def test_module_in_the_working_directory_loads_with_safe_path(tmp_path):
    write_class(tmp_path, "return [4]")
    code = "from roadword.node.plugins.ranker_loader import *; print(load_ranker('mine:Mine').score([0]))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], cwd=tmp_path, text=True) == "[4.]\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", "failed at line 3: ZeroDivisionError"),
        ("return c['rain']", "failed at line 3: KeyError: 'rain'"),
        ("return [1, 2]", r"returned shape \[2\]"),
        ("return [1, 2, float('nan')]", "returned NaN"),
        ("pass", "returned None, not numbers"),
        ("return (", "cannot be loaded: SyntaxError"),
    ],
)
def test_user_class_error_is_one_line(tmp_path, candidates, body, message):
    write_class(tmp_path, body)
    with pytest.raises(RoadwordError, match=f"^ranker mine.py:Mine {message}"):
        load_ranker("mine.py:Mine", tmp_path).score(candidates)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("best", "unknown ranker 'best'; choose from random, age, trafficinfo, paper"),
        ("gone.onnx", "No such file"),
        ("mine.py", "name the class too"),
        ("mine.py:Other", "mine.py defines no Other"),
        ("absent:Mine", "No module named 'absent'"),
    ],
)
def test_invalid_spec_is_rejected(tmp_path, spec, message):
    write_class(tmp_path, "pass")
    with pytest.raises(RoadwordError, match=message):
        load_ranker(spec, tmp_path)


@pytest.mark.parametrize("spec", ["edited.py:Mine", "edited:Mine"])
def test_modified_class_or_dependency_is_reloaded(tmp_path, spec):
    dependency = tmp_path / "mine_weights.py"
    for weight, offset in (1, 0), (1, 5), (2, 5):  # edits of one size, within a second
        dependency.write_text(f"WEIGHT = {weight}")
        source = f"from mine_weights import *\nclass Mine:\n    score = lambda *_: [10 * WEIGHT + {offset}]"
        (tmp_path / "edited.py").write_text(source)
        ranker = load_ranker(spec, tmp_path)
        assert ranker.score([0]).tolist() == [10 * weight + offset]
        assert get_ranker_sha256(ranker) == hashlib.sha256(source.encode()).hexdigest()
    dependency.unlink()
    with pytest.raises(RoadwordError, match="No module named 'mine_weights'"):
        load_ranker(spec, tmp_path)


def test_user_class_prints_to_standard_error(tmp_path, capsys):
    write_class(tmp_path, "return print('scored') or [1]\nprint('loaded')")
    load_ranker("mine.py:Mine", tmp_path).score([0])
    assert capsys.readouterr() == ("", "loaded\nscored\n")


@pytest.mark.parametrize("spec", ["huge.py:Ranker", "huge:Ranker"])
def test_oversized_source_file_is_rejected(tmp_path, spec):
    with (tmp_path / "huge.py").open("wb") as file:
        file.truncate(1 << 36)  # sparse
    with pytest.raises(RoadwordError, match="over the limit of 16 MiB"):
        load_ranker(spec, tmp_path)
