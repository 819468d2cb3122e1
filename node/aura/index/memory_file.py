"""The memory file format: a header, a JSON description, then aligned arrays that are memory-mapped."""

import math
import mmap
import struct
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError

MAGIC = b"ROADWORD CMM"
FORMAT_VERSION = 1
HEADER = struct.Struct("<12sIQI")  # magic, version, description length, CRC-32 of the remainder
ALIGNMENT = 64


class _Description(msgspec.Struct):
    metadata: dict[str, Any] = msgspec.field(name="facts")
    arrays: list[tuple[str, list[int]]]  # dtype and shape


def write_arrays(path: Path, metadata: dict[str, Any], arrays: list[NDArray[Any]]) -> None:
    """Replace `path` atomically with `metadata` and `arrays`. Existing mappings remain valid."""
    layouts = [(array.dtype.str, list(array.shape)) for array in arrays]
    description = msgspec.json.encode(_Description(metadata, layouts))
    with open_atomic(path) as file:
        file.seek(HEADER.size)
        file.write(description)
        checksum = zlib.crc32(description)
        for array in arrays:
            for content in bytes(-file.tell() % ALIGNMENT), array.reshape(-1).view(np.uint8).data:
                file.write(content)
                checksum = zlib.crc32(content, checksum)
        file.seek(0)
        file.write(HEADER.pack(MAGIC, FORMAT_VERSION, len(description), checksum))


def read_arrays(path: Path) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """Return the metadata and the copy-on-write mapped arrays of the file at `path`."""
    try:
        with path.open("rb") as file:
            header = file.read(HEADER.size)
            if len(header) < HEADER.size or not header.startswith(MAGIC):
                raise RoadwordError(f"{path}: not a Roadword memory")
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    except OSError as error:
        raise RoadwordError(f"{path}: cannot read it: {error.strerror}") from error
    _, version, length, checksum = HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise RoadwordError(
            f"{path}: memory format {version} is from a newer release, and this one reads format "
            f"{FORMAT_VERSION}; upgrade Roadword or build the memory again"
        )
    if version < 1 or zlib.crc32(content[HEADER.size :]) != checksum:
        raise create_corruption_error(path)
    offset, arrays = HEADER.size + length, []
    try:
        description = msgspec.json.decode(content[HEADER.size : offset], type=_Description)
        for dtype, shape in description.arrays:
            offset += -offset % ALIGNMENT
            arrays.append(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape))
            offset += arrays[-1].nbytes
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise create_corruption_error(path) from error
    return description.metadata, arrays


def create_corruption_error(path: Path) -> RoadwordError:
    """Return the error for a memory file at `path` that fails validation."""
    return RoadwordError(f"{path}: the memory file is corrupt; copy or build it again")
