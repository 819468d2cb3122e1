"""Size-limited reading of input files that may be compressed with gzip or bzip2."""

import bz2
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import SizeLimit

SINGLE_PASS_BYTES = 32 << 20  # larger output is measured in a first pass before it is buffered


@contextmanager
def open_input_file(path: Path, limit: SizeLimit) -> Iterator[bytes]:
    """Yield the decompressed content of `path`, at most `limit` bytes, without a byte order mark.

    Errors raised in the block are prefixed with `path`.
    """
    try:
        limit.check_size(size := path.stat().st_size)
        with path.open("rb") as file:
            content = _decompress(file.read(size or limit.max_bytes + 1), limit)  # a pipe has no size
        yield (content := content.removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise RoadwordError(f"{path}: {error.strerror}") from error
    except RoadwordError as error:
        raise RoadwordError(f"{path}: {error}") from error


def _decompress(content: bytes, limit: SizeLimit) -> bytes:
    """Return `content` decompressed if it has a gzip or bzip2 signature, else unchanged."""
    limit.check_size(len(content))
    for magic, name, open_compressed in (b"\x1f\x8b", "gzip", gzip.open), (b"BZh", "bzip2", bz2.open):
        if content.startswith(magic):
            try:
                with open_compressed(io.BytesIO(content)) as file:
                    prefix = file.read(SINGLE_PASS_BYTES)
                    limit.check_size(size := file.seek(limit.max_bytes + 1, io.SEEK_CUR))
                    if size == len(prefix):
                        return prefix
                    file.seek(0)
                    return file.read(size)
            except (OSError, EOFError, zlib.error) as error:
                raise RoadwordError(f"{name} data is damaged: {error}") from error
    return content
