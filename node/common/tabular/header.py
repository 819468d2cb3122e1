"""Finds the delimiter and the header of a delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from roadword.node.common.tabular.headings import normalize_name
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.tabular.table import clean_cell
from roadword.node.common.tabular.timestamps import COMPACT, TIME_NAMES, looks_like_date

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 20, 200, 20_000
RULE = re.compile(r"[-=_`:]{3}[-=_`:+ ]*")
# An export marks headings that are only names by quoting each one, needed or not, except `time`.
LITERAL_HEADER = re.compile(r'time(?:,(?:"[^"]*+")++)++\n\d{4}-\d\d-\d\dT')
type Row = tuple[int, list[str]]  # the number of its last line, and its cells


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # empty strings if the text has no header
    line_count: int  # before the data
    row_width: int  # including trailing empty cells
    is_literal: bool  # whether it matches LITERAL_HEADER


def is_comment(cells: list[str]) -> bool:
    """Return whether the row `cells` is a comment or a rule. `#12` before other cells is an identifier."""
    first = next(filter(None, map(str.strip, cells)), "")
    if first.startswith("#") and normalize_name(first) not in TIME_NAMES:
        return first.startswith("# ") or not "".join(cells[1:]).strip()
    return first.startswith("sep=") or bool(RULE.fullmatch(first) and RULE.fullmatch("".join(cells).strip()))


def find_header(text: str, schema: Schema) -> Header | None:
    """Return the header of `text`, or None if it has no rows. `schema` may state the delimiter and line."""
    samples = {delimiter: list(_iter_sample(text, delimiter)) for delimiter in schema.delimiter or "\t;|,"}
    delimiter = max(samples, key=lambda candidate: _score_delimiter(samples[candidate], candidate))
    if not (sample := samples[delimiter]):
        return None
    if schema.header_line is None:
        cells, line_count = _detect_header(sample)
    elif schema.header_line:
        line_count, cells = next((row for row in sample if row[0] >= schema.header_line), sample[-1])
    else:
        cells, line_count = [], 0
    widths = Counter(len(row) for line, row in sample if line > line_count)
    width = max(widths, key=lambda width: (width > 1, widths[width]), default=0)
    names = list(map(clean_cell, cells)) or [""] * width
    while cells and len(names) > 1 and not names[-1]:
        names.pop()
    return Header(delimiter, names, line_count, max(width, len(names)), bool(LITERAL_HEADER.match(text)))


def _iter_sample(text: str, delimiter: str) -> Iterator[Row]:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    reader, row_count, cell_count = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0, 0
    for cells in reader:
        if "".join(cells).strip() and not is_comment(cells):
            yield reader.line_num, cells
            row_count, cell_count = row_count + 1, cell_count + max(len(cells), len(cells[0]) // 8)
            if row_count == MAX_SAMPLE_ROWS or (
                row_count >= MIN_SAMPLE_ROWS and cell_count > MAX_SAMPLE_CELLS
            ):
                return


def _score_delimiter(sample: list[Row], delimiter: str) -> float:
    """Score `delimiter` by the fraction of rows that it splits into the modal number of cells. A comma
    scores less, as it is also a decimal mark.
    """
    widths = Counter(len(cells) for _, cells in sample if len(cells) > 1)
    fraction = max(widths.values(), default=0) / max(1, len(sample))
    return fraction + (delimiter != "," and widths.total() > len(sample) / 2) * 0.25


def _detect_header(sample: list[Row]) -> tuple[list[str], int]:
    """Return the column names in `sample`, if any, and the number of lines before the data."""
    cell_counts = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    dates = [{index for index, cell in enumerate(cells[:64]) if looks_like_date(cell)} for _, cells in sample]
    modal = Counter(index for indices in dates for index in indices).most_common(1)
    if not modal or _has_date_headings(sample, dates) or modal[0][1] * 3 < len(sample) - 6:
        row = next(row for row, count in enumerate(cell_counts) if count >= max(cell_counts) * 0.7)
        line, cells = sample[row]
        is_data = _is_data_row(cells, sample[-1][1])
        if is_data and row and cell_counts[row - 1] > 2:  # a header above rows that have too many cells
            return sample[row - 1][1], sample[row - 1][0]
        return ([], line - 1) if is_data and cells[0] else (cells, line)
    index = modal[0][0]
    first_data_row = next(row for row, indices in enumerate(dates) if index in indices)
    max_count = max(cell_counts[first_data_row:])
    full_rows = [row for row in range(first_data_row) if cell_counts[row] >= max(2, max_count // 2 + 1)]
    # A title may hold a date or the word "Date", but it is rarely as wide as the table.
    named_rows = [
        row
        for row, (_, cells) in enumerate(sample[:30])
        if index < len(cells)
        and normalize_name(cells[index]) in TIME_NAMES
        and cell_counts[row] >= min(max_count, cell_counts[-1])
        and (not dates[row] or (row < first_data_row and cell_counts[row] >= max_count > 2))
    ]
    if not named_rows and not full_rows:
        line, cells = sample[first_data_row - 1] if first_data_row else (0, [])
        return cells if cells and not cells[0].strip() else [], line
    row = named_rows[0] if named_rows else full_rows[-1]
    line, cells = sample[row]
    if row and len({*cells}) < cell_counts[row] and len(sample[row - 1][1]) == len(cells):
        cells = _prefix_group_names(sample[row - 1][1], cells, index)
    return cells, line


def _has_date_headings(sample: list[Row], dates: list[set[int]]) -> bool:
    """Return whether the only row of `sample` with dates is a header. `dates` has each row's date columns."""
    rows = [row for row, indices in enumerate(dates) if indices]
    if len(rows) != 1 or len(indices := dates[rows[0]]) < 2:
        return False
    # Two dates may also be the start and end in a single data row, which has no numbers below them.
    below = (cells[index] for _, cells in sample[rows[0] + 1 :] for index in indices if index < len(cells))
    return len(indices) > 2 or any(re.fullmatch(r"\s*-?\d[\d.,]*\s*", cell) for cell in below)


def _is_data_row(cells: list[str], last_row: list[str]) -> bool:
    """Return whether `cells` are all numbers, a position, or have a compact date where `last_row` does."""
    if all(re.fullmatch(r"\s*(-?[\d.,]+)?\s*", cell) for cell in cells):
        return True
    if len(cells) < 6 and sum(bool(re.fullmatch(r"\s*-?\d+[.,]\d+\s*", cell)) for cell in cells) > 1:
        return True
    return any(COMPACT.fullmatch(a) and COMPACT.fullmatch(b) for a, b in zip(cells, last_row, strict=False))


def _prefix_group_names(groups: list[str], names: list[str], time_index: int) -> list[str]:
    """Disambiguate repeated `names` by prefixing the sensor from `groups`, the header row above them."""
    result, group = [], ""
    for index, (header, name) in enumerate(zip(groups, names, strict=True)):
        group = header.strip() or group
        result.append(f"{group}:{name.strip()}" if group and index != time_index else name)
    return result
