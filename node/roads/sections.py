"""The codec of a map's optional sections, which stay compressed until they are used.

A section is the SHA-256 of a MessagePack table, followed by that table compressed with zlib. An array is an
extension value: the differences of its elements' bit patterns, with their bytes transposed.
"""

import hashlib
import zlib
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAP_SIZE

DIGEST_SIZE = 32
ARRAY_TYPES = tuple(map(np.dtype, ("<i4", "<i8", "<f4")))  # by extension code


def encode_section(section: Any) -> bytes:
    """Encode the dataclass instance `section`."""
    table = {field.name: getattr(section, field.name) for field in fields(section)}
    content = msgspec.msgpack.encode(table, enc_hook=_encode_array)
    return hashlib.sha256(content).digest() + zlib.compress(content, level=2)


def decode_section[Section](data: bytes, section_type: type[Section]) -> Section:
    """Decode `data` as a `section_type`, whose constructor raises ValueError for inconsistent fields."""
    try:
        content = zlib.decompressobj().decompress(memoryview(data)[DIGEST_SIZE:], MAP_SIZE.max_bytes)
        return section_type(**msgspec.msgpack.decode(content, ext_hook=_decode_array))
    except (zlib.error, msgspec.MsgspecError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise create_corruption_error(f"invalid {section_type.__name__} section ({error})") from error


def check_indices(name: str, indices: NDArray[Any], count: int, minimum: int = 0) -> None:
    """Raise ValueError unless `indices` are integers from `minimum` to `count` - 1."""
    if indices.dtype.kind != "i" or (len(indices) and not minimum <= indices.min() <= indices.max() < count):
        raise ValueError(f"{name} has an index out of range")


def create_corruption_error(cause: str) -> RoadwordError:
    """Return the error for a map file that is invalid because of `cause`."""
    return RoadwordError(f"the map is corrupt: {cause}; copy or build it again")


def _encode_array(array: NDArray[Any]) -> msgspec.msgpack.Ext:
    bits = array.view(f"<i{array.itemsize}")
    deltas = np.diff(bits, prepend=bits.dtype.type(0))
    transposed = deltas.view(np.uint8).reshape(-1, array.itemsize).T
    return msgspec.msgpack.Ext(ARRAY_TYPES.index(array.dtype), transposed.tobytes())


def _decode_array(code: int, data: memoryview) -> NDArray[Any]:
    size = (dtype := ARRAY_TYPES[code]).itemsize
    deltas = np.frombuffer(data, np.uint8).reshape(size, -1).T.copy().view(f"<i{size}").ravel()
    return deltas.cumsum(out=deltas).view(dtype)
