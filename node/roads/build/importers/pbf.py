"""Size of an OSM PBF file, computed from its block headers without decompression."""

from collections.abc import Iterator

from roadword.node.common.errors import RoadwordError

DATA_SIZE_FIELD = 3  # of a BlobHeader
RAW_SIZE_FIELD = 2  # of a Blob


def is_pbf(content: bytes) -> bool:
    """Return whether `content` starts with an OSMHeader block."""
    return b"\x0a\x09OSMHeader" in content[:32]


def compute_uncompressed_size(content: bytes) -> int:
    """Return the total uncompressed size in bytes of the blocks in `content`."""
    remainder = memoryview(content)
    size_bytes = 0
    while remainder:
        start = 4 + int.from_bytes(remainder[:4], "big")
        try:
            end = start + dict(_iter_integer_fields(remainder[4:start]))[DATA_SIZE_FIELD]
            size_bytes += dict(_iter_integer_fields(remainder[start:end])).get(RAW_SIZE_FIELD, end - start)
        except KeyError, IndexError:
            offset = len(content) - len(remainder)
            raise RoadwordError(f"invalid OSM data: truncated or corrupt block at byte {offset:,}") from None
        remainder = remainder[end:]
    return size_bytes


def _iter_integer_fields(message: memoryview) -> Iterator[tuple[int, int]]:
    """Yield (field number, value) for each varint field of the protobuf `message`."""
    offset = 0
    while offset < len(message):
        key, offset = _read_varint(message, offset)
        value, offset = _read_varint(message, offset)
        if key & 7:
            offset += value
        else:
            yield key >> 3, value


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` in `message`, and the offset after it."""
    value = 0
    for index in range(10):
        value |= (message[offset + index] & 0x7F) << 7 * index
        if message[offset + index] < 0x80:
            return value, offset + index + 1
    raise IndexError
