"""A format-independent columnar table. Cells keep their source type until a column's role is known."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.headings import normalize_name, split_words
from roadword.node.common.tabular.schema import ColumnReference, Schema

BLOCK_ROWS = 1 << 16
SAMPLE_ROWS, SAMPLE_LABELS = 500, 12
# A spreadsheet's text marker, as in '=A1 and '12; ="007"; and a quoted cell after a space.
ESCAPED_TEXT = re.compile(r"""'('*[=+\-@\d.].*)|="(\d+)"|\s+"(.*)"\s*""", re.DOTALL)
type Indices = NDArray[np.integer]
type Mask = NDArray[np.bool_]


@dataclass(eq=False)
class Column:
    name: str
    cells: Any  # an Arrow array, with null for an empty cell
    number: int = 0  # the position in the file, from 1; 0 if the column is derived
    role: str = ""  # empty until it is stated or inferred
    reason: str = ""  # why inference ignores the column

    @classmethod
    def from_labels(cls, name: str, codes: Indices, labels: Sequence[str], role: str = "") -> Column:
        """Return the column whose row i is `labels[codes[i]]`."""
        return cls(name, pa.DictionaryArray.from_arrays(codes, pa.array(labels, pa.string())), role=role)

    @property
    def title(self) -> str:
        """The name or, without one, `column` and the number."""
        return self.name or f"column{self.number}"

    @cached_property
    def key(self) -> str:
        """The normalized name; it matches no keyword if the name is `sensor:measure`."""
        return ":" if re.search(r"\S:\S", self.name) else normalize_name(self.name)

    @property
    def words(self) -> tuple[str, ...]:
        """The words of the name, or none if it is `sensor:measure`."""
        return () if self.key == ":" else split_words(self.name)

    @cached_property
    def _encoded(self) -> tuple[Indices, list[str]]:
        cells = self.cells if pa.types.is_dictionary(self.cells.type) else self.cells.dictionary_encode()
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        texts = [*_format_cells(cells.dictionary), ""]
        indices = cells.indices.cast(pa.int32())
        codes = (indices.fill_null(len(texts) - 1) if indices.null_count else indices).to_numpy()
        is_used, labels = np.zeros(len(texts), np.bool_), dict[str, int]()
        for rows in iter_row_slices(len(codes)):
            is_used[codes[rows]] = True
        pairs = zip(texts, is_used.tolist(), strict=True)
        recoded = np.array([labels.setdefault(x, len(labels)) if used else -1 for x, used in pairs], np.int32)
        is_identity = (recoded[: len(labels)] == np.arange(len(labels))).all() and is_used.sum() == len(
            labels
        )
        return codes if is_identity else recoded[codes], list(labels)

    @property
    def codes(self) -> Indices:
        """Each row's index into `labels`."""
        return self._encoded[0]

    @property
    def labels(self) -> list[str]:
        """The distinct cells as text."""
        return self._encoded[1]

    @cached_property
    def sample(self) -> list[str]:
        """The first few distinct cells that are not empty."""
        head = self.cells[:SAMPLE_ROWS]
        head = self.cells.drop_null()[:SAMPLE_ROWS] if head.null_count else head
        return list(filter(None, _format_cells(head.unique()[:SAMPLE_LABELS])))

    @cached_property
    def numbers(self) -> NDArray[np.number] | None:
        """The cells as numbers, with NaN where empty; None unless all are in plain notation."""
        if pa.types.is_integer(self.cells.type) or pa.types.is_floating(self.cells.type):
            return np.asarray(self.cells)
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not pa.types.is_boolean(self.cells.type):
                self.cells[:SAMPLE_LABELS].cast(pa.float64())  # a cast that fails is slow
                return np.asarray(self.cells.cast(pa.float64()))
        return None

    @property
    def is_marked_text(self) -> bool:
        """Whether a cell such as '12 marks the column as text."""
        cells = self.cells.unique().to_pylist() if pa.types.is_string(self.cells.type) else []
        return any(re.match(r"'[-+\d.]", cell) for cell in cells if cell)

    def to_strings(self) -> list[str]:
        """Return one string per row."""
        return list(map(self.labels.__getitem__, self.codes.tolist()))

    def match_rows(self, predicate: Callable[[str], object]) -> Mask:
        """Return the mask of the rows whose cell satisfies `predicate`."""
        return np.array([bool(predicate(label)) for label in self.labels], np.bool_)[self.codes]

    def map_labels(self, convert: Callable[[str], str]) -> Column:
        """Return a column with `convert` applied to each cell."""
        return Column.from_labels(self.name, self.codes, list(map(convert, self.labels)))

    def take_rows(self, rows: Indices) -> None:
        """Keep only `rows`, which may repeat."""
        cells = self.cells.dictionary_encode() if len(rows) > len(self.cells) else self.cells
        self.replace_cells(cells.take(rows))

    def replace_cells(self, cells: Any) -> None:
        """Set `cells`, and discard what was derived from the previous ones."""
        self.cells = cells
        for name in ("_encoded", "sample", "numbers"):
            vars(self).pop(name, None)


@dataclass
class Table:
    path: Path
    columns: list[Column]
    lines: Indices | None = None  # each row's first line in a text file
    schema: Schema = field(default_factory=Schema)
    delimiter: str = ","
    has_header: bool = True
    has_literal_header: bool = False  # whether the headings after the first are only names
    is_terminated: bool = True  # whether the last row ends with a line break
    text_rows: list[tuple[int, str]] = field(default_factory=list)  # titles and comments, with their lines
    skipped: Counter[str] = field(default_factory=Counter)  # rows, by reason
    notes: list[str] = field(default_factory=list)
    row_count: int = field(init=False)

    def __post_init__(self) -> None:
        self.row_count = len(self.columns[0].cells) if self.columns else 0

    @property
    def stem(self) -> str:
        """The file name without its extension and any `.gz` suffix."""
        return Path(re.sub(r"\.gz$", "", self.path.name, flags=re.IGNORECASE)).stem

    def get_columns(self, *roles: str) -> list[Column]:
        """Return the columns that have one of `roles`; the role "" selects those that have none yet."""
        return [column for column in self.columns if column.role in roles]

    def get_column(self, *roles: str) -> Column | None:
        """Return the first column that has one of `roles`."""
        return next((column for column in self.columns if column.role in roles), None)

    def find_column(self, names: Iterable[str]) -> Column | None:
        """Return the column without a role whose normalized name comes first in `names`."""
        by_key = {column.key: column for column in reversed(self.get_columns(""))}
        return next((by_key[name] for name in names if name in by_key), None)

    def infer_role(self, role: str, names: Iterable[str]) -> Column | None:
        """Return the column that has `role`, or else give `role` to the one that `find_column` finds."""
        if column := self.get_column(role) or self.find_column(names):
            column.role = role
        return column

    def ignore_columns(self, columns: Iterable[Column], reason: str) -> None:
        """Give `columns` the role `ignore`, because of `reason`."""
        for column in columns:
            column.role, column.reason = "ignore", reason

    def resolve_reference(self, reference: ColumnReference) -> list[Column]:
        """Return the columns that `reference` denotes, if any. A heading takes precedence over a number."""
        if isinstance(reference, str):
            key, named = normalize_name(reference), [c for c in self.columns if c.title == reference]
            if named := named or [c for c in self.columns if key and normalize_name(c.title) == key]:
                return named
        match = re.fullmatch(r"(?:column ?)?(\d{1,9})(?:\.\.(\d{1,9}))?", str(reference))
        numbers = range(max(1, int(match[1])), int(match[2] or match[1]) + 1) if match else ()
        return [column for column in self.columns if column.number in numbers]

    def require_columns(self, reference: ColumnReference) -> list[Column]:
        """Return the columns that `reference` denotes, or raise RoadwordError."""
        if columns := self.resolve_reference(reference):
            return columns
        titles = ", ".join(column.title for column in self.columns[:20])
        raise self.create_error(f"no column is named or numbered {reference!r}; it has {titles[:400]!r}")

    def apply_schema(self, schema: Schema, roles: Collection[str]) -> None:
        """Set the names and roles that `schema` states. `roles` are the valid ones."""
        self.schema, stated = schema, dict[Column, str]()
        renamed = {column: name for old, name in schema.names.items() for column in self.require_columns(old)}
        for role, references in schema.columns.items():
            if role not in roles:
                raise self.create_error(
                    f"unknown role {role!r} in the schema; choose from {', '.join(roles)}"
                )
            for reference in references if isinstance(references, tuple | list) else [references]:
                matches = [column for column, name in renamed.items() if name == reference]
                for column in matches or self.require_columns(reference):
                    if stated.setdefault(column, role) != role:
                        raise self.create_error(f"{column.title!r} is both {stated[column]} and {role}")
        for index, column in enumerate(self.columns):
            role = stated.get(column, "" if column in renamed else schema.other_columns or "")
            self.columns[index] = Column(renamed.get(column, column.name), column.cells, column.number, role)

    def take_rows(self, rows: Indices) -> None:
        """Keep only `rows`, which may repeat, in each column that still has its cells."""
        for column in self.columns:
            if len(column.cells):
                column.take_rows(rows)
        self.lines, self.row_count = None if self.lines is None else self.lines[rows], len(rows)

    def skip_rows(self, mask: Mask, reason: str) -> None:
        """Remove the rows in `mask`, and count them under `reason`."""
        if mask.any():
            self.skipped[reason] += int(mask.sum())
            self.take_rows(np.flatnonzero(~mask))

    def create_error(self, message: str, row: int | np.integer | None = None) -> RoadwordError:
        """Return an error with `message`, the path and the location of `row`."""
        if row is None:
            return RoadwordError(f"{self.path}: {message}")
        location = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return RoadwordError(f"{self.path}, {location}: {message}")

    def create_cell_error(self, column: Column, label: str, message: str) -> RoadwordError:
        """Return an error that quotes `label` before `message`, at its first row in `column`."""
        return self.create_error(f"{label[:60]!r} {message}", column.match_rows(label.__eq__).argmax())

    def check_encoding(self, texts: Iterable[str]) -> None:
        """Raise RoadwordError if one of `texts` contains a decoding error."""
        for text in texts:
            if "\ufffd" in text:
                encoding = self.schema.encoding or "UTF-8"
                raise self.create_error(f"{text[:60]!r} is not {encoding}; pass --encoding, such as cp1252")


def _format_cells(cells: Any) -> list[str]:
    """Return the Arrow array `cells` as text. A timestamp that has a zone is in UTC."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type):
        texts = np.asarray(cells).astype("datetime64[ms]").astype(str).tolist()
        suffix = "Z" if cells.type.tz else ""
        return ["" if text == "NaT" else text.removesuffix(".000") + suffix for text in texts]
    if "string" in str(cells.type):
        return [clean_cell(cell) if cell else "" for cell in cells.to_pylist()]
    return ["" if x is None or x != x else str(x).removesuffix(".0") for x in cells.to_pylist()]


def clean_cell(cell: str) -> str:
    """Strip whitespace and spreadsheet escaping from `cell`."""
    if ("'" in cell or '"' in cell) and (match := ESCAPED_TEXT.fullmatch(cell)):
        return match[match.lastindex or 0]
    return cell.rstrip("\0").strip()


def combine_codes(left: Indices, right: Indices, right_count: int) -> tuple[Indices, Indices, Indices]:
    """Return the distinct pairs of `left` and `right` as two arrays, and each row's index into them."""
    pairs, codes = factorize(left.astype(np.int64) * right_count + right)
    return pairs // right_count, pairs % right_count, codes


def combine_columns(left: Column, right: Column, join: Callable[[str, str], str]) -> Column:
    """Combine `left` and `right` row by row with `join`, into a column with the name of `left`."""
    left_codes, right_codes, codes = combine_codes(left.codes, right.codes, len(right.labels))
    pairs = zip(left_codes.tolist(), right_codes.tolist(), strict=True)
    return Column.from_labels(left.name, codes, [join(left.labels[i], right.labels[j]) for i, j in pairs])


def iter_row_slices(row_count: int) -> Iterator[slice]:
    """Split `row_count` rows into slices whose temporary arrays fit in the CPU cache."""
    return (slice(start, start + BLOCK_ROWS) for start in range(0, row_count, BLOCK_ROWS))


def factorize(data: Indices) -> tuple[Indices, Indices]:
    """Return `np.unique(data, return_inverse=True)`, by counting sort if the range is narrow."""
    if not len(data) or (span := int(data.max()) - (minimum := int(data.min())) + 1) > 4 * len(data):
        return np.unique(data, return_inverse=True)
    present, codes = np.zeros(span, np.bool_), np.empty(len(data), np.int32)
    for rows in iter_row_slices(len(data)):
        present[np.subtract(data[rows], minimum, dtype=np.intp)] = True
    distinct, lookup = np.flatnonzero(present), np.empty(span, np.int32)
    lookup[distinct] = np.arange(len(distinct))
    for rows in iter_row_slices(len(data)):
        codes[rows] = lookup[np.subtract(data[rows], minimum, dtype=np.intp)]
    return distinct + minimum, codes
