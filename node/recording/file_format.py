"""The recording file: a header, then checksummed blocks."""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAP_SIZE

MAGIC = b"ROADWORD REC"
# Format 3 has no `Call.SET_GOALS`.
# Format 2 also has no `Snapshot.tables`. Format 1 also has no application inputs and no parameter tables.
FORMAT = 4
HEADER = struct.Struct("<12sI")
BLOCK_HEADER = struct.Struct("<BII")  # kind, length, CRC-32


class Block(IntEnum):
    MAP = 0  # the map file for the next START
    MODEL = 1  # the ONNX file for the next START
    START = 2  # a StartRecord, at boot or at a reload
    CALLS = 3  # a zlib-compressed msgpack list of (Call, arguments)


def pack_block(kind: Block, data: bytes) -> bytes:
    """Return `data` with its block header."""
    return BLOCK_HEADER.pack(kind, len(data), zlib.crc32(data)) + data


def is_recording(path: Path) -> bool:
    """Return whether `path` is a regular file that starts with MAGIC. A pipe is not read."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each block's kind and data. A last block that a power cut truncated or zeroed is ignored."""
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            raise RoadwordError(f"{path}: not a recording")
        if (version := HEADER.unpack(header)[1]) > FORMAT:
            raise RoadwordError(f"{path}: recording format {version} needs a newer Roadword")
        while len(header := file.read(BLOCK_HEADER.size)) == BLOCK_HEADER.size and any(header):
            kind, length, crc = BLOCK_HEADER.unpack(header)
            data = file.read(length) if length <= MAP_SIZE.max_bytes else b""
            if zlib.crc32(data) != crc:
                if any(file.read(4096)):
                    raise RoadwordError(f"{path}: the recording is damaged near byte {file.tell():,}")
                return
            yield kind, data
