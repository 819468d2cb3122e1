import bz2
import gzip
from pathlib import Path

import osmium
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadword.node.common import size_limits
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import SINGLE_PASS_BYTES, open_input_file
from roadword.node.roads.build.importers import osm
from roadword.node.roads.sources import open_map

SAMPLES = Path(__file__).parent / "samples"
OSM, GRAPHML = (SAMPLES / "village.osm").read_bytes(), (SAMPLES / "village.graphml").read_bytes()


def convert_to_pbf(source, target):
    with osmium.SimpleWriter(target) as writer:
        for item in osmium.FileProcessor(source):
            writer.add(item)
    return target


@pytest.fixture(scope="module")
def pbf(tmp_path_factory):
    return convert_to_pbf(SAMPLES / "village.osm", tmp_path_factory.mktemp("pbf") / "village.osm.pbf")


@pytest.mark.parametrize("name", ["village.osm", "village.graphml"])
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, bytes])
def test_map_is_independent_of_compression_and_file_name(tmp_path, name, compress):
    (tmp_path / "download").write_bytes(compress((SAMPLES / name).read_bytes()))
    assert open_map(tmp_path / "download").digest == open_map(SAMPLES / name).digest


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_large_compressed_content_is_read_completely(tmp_path, compress):
    padding = b" " * (SINGLE_PASS_BYTES // 32)
    content = padding * 32 + OSM
    (tmp_path / "download").write_bytes(compress(padding) * 32 + compress(OSM))
    with open_input_file(tmp_path / "download", size_limits.MAP_SIZE) as decompressed:
        assert decompressed == content


def test_pbf_gives_the_same_map_as_xml(pbf):
    assert open_map(pbf).digest == open_map(SAMPLES / "village.osm").digest


INVALID_FILES = {
    "the file is empty": b"",
    "not a Roadword map, OSM, GraphML or SUMO file": b"lat,lon\n50,8\n",
    "root element is <html>": b"<html>Too many requests</html>",
    "gzip data is damaged": gzip.compress(OSM)[:-20],
    "bzip2 data is damaged": bz2.compress(OSM)[:-20],
    "entities are not allowed": b'<!DOCTYPE osm [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><osm>&b;</osm>',
    "nested more than 32 deep": b"<graphml>" + b"<graph>" * 10_000,
    "invalid OSM data": b'<osm version="0.6">' + b"<way>" * 10_000,
    "unknown encoding": b'<?xml version="1.0" encoding="klingon"?><osm/>',
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_raises_one_line_error(tmp_path, cause):
    (tmp_path / "bad").write_bytes(INVALID_FILES[cause])
    with pytest.raises(RoadwordError, match=rf"^\S*bad: .*{cause}.*$"):
        open_map(tmp_path / "bad")


def test_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(RoadwordError, match=r"nowhere\.map: No such file"):
        open_map(tmp_path / "nowhere.map")
    with pytest.raises(RoadwordError, match="Is a directory"):
        open_map(tmp_path)


def test_size_limit_applies_to_uncompressed_data(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits.MAP_SIZE, "max_bytes", 5000)
    nodes = "".join(f'<node id="{node}" lon="8" lat="50"/>' for node in range(1, 5000))
    plain, compressed = tmp_path / "big.osm", tmp_path / "big.osm.gz"
    plain.write_text(f'<osm version="0.6">{nodes}</osm>')
    compressed.write_bytes(gzip.compress(OSM + b" " * 5000))
    small_on_disk = [compressed, convert_to_pbf(plain, tmp_path / "big.osm.pbf")]
    assert all(path.stat().st_size < 5000 for path in small_on_disk)
    for path in plain, *small_on_disk:
        with pytest.raises(RoadwordError, match="over the limit"):
            open_map(path)


def test_rejects_roads_over_point_limit(pbf, monkeypatch):
    monkeypatch.setattr(osm, "MAX_ROAD_POINTS", 5)
    with pytest.raises(RoadwordError, match="over 5 points"):
        open_map(pbf)


@pytest.mark.parametrize("kind", ["osm", "graphml", "pbf"])
@given(st.integers(0, 10_000), st.integers(0, 20), st.binary(max_size=2) | st.sampled_from([b"-", b"9e9"]))
def test_corrupt_file_gives_valid_map_or_error_with_path(pbf, kind, offset, deleted_count, patch):
    content = {"osm": OSM, "graphml": GRAPHML, "pbf": pbf.read_bytes()}[kind]
    offset %= len(content)
    path = pbf.with_name("corrupt")
    path.write_bytes(content[:offset] + patch + content[offset + deleted_count :])
    try:
        assert open_map(path).free_flow_s.min() > 0
    except RoadwordError as error:
        assert str(error).startswith(f"{path}: ")
