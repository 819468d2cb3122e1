"""Parses numeric columns, with locale-specific separators and unit suffixes."""

import re
import unicodedata
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from roadword.node.common.tabular.table import Column, Table

NULL_TOKENS = frozenset(["", "na", "n/a", "nan", "null", "-", "--", "?", "#n/a", "\\n", "<na>", "–", "—"])  # noqa: RUF001
NON_NUMERIC_TOKEN = re.compile(r"none|nil|missing|[+-]?inf(inity)?|#[a-z/0]+[!?]")
UNIT = r"(?: ?(%|°[cf]?|km/?h|kph|mph|m/s|s|sec|min|h|m|km|mm|kg|veh(?:/h)?|vph))?"
NUMBER = re.compile(rf"([+-]?)([\d.,]*\d[.,]?|\d{{1,3}}(?:[ ']\d{{3}})+(?:[.,]\d+)?)(e[+-]?\d+)?(-?){UNIT}")
DECIMAL_FORMATS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}
NON_VALUE_ROLES = ("sensor", "subgroup", "period", "time", "date", "hour", "ignore")
type Floats = NDArray[np.float64]


class NumberParser:
    """Parses the columns of `table`, inferring the decimal mark from each column or else from the others."""

    def __init__(self, table: Table) -> None:
        self._table, self._decimal = table, table.schema.decimal
        self.null_tokens = NULL_TOKENS | {str(x).casefold() for x in table.schema.missing if x != "none"}

    def is_numeric(self, column: Column) -> bool:
        """Return whether at least half of the non-empty cells of `column` are numbers."""
        if column.numbers is not None:
            return True
        votes = [0 if self._is_empty(label) else 1 if _match_number(label) else -1 for label in column.labels]
        return bool(np.array(votes, np.int8)[column.codes].sum() >= 0)

    def has_number(self, column: Column) -> bool:
        """Return whether at least one cell of `column` is a number."""
        return any(map(_match_number, column.sample)) or any(map(_match_number, column.labels))

    def parse_column(self, column: Column) -> NDArray[np.number]:
        """Return the values of `column`, with NaN for empty cells. Raise RoadwordError for mixed formats."""
        if column.numbers is not None and self._is_point_decimal(column):
            return column.numbers
        matches = {label: _match_number(label) for label in column.labels if not self._is_empty(label)}
        marks, units = set(self._decimal or ".,"), set()
        for label, match in matches.items():
            marks &= _get_decimal_marks(match) if match else set()
            units |= {match[5]} - {None} if match else set()
            if not marks or len(units) > 1:
                advice = "correct it, or pass --missing, --categorical or --ignore"
                message = f"in {column.title!r} is not a number in that column's format; {advice}"
                raise self._table.create_cell_error(column, label, message)
        if len(marks) > 1:
            example = next((label for label, x in matches.items() if x and re.search("[.,]", x[2])), None)
            marks = self._table_marks if example else {"."}
            if example and not marks and self._table.delimiter == "," and "," not in example:
                marks = {"."}
            if example and len(marks) != 1:
                raise self._table.create_cell_error(column, example, "is ambiguous; pass --decimal . or ,")
        (mark,) = marks
        values = [_parse_number(match, mark) if (match := matches.get(x)) else np.nan for x in column.labels]
        result: Floats = np.array(values, np.float64)[column.codes]
        return result

    def _is_point_decimal(self, column: Column) -> bool:
        """Return whether no point in `column`, which is in plain notation, can be a thousands separator."""
        if self._decimal == "." or pa.types.is_primitive(column.cells.type):
            return True
        if self._decimal:
            return False
        return self._table_marks == {"."} or (not self._table_marks and self._table.delimiter == ",")

    def _is_empty(self, label: str) -> bool:
        return label.casefold() in self.null_tokens or is_null_token(label)

    @cached_property
    def _table_marks(self) -> set[str]:
        """The decimal marks that some cell of the table proves."""
        marks: set[str] = set()
        for column in self._table.columns:
            is_plain = column.numbers is not None
            if column.role not in NON_VALUE_ROLES and not (is_plain and "." in marks):
                labels = column.sample if is_plain else column.labels[:1000]
                candidates = (_get_decimal_marks(match) for x in labels if (match := _match_number(x)))
                marks.update(*(candidate for candidate in candidates if len(candidate) == 1))
        return marks


def is_null_token(label: str) -> bool:
    """Return whether `label` stands for a missing number, like NA or #DIV/0!."""
    return label.casefold() in NULL_TOKENS or bool(NON_NUMERIC_TOKEN.fullmatch(label.casefold()))


def parse_degrees(table: Table, column: Column, hemispheres: str) -> Floats:
    """Parse `column` as decimal degrees, with NaN where empty. `hemispheres` is "NS" or "EW"."""
    limit = 90 if hemispheres == "NS" else 180

    def parse_label(label: str) -> float:
        if is_null_token(label) or label in table.schema.missing:
            return np.nan
        digits = label.upper().strip(f"{hemispheres}° ").replace(",", ".").replace("\N{MINUS SIGN}", "-")
        try:
            return -abs(float(digits)) if hemispheres[1] in (label[0] + label[-1]).upper() else float(digits)
        except ValueError:
            return _parse_number(match, ".") if (match := _match_number(digits)) else np.inf

    numbers = column.numbers
    degrees = np.array(list(map(parse_label, column.labels)))[column.codes] if numbers is None else numbers
    for row in np.flatnonzero(np.abs(degrees) > limit)[:1]:
        label = column.labels[column.codes[row]]
        raise table.create_error(f"{label[:40]!r} is not decimal degrees from -{limit} to {limit}", row)
    return degrees.astype(np.float64)


def _match_number(label: str) -> re.Match[str] | None:
    if not label.isascii():
        label = unicodedata.normalize("NFKC", label).replace("\u2212", "-").replace("\u2019", "'")
    if label.startswith("(") and label.endswith(")"):
        label = "-" + label[1:-1]
    return NUMBER.fullmatch(label.lower()) if len(label) < 64 else None


def _get_decimal_marks(match: re.Match[str]) -> set[str]:
    digits = match[2].replace(" ", "").replace("'", "")
    return {mark for mark, pattern in DECIMAL_FORMATS.items() if pattern.fullmatch(digits)}


def _parse_number(match: re.Match[str], mark: str) -> float:
    digits = re.sub(rf"[^\d{mark}]", "", match[2]).replace(",", ".")
    return float((match[4] or match[1]) + digits + (match[3] or ""))
