"""Reads a CSV file, a Parquet file or a workbook as a table, within the size limits."""

import bz2
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.delimited import iter_text_blocks
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Table

MAX_BYTES = 4 << 30
MAX_PARQUET_CELLS = 500_000_000
MAX_COMPRESSION_RATIO, MIN_UNPACKED_LIMIT = 200, 16 << 20  # the ratio is enforced only above this size
UNSUPPORTED_MAGIC = (b"\xd0\xcf\x11\xe0", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


def read_table(path: Path, schema: Schema, content: bytes | None = None, pad_rows: bool = False) -> Table:
    """Return all rows of `path`. See `iter_tables`."""
    blocks = list(iter_tables(path, schema, content, pad_rows))
    table = blocks[0]
    if len(blocks) > 1:
        for index, column in enumerate(table.columns):
            chunks = [chunk for block in blocks for chunk in block.columns[index].cells.chunks]
            column.cells = pa.chunked_array(chunks, pa.string())
        table.lines = np.concatenate([block.lines for block in blocks if block.lines is not None])
        table.row_count, table.is_terminated = len(table.lines), blocks[-1].is_terminated
        for block in blocks[1:]:
            table.skipped += block.skipped
    return table


def iter_tables(
    path: Path, schema: Schema, content: bytes | None = None, pad_rows: bool = False
) -> Iterator[Table]:
    """Yield the rows of `path` in one or more blocks. `content` is its content, if that was already read.

    A row with too few cells is an error unless `pad_rows`.
    """
    if content is None and not path.is_file():
        raise RoadwordError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    with path.open("rb") if content is None else io.BytesIO(content) as packed:
        try:
            file = _unpack_file(path, packed)
            magic = file.read(4)
            file.seek(0)
            if magic in UNSUPPORTED_MAGIC:
                raise RoadwordError(f"{path}: an old workbook or an archive; save it as .xlsx or unpack it")
            if magic == b"PAR1":
                yield _read_parquet(path, file, schema)
            elif magic == b"PK\3\4":
                text = _read_workbook(path, file, schema)
                yield from iter_text_blocks(path, text, schema.override_fields(delimiter=","), pad_rows)
            else:
                yield from iter_text_blocks(path, _decode_file(file, schema.encoding), schema, pad_rows)
        except (EOFError, OSError, UnicodeError, zlib.error, pa.ArrowException) as error:
            raise RoadwordError(f"{path}: cannot read it: {str(error).splitlines()[0][:200]}") from None


def _unpack_file(path: Path, file: IO[bytes]) -> Any:
    """Return `file`, decompressed if it has a gzip or bzip2 signature, after checking its size."""
    if (size := file.seek(0, io.SEEK_END)) > MAX_BYTES:
        raise RoadwordError(f"{path}: over {MAX_BYTES >> 20:,} MB; split the file")
    file.seek(0)
    magic = file.read(3)
    file.seek(0)
    if not magic.startswith((b"\x1f\x8b", b"BZh")):
        return file
    unpacked = bz2.BZ2File(file) if magic == b"BZh" else gzip.GzipFile(fileobj=file)
    limit = min(max(MAX_COMPRESSION_RATIO * size, MIN_UNPACKED_LIMIT), MAX_BYTES)
    if unpacked.seek(limit + 1) > limit:
        raise RoadwordError(f"{path}: it unpacks to over {limit >> 20:,} MB; unpack or split it")
    unpacked.seek(0)
    return unpacked


def _decode_file(file: IO[bytes], encoding: str | None) -> io.TextIOWrapper:
    """Open `file` as text. An invalid byte is an error only in a cell that is used: see `check_encoding`."""
    try:
        is_utf8 = (encoding or "utf8").lower().replace("-", "") == "utf8"
        return io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding, "replace")
    except LookupError:
        raise RoadwordError(f"unknown text encoding {encoding!r}") from None


def _read_workbook(path: Path, file: IO[bytes], schema: Schema) -> io.StringIO:
    from roadword.node.common.tabular.workbook import convert_workbook

    try:
        return convert_workbook(file, schema.sheet)
    except RoadwordError as error:
        raise RoadwordError(f"{path}: {error}") from None


def _read_parquet(path: Path, file: IO[bytes], schema: Schema) -> Table:
    import pyarrow.parquet as pq

    content = pa.py_buffer(file.read())
    metadata = pq.read_metadata(pa.BufferReader(content))
    if metadata.num_rows * metadata.num_columns > MAX_PARQUET_CELLS:
        raise RoadwordError(f"{path}: over {MAX_PARQUET_CELLS:,} cells; split the file")
    texts = [field.name for field in metadata.schema.to_arrow_schema() if "string" in str(field.type)]
    source = pq.ParquetFile(pa.BufferReader(content), read_dictionary=texts).read(use_threads=False)
    columns = []
    for number, (name, cells) in enumerate(zip(source.column_names, source.columns, strict=True), 1):
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            cells = pa.array([None if x is None else str(x) for x in cells.to_pylist()], pa.string())
        columns.append(Column("" if name.startswith("__index_level") else name.strip(), cells, number))
    return Table(path, columns, schema=schema)
