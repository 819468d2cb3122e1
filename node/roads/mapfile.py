"""The map file format: a header, the arrays of a RoadMap in one zlib stream, and its optional sections."""

import struct
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAP_SIZE
from roadword.node.roads.build.links import STEPS_PER_DEGREE
from roadword.node.roads.network import RoadMap, RoadType
from roadword.node.roads.sections import create_corruption_error

MAGIC = b"ROADWORD MAP"
FORMAT_VERSION = 2
HEADER = struct.Struct("<12sIIII")  # magic, format version, and segment, point and turn counts
TRAILER = struct.Struct("<II")  # since format 2: the size of the _Extension, and the CRC-32 of all before it

type Layout = dict[str, tuple[np.dtype[Any], int]]


class _Extension(msgspec.Struct):
    """The MessagePack table between the arrays and the trailer."""

    sections: dict[str, bytes]
    missing_tags: list[str]


def _get_layout(segment_count: int, point_count: int, turn_count: int) -> Layout:
    """Return each array's dtype and element count, in file order."""
    return {
        "ids": (np.dtype("<u8"), segment_count),
        "start_junction": (np.dtype("<i8"), segment_count),
        "end_junction": (np.dtype("<i8"), segment_count),
        "road_type": (np.dtype("u1"), segment_count),
        "length_m": (np.dtype("<i8"), segment_count),  # in millimetres
        "free_flow_s": (np.dtype("<i8"), segment_count),  # in milliseconds
        "max_height_m": (np.dtype("<f8"), segment_count),
        "max_weight_t": (np.dtype("<f8"), segment_count),
        "point_starts": (np.dtype("<i4"), segment_count + 1),
        "points": (np.dtype("<i4"), 2 * point_count),  # delta-encoded, which compresses well
        "turn_starts": (np.dtype("<i4"), segment_count + 1),
        "turns": (np.dtype("<i4"), turn_count),
    }


def _check_size(layout: Layout) -> None:
    MAP_SIZE.check_size(sum(dtype.itemsize * count for dtype, count in layout.values()))


def save_map(roads: RoadMap, path: str | Path) -> None:
    """Write `roads` to `path` atomically."""
    counts = len(roads), len(roads.points), len(roads.turns)
    _check_size(layout := _get_layout(*counts))  # do not write a file that cannot be loaded
    grid = np.rint(roads.points * STEPS_PER_DEGREE).astype(np.int64)
    arrays = vars(roads) | {
        "length_m": np.rint(roads.length_m * 1000),
        "free_flow_s": np.rint(roads.free_flow_s * 1000),
        "points": np.diff(grid, axis=0, prepend=0),  # overflow at the antimeridian is undone by decoding
    }
    body = b"".join(arrays[name].astype(dtype).tobytes() for name, (dtype, _) in layout.items())
    extension = msgspec.msgpack.encode(_Extension(dict(roads.sections), sorted(roads.missing_tags)))
    content = HEADER.pack(MAGIC, FORMAT_VERSION, *counts) + zlib.compress(body, level=3) + extension
    with open_atomic(Path(path)) as file:
        file.write(content + TRAILER.pack(len(extension), zlib.crc32(content)))


def decode_map(content: bytes) -> RoadMap:
    """Decode and validate the `content` of a map file."""
    if len(content) < HEADER.size:
        raise create_corruption_error(f"the header has {len(content)} of {HEADER.size} bytes")
    _, version, segment_count, point_count, turn_count = HEADER.unpack_from(content)
    if version > FORMAT_VERSION:
        raise RoadwordError(
            f"map format {version} is from a newer release, and this one reads format {FORMAT_VERSION}; "
            "upgrade Roadword or build the map again"
        )
    if version < 1 or not segment_count:
        raise create_corruption_error(f"the header has format {version} and {segment_count} segments")
    _check_size(layout := _get_layout(segment_count, point_count, turn_count))

    end, extension = _decode_extension(content) if version > 1 else (len(content), _Extension({}, ["hgv"]))
    arrays = _decompress_arrays(memoryview(content)[HEADER.size : end], layout)
    arrays["length_m"] = arrays["length_m"] / 1000
    arrays["free_flow_s"] = arrays["free_flow_s"] / 1000
    arrays["points"] = arrays["points"].reshape(-1, 2).cumsum(axis=0, dtype=np.int32)
    arrays["points"] = arrays["points"] / STEPS_PER_DEGREE
    roads = RoadMap(**arrays, sections=extension.sections, missing_tags=frozenset(extension.missing_tags))
    _validate_map(roads)
    return roads


def _decode_extension(content: bytes) -> tuple[int, _Extension]:
    """Return the offset of the extension in `content`, and the extension."""
    body = memoryview(content)[: -TRAILER.size]
    size, checksum = TRAILER.unpack_from(content, len(body))
    if checksum != zlib.crc32(body):
        raise create_corruption_error("the checksum does not match")
    try:
        return len(body) - size, msgspec.msgpack.decode(body[-size:], type=_Extension)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise create_corruption_error(f"invalid sections ({error})") from error


def _decompress_arrays(compressed: bytes | memoryview, layout: Layout) -> dict[str, NDArray[Any]]:
    """Decompress one array at a time, to limit peak memory when a device reloads its map."""
    stream, arrays = zlib.decompressobj(), {}
    try:
        for name, (dtype, count) in layout.items():
            size = dtype.itemsize * count
            data = stream.decompress(compressed, size) if size else b""  # zlib treats 0 as unlimited
            compressed = stream.unconsumed_tail if size else compressed
            if len(data) < size:
                break
            arrays[name] = np.frombuffer(data, dtype).copy()
        excess = stream.decompress(compressed, 1) or stream.unused_data
    except zlib.error as error:
        raise create_corruption_error(f"invalid zlib data ({error})") from error
    if len(arrays) < len(layout) or excess or not stream.eof:
        raise create_corruption_error("the data length does not match the header")
    return arrays


def _validate_map(roads: RoadMap) -> None:
    """Check the invariants of `roads` that other modules assume."""

    def check_field(condition: bool | np.bool_, key: str, message: str) -> None:
        if not condition:
            raise create_corruption_error(f"{key} {message}")

    check_field(np.diff(np.sort(roads.ids)).all(), "ids", "has duplicates")
    check_field(roads.road_type.max() < len(RoadType), "road_type", "has an unknown value")
    is_main = roads.road_type[: max(roads.main_count, 1)] <= RoadType.STREET
    check_field(is_main.all(), "road_type", "does not start with the main roads")
    for key in "length_m", "free_flow_s", "max_height_m", "max_weight_t":
        check_field((getattr(roads, key) > 0).all(), key, "has a value that is not positive")
    for key, total, min_size in ("point_starts", len(roads.points), 2), ("turn_starts", len(roads.turns), 0):
        starts = getattr(roads, key).astype(np.int64)
        is_sorted = np.diff(starts).min() >= min_size
        check_field(starts[0] == 0 and starts[-1] == total and is_sorted, key, "is out of order")
    is_on_globe = all(
        -end <= axis.min() <= axis.max() <= end for axis, end in zip(roads.points.T, (180, 90), strict=True)
    )
    check_field(is_on_globe, "points", "has coordinates out of range")
    check_field(((roads.turns >= 0) & (roads.turns < len(roads))).all(), "turns", "has an index out of range")
    ends = np.repeat(roads.end_junction, np.diff(roads.turn_starts))
    check_field((ends == roads.start_junction[roads.turns]).all(), "turns", "joins non-adjacent segments")
