import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.common.errors import RoadwordError
from roadword.node.roads.build.builder import build_map
from roadword.node.roads.build.raw_network import RawNetwork, Road
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import HEADER, MAGIC, decode_map, save_map
from roadword.node.roads.sources import open_map

SAMPLE = Path(__file__).parent / "samples" / "village-format1.map"
CONTENT = SAMPLE.read_bytes()


def test_format_1_file_opens_with_unchanged_ids():
    roads = open_map(SAMPLE)
    assert roads.start_junction.tolist() == [1, 2, 2, 2, 3, 3, 3]
    assert roads.length_m[0] == pytest.approx(142.95, abs=0.01)
    assert roads.ids.tolist() == open_map(SAMPLE.with_name("village.osm")).ids.tolist()


def test_save_and_open_round_trip(tmp_path):
    antimeridian_network = RawNetwork(
        positions={1: (179.9999, -16), 2: (-179.9999, -16)}, roads=[Road([1, 2])]
    )
    for roads in generate_city(), build_map(antimeridian_network):
        save_map(roads, tmp_path / "city.map")
        assert open_map(tmp_path / "city.map").digest == roads.digest


def test_loading_imports_no_parser():
    script = (
        "import sys; from roadword.node.roads.sources import open_map; open_map(sys.argv[1]);"
        "print([name for name in sys.modules if 'osmium' in name or 'importers' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, SAMPLE], text=True) == "[]\n"


def test_rejects_newer_format_without_modifying_file(tmp_path):
    path = tmp_path / "new.map"
    path.write_bytes(content := MAGIC + b"\3" + CONTENT[len(MAGIC) + 1 :])
    with pytest.raises(RoadwordError, match=r"new\.map: map format 3 is from a newer release"):
        open_map(path)
    assert path.read_bytes() == content


def test_rejects_every_truncation():
    for size in range(len(CONTENT)):
        with pytest.raises(RoadwordError, match="corrupt"):
            decode_map(CONTENT[:size])


@given(st.integers(len(MAGIC), len(CONTENT) - 1), st.integers(1, 255))
def test_corrupt_byte_never_decodes_to_different_map(offset, xor_mask):
    content = bytearray(CONTENT)
    content[offset] ^= xor_mask
    try:
        roads = decode_map(bytes(content))
    except RoadwordError:
        return
    assert roads.digest == decode_map(CONTENT).digest


def test_rejects_header_over_size_limit():
    with pytest.raises(RoadwordError, match="limit of 500 MB"):
        decode_map(HEADER.pack(MAGIC, 1, 10**9, 0, 0))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ids", 7),
        ("road_type", 99),
        ("length_m", 0),
        ("free_flow_s", -1),
        ("max_height_m", np.nan),
        ("point_starts", 0),
        ("points", 200),
        ("turn_starts", 1),
        ("turns", -1),
        ("turns", 0),
    ],
)
def test_rejects_inconsistent_arrays(tmp_path, key, value):
    roads = open_map(SAMPLE)
    save_map(replace(roads, **{key: np.full_like(getattr(roads, key), value)}), tmp_path / "bad.map")
    with pytest.raises(RoadwordError, match=rf"bad\.map: the map is corrupt: {key} "):
        open_map(tmp_path / "bad.map")


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "city.map"
    path.write_bytes(CONTENT)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(RoadwordError, match=r"city\.map: cannot write it: No space"):
        save_map(generate_city(blocks=4), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == CONTENT
