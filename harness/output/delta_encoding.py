"""Compresses integer tables for embedding in a page. assets/delta_encoding.js decodes them."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def encode_table(table: ArrayLike) -> dict[str, Any]:
    """Round `table` to integers, then apply row-wise delta coding, zigzag coding, byte shuffle and deflate.

    Zigzag coding zeroes the high bytes of small deltas, and the shuffle groups those bytes for deflate.
    """
    rows = np.rint(table).astype(np.int32)
    deltas = np.diff(rows, axis=0, prepend=np.int32(0)).ravel()
    zigzag = ((deltas << 1) ^ (deltas >> 31)).astype("<u4")
    byte_width = max(1, (int(zigzag.max(initial=0)).bit_length() + 7) // 8)
    byte_planes = zigzag.view(np.uint8).reshape(-1, 4)[:, :byte_width].T.tobytes()
    return {
        "columnCount": int(np.prod(rows.shape[1:])),
        "byteWidth": byte_width,
        "deflated": base64.b64encode(zlib.compress(byte_planes, 4)).decode(),
    }
