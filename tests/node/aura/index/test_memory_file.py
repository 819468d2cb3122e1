import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from roadword.node.aura import Memory
from roadword.node.aura.index import memory_file
from roadword.node.common.errors import RoadwordError

# Memory(3, 2, categorical=[1], weights=[2, 1], keep_raw=True, max_records=4), fitted to
# [[0, 7], [1, 7], [2, 8], [3, nan]], with [2.9, 8] appended.
SAMPLE = Path(__file__).with_name("format1.cmm")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "memory.cmm"
    path.write_bytes(SAMPLE.read_bytes())
    return path


def test_format_1_loads_and_append_does_not_modify_file(path):
    memory = Memory.load(path)
    scores, ids = memory.search([3, 8])
    assert (scores.tolist(), ids.tolist()) == ([12, 10, 8, 0], [4, 2, 3, 1])
    assert memory.append([3, 8]).ids == range(2, 6)
    assert memory.search([3, 8], 2, rerank=4).ids.tolist() == [5, 4]
    assert path.read_bytes() == SAMPLE.read_bytes()


def test_overwrite_does_not_affect_readers(path):
    reader = Memory.load(path)
    Memory().fit([[1.0]]).save(path)
    assert reader.search([3, 8]).ids.tolist() == [4, 2, 3, 1]
    assert len(Memory.load(path)) == 1


def test_empty_memory_preserves_next_id(path):
    Memory.load(path).drop_before(5).save(path)
    assert Memory.load(path).append([1, 7]).search([1, 7], rerank=1).ids.tolist() == [5]


def test_kill_during_save_preserves_old_file(path):
    script = """
import os, signal, sys
from roadword.node.aura import Memory
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
Memory.load(sys.argv[1]).drop_before(3).save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert Memory.load(path).ids == range(1, 5)


def test_newer_format_is_rejected_and_unmodified(path):
    newer = memory_file.MAGIC + b"\x02" + SAMPLE.read_bytes()[len(memory_file.MAGIC) + 1 :]
    path.write_bytes(newer)
    with pytest.raises(RoadwordError, match="format 2 is from a newer release"):
        Memory.load(path)
    assert path.read_bytes() == newer


def test_corruption_at_any_offset_is_rejected(path):
    original = SAMPLE.read_bytes()
    for offset in [*range(40), *range(40, len(original), 97)]:
        for content in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :],
        ):
            path.write_bytes(content)
            with pytest.raises(RoadwordError, match=r"corrupt|not a Roadword memory|newer release"):
                Memory.load(path)


def test_arrays_inconsistent_with_metadata_are_rejected(path):
    metadata, arrays = memory_file.read_arrays(SAMPLE)
    memory_file.write_arrays(path, metadata | {"columns": [[0, 200], [2, 3]]}, arrays)
    with pytest.raises(RoadwordError, match="corrupt"):
        Memory.load(path)


@pytest.mark.parametrize(
    "description",
    [b'{"facts": {"a": ' + b"[" * 200_000, b'{"facts": {}, "arrays": [["u1", [%d, %d]]]}' % (2**62, 2**62)],
    ids=["deep", "huge"],
)
def test_oversized_description_is_rejected(path, description):
    header = memory_file.HEADER.pack(memory_file.MAGIC, 1, len(description), zlib.crc32(description))
    path.write_bytes(header + description)
    with pytest.raises(RoadwordError, match="corrupt"):
        Memory.load(path)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(RoadwordError, match=r"none\.cmm: cannot read it"):
        Memory.load(tmp_path / "none.cmm")
