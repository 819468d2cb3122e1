import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from roadword.node.common.errors import RoadwordError
from roadword.node.training_data import ExampleWriter, read_examples

SAMPLE = Path(__file__).with_name("samples") / "examples-1.csv"
FEATURES = ("age_s", "highway")
MATRIX = np.array([[12.5, 1], [300, 0]], np.float32)


def write_examples(path, group=7, features=FEATURES, goal="path-change", **options):
    with ExampleWriter(path, features, goal, **options) as writer:
        writer.write(MATRIX, [0.25, 1], group)
    return writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "examples.csv"


def test_format_1_is_written_and_read(path):
    write_examples(path)
    write_examples(path, group=19)
    assert path.read_bytes() == SAMPLE.read_bytes()
    examples = read_examples([SAMPLE])
    assert (examples.features, examples.goal) == (FEATURES, "path-change")
    assert examples.matrix.tolist() == MATRIX.tolist() * 2
    assert examples.labels.tolist() == [0.25, 1, 0.25, 1]
    assert examples.groups.tolist() == [0, 0, 1, 1]


@given(arrays(np.float32, (5, 2), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_float32_values_round_trip(tmp_path_factory, matrix):
    path = tmp_path_factory.mktemp("floats") / "examples.csv"
    with ExampleWriter(path, FEATURES, "goal") as writer:
        writer.write(matrix, np.ones(5, bool), 2**63)
    assert np.array_equal(read_examples([path]).matrix, matrix)


def test_file_truncated_at_any_byte_is_resumed(path):
    content = SAMPLE.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        write_examples(path)
        examples = read_examples([path])
        retained_count = len(examples) - 2
        assert retained_count >= content[:size].count(b"\n") - 2
        assert examples.matrix.tolist() == (MATRIX.tolist() * 2)[:retained_count] + MATRIX.tolist()
        assert examples.labels.tolist() == [*[0.25, 1, 0.25, 1][:retained_count], 0.25, 1]


@pytest.mark.parametrize("features", [(*FEATURES, "summary"), ("age_s", "summary", "highway")])
def test_file_without_summary_column_is_resumed_with_it(path, features):
    content = SAMPLE.read_bytes() + b"# a, b, c, d\n" + SAMPLE.read_bytes()
    for size in *range(content.index(b"0.25"), SAMPLE.stat().st_size), len(content):
        path.write_bytes(content[:size])
        path.chmod(0o640)
        expected = read_examples([path])
        with ExampleWriter(path, features, "path-change") as writer:
            writer.write(np.ones((1, 3), np.float32), [0.5], 3)
        examples = read_examples([path])
        expected_matrix = np.insert(expected.matrix, features.index("summary"), 0, axis=1)
        assert (examples.features, path.stat().st_mode & 0o777) == (features, 0o640)
        assert examples.matrix.tolist() == [*expected_matrix.tolist(), [1, 1, 1]]
        assert examples.labels.tolist() == [*expected.labels.tolist(), 0.5]


def test_files_with_and_without_summary_column_are_joined(path):
    path.write_text("label,summary,age_s,highway,vehicle\n1,1,60,0,7\n")
    for paths, expected in ([SAMPLE, path], [0, 0, 0, 0, 1]), ([path, SAMPLE], [1, 0, 0, 0, 0]):
        examples = read_examples(paths)
        assert examples.matrix[:, examples.features.index("summary")].tolist() == expected
        assert sorted(examples.matrix[:, examples.features.index("age_s")]) == [12.5, 12.5, 60, 300, 300]


def test_truncated_row_is_not_read(path):
    path.write_bytes(SAMPLE.read_bytes() + b"1,30")
    assert len(read_examples([path])) == 4


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SAMPLE.read_text(), {"features": ("age_s", "distance_s")}, "has the columns"),
        (SAMPLE.read_text(), {"goal": "other"}, "has the goal path-change"),
        (SAMPLE.read_text().replace("format=1", "format=2"), {}, "format 2 is newer"),
        ("my notes", {}, "not an examples file"),
    ],
)
def test_incompatible_file_is_rejected_unmodified(path, content, options, message):
    path.write_text(content)
    with pytest.raises(RoadwordError, match=message):
        write_examples(path, **options)
    assert path.read_text() == content


def test_size_limit_applies_across_restarts(path):
    assert [write_examples(path, max_bytes=140).full for _ in range(4)] == [False, False, True, True]
    assert path.stat().st_size <= 140
    assert len(read_examples([path])) == 4


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("vehicle", "vehicle,notes").replace(",7", ',7,"odd, but real"').rstrip(),
        lambda text: "Our run\n\n" + text.replace("label,age_s", "Label, Age s") + ",,,\n\n",
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.replace(",0,", ",FALSE,").rstrip(),
    ],
)
def test_csv_dialects_are_equivalent(path, convert):
    path.write_bytes(convert(SAMPLE.read_text()).encode())
    actual, expected = read_examples([path]), read_examples([SAMPLE])
    assert (actual.features, actual.goal) == (expected.features, expected.goal)
    assert np.array_equal(actual.matrix, expected.matrix) and np.array_equal(actual.labels, expected.labels)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,1,1,1", "line 7: label is 2, not from 0 to 1"),
        ("1,nan,1,1", "line 7: age_s is nan, not a finite number"),
        ("1,old,1,1", "line 7: age_s is 'old', not a number"),
        ("#DIV/0!,1,1,1", "line 7: label is '#DIV/0!', not a number"),
        ("1,1,1", "line 7: vehicle is '', not a number"),
        ("# roadword-examples format=1 goal=other", "line 7: .* another goal"),
    ],
)
def test_invalid_row_error_names_its_line(path, row, message):
    path.write_text(f"{SAMPLE.read_text()}{row}\n")
    with pytest.raises(RoadwordError, match=message):
        read_examples([path])


def test_files_are_joined_by_column_name_and_need_one_goal(path):
    path.write_text("vehicle,highway,age_s,label\n7,1,60,0\n")
    examples = read_examples([SAMPLE, path])
    assert (examples.matrix[-1].tolist(), examples.groups[-1]) == ([60, 1], 0)
    path.write_text(SAMPLE.read_text() * 2)
    assert len(read_examples([path])) == 8
    path.write_text(SAMPLE.read_text().replace("path-change", "other"))
    with pytest.raises(RoadwordError, match="the goals differ"):
        read_examples([SAMPLE, path])


def test_largest_float32_round_trips(tmp_path):
    largest = np.full((1, 1), np.finfo(np.float32).max)
    with ExampleWriter(tmp_path / "examples.csv", ["age_s"], "correction") as writer:
        writer.write(largest, [1], 0)
    assert read_examples([tmp_path / "examples.csv"]).matrix.tolist() == largest.tolist()


def test_gzip_file_is_read_within_the_size_limit(path, monkeypatch):
    path.write_bytes(packed := gzip.compress(SAMPLE.read_bytes() * 20))
    assert read_examples([path]).matrix.tolist() == MATRIX.tolist() * 40
    path.write_bytes(packed[:-9])
    with pytest.raises(RoadwordError, match="cannot read it"):
        read_examples([path])
    monkeypatch.setattr("roadword.node.common.tabular.reader.MAX_BYTES", 2 * len(packed))
    path.write_bytes(packed)
    with pytest.raises(RoadwordError, match="unpacks to over"):
        read_examples([path])


def test_reading_uses_less_memory_than_the_file_size(path, monkeypatch):
    monkeypatch.setattr("roadword.node.common.tabular.delimited.BLOCK_CHARACTERS", 20_000)
    path.write_text("label,age_s,vehicle\n" + "".join(f"1,{n:0200},7\n" for n in range(10_000)))
    tracemalloc.start()
    examples = read_examples([path])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert examples.matrix.ravel().tolist() == list(range(10_000))
    assert peak < path.stat().st_size / 2
    path.write_text(path.read_text() + "2,1,7\n")
    with pytest.raises(RoadwordError, match="line 10002: label is 2"):
        read_examples([path])


def test_overlong_line_is_rejected(path):
    path.write_text(SAMPLE.read_text() + "1," * 11_000_000)
    with pytest.raises(RoadwordError, match="a line has over 16,777,216 characters"):
        read_examples([path])
