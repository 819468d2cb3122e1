"""Parses delimited text with Arrow, one block at a time. Every cell stays text."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.header import Header, find_header, is_comment
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import Column, Indices, Table, clean_cell
from roadword.node.common.tabular.timestamps import looks_like_date

BLOCK_CHARACTERS = 4 << 20
MAX_LINE_CHARACTERS = 16 << 20
MAX_COLUMNS = 50_100
type IrregularRows = dict[int, list[str]]  # the cells of rows that have another width, by record index


def iter_text_blocks(path: Path, file: TextIO, schema: Schema, pad_rows: bool) -> Iterator[Table]:
    """Yield the rows of `file` as tables. A row with too few cells is an error unless `pad_rows`."""
    csv.field_size_limit(1 << 30)  # under a wrong delimiter, a line is one field
    text = _read_block(path, file, BLOCK_CHARACTERS)
    if text[:200].rstrip("\0").count("\0") > 1:
        raise RoadwordError(f"{path}: not CSV, Parquet or a workbook; for UTF-16, pass --encoding utf-16")
    if not (header := find_header(text, schema)):
        raise RoadwordError(f"{path}: the file is empty")
    if header.row_width > MAX_COLUMNS:
        raise RoadwordError(f"{path}: {header.row_width:,} columns; the limit is {MAX_COLUMNS:,}")
    *titles, text = (text + "\n" * (text.count("\n") < header.line_count)).split("\n", header.line_count)
    line, text_rows = header.line_count + 1, list(enumerate(titles, 1))
    while True:
        while not (parsed := _parse_block(text, header)):
            if not (continuation := _read_block(path, file, len(text))):
                line += text.count("\n", 0, text.rfind('"'))
                raise RoadwordError(f"{path}, line {line}: a quote is not closed")
            text += continuation
        table = _build_table(path, header, *parsed, line, text, pad_rows)
        table.schema, table.text_rows = schema, text_rows + table.text_rows
        yield table
        line, text_rows = line + text.count("\n"), []
        if not (text := _read_block(path, file, BLOCK_CHARACTERS)):
            return


def _read_block(path: Path, file: TextIO, size: int) -> str:
    """Read `size` characters, and on to the end of the third line."""
    parts = [file.read(size), *(file.readline(MAX_LINE_CHARACTERS) for _ in range(3))]
    if MAX_LINE_CHARACTERS in map(len, parts[1:]):
        raise RoadwordError(f"{path}: a line has over {MAX_LINE_CHARACTERS:,} characters")
    return "".join(parts)


def _parse_block(text: str, header: Header) -> tuple[Any, IrregularRows] | None:
    """Return the regular rows of `text` as an Arrow table, and the others; None if it ends in a quote."""
    texts: dict[int, str] = {}

    def collect_row(row: Any) -> str:
        texts[row.number - 1] = row.text
        return "skip"

    # This last row is too wide, so it reaches `collect_row` unless an open quote absorbs it.
    sentinel = "\0" + header.delimiter * header.row_width
    data = (text + "\n" * (text[-1:] not in "\n") + sentinel).encode()
    names = list(map(str, range(header.row_width)))
    rows = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(
            use_threads=False, block_size=min(len(data) + 1, 2**31 - 1), column_names=names
        ),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["", " "],
            strings_can_be_null=True,
        ),
    )
    if not texts or texts.popitem()[1] != sentinel:
        return None
    options: dict[str, Any] = {"delimiter": header.delimiter, "skipinitialspace": True}
    return rows, {
        index: next(csv.reader(row.splitlines(True), **options), []) for index, row in texts.items()
    }


def _build_table(
    path: Path, header: Header, rows: Any, irregular: IrregularRows, line: int, text: str, pad_rows: bool
) -> Table:
    """Return the data rows of the block `text`, which starts at `line`."""
    arrays, width, row_count = rows.columns, len(header.names), len(rows) + len(irregular)
    if irregular:
        positions = np.concatenate([np.delete(np.arange(row_count), list(irregular)), list(irregular)])
        order = np.argsort(positions, kind="stable")
        for index, array in enumerate(arrays):
            extra = [row[index] or None if index < len(row) else None for row in irregular.values()]
            arrays[index] = pa.chunked_array([*array.chunks, pa.array(extra, pa.string())]).take(order)
    lines = np.arange(line, line + row_count, dtype=np.int32)
    if '"' in text and text.count("\n", 0, -1) >= row_count:
        breaks = sum(np.asarray(pc.count_substring(array, "\n").fill_null(0)) for array in arrays)
        lines[1:] += np.cumsum(breaks)[:-1]
    columns = [Column(name, arrays[index], index + 1) for index, name in enumerate(header.names)]
    table = Table(path, columns, lines, delimiter=header.delimiter, has_header=any(header.names))
    table.has_literal_header = header.is_literal
    table.is_terminated, is_data = text.endswith("\n"), np.ones(row_count, np.bool_)
    for row in sorted({*irregular, *_find_unusual_rows(arrays, header).tolist()}):
        cells = irregular.get(row) or [array[row].as_py() or "" for array in arrays]
        if reason := _classify_row(cells, header.names):
            is_data[row] = False
            table.skipped[reason] += 1
            table.text_rows += [(int(lines[row]), header.delimiter.join(cells))] * (reason == "text")
        elif "".join(cells[width:]).strip() or (len(cells) < width and not pad_rows):
            raise table.create_error(f"{len(cells)} cells; expected {width}", row)
    if not is_data.all():
        table.take_rows(np.flatnonzero(is_data))
    return table


def _find_unusual_rows(arrays: list[Any], header: Header) -> Indices:
    """Return the rows that may not be data, or that have a cell beyond the header's."""
    first = next((index for index, name in enumerate(header.names) if name), 0)
    is_unusual = pc.match_substring_regex(arrays[first], r"^\s*(#|[-=_`:]{3})")
    is_unusual = pc.or_(is_unusual, pc.equal(arrays[first], header.names[first])).fill_null(False)
    for array in arrays[len(header.names) :]:
        is_unusual = pc.or_(is_unusual, array.is_valid())
    if all(array.null_count for array in arrays[1:]):
        is_empty = pc.invert(pc.match_substring_regex(arrays[0], r"^\s*\d").fill_null(False))
        for array in arrays[1:]:
            is_empty = pc.and_(is_empty, array.is_null())
        is_unusual = pc.or_(is_unusual, is_empty)
    return np.flatnonzero(np.asarray(is_unusual))


def _classify_row(cells: list[str], names: list[str]) -> str:
    """Return why the row `cells` is not data, or an empty string if it is."""
    if not "".join(cells).strip(" \t\xa0\0\x1a"):
        return "empty"
    if list(map(clean_cell, cells[: len(names)])) == names:
        return "repeated header"
    is_footnote = cells[0].lstrip(" *(©")[:1].isalpha() and not "".join(cells[1:]).strip()
    return "text" if is_comment(cells) or (is_footnote and not looks_like_date(cells[0])) else ""
