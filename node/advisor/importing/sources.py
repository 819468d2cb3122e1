"""Opens the files of an import under their stated or remembered schemas, and describes the result."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from roadword.node.advisor.history import Quantity
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.reader import iter_tables, read_table
from roadword.node.common.tabular.schema import Schema, load_schema
from roadword.node.common.tabular.table import Column, Table
from roadword.node.common.tabular.time_columns import TIME_ROLES, is_date_column
from roadword.node.common.tabular.timestamps import DATE

KEY_ROLES = ("sensor", "subgroup", "variable")
VALUE_ROLES = (*map(str, Quantity), "label")
POSITION_ROLES = ("lat", "lon", "end_lat", "end_lon", "point")
EVENT_ROLES = (
    "start",
    "end",
    "end_date",
    "duration",
    "cause",
    "intervention",
    "outcome",
    "place",
    "note",
    "id",
)
ROLES = (
    *TIME_ROLES,
    "period",
    *KEY_ROLES,
    *VALUE_ROLES,
    *POSITION_ROLES,
    "street",
    *EVENT_ROLES,
    "from",
    "to",
    "ignore",
)


@dataclass
class FileReport:
    """The schema that a file was read with, and what became of its rows."""

    path: str
    kind: str
    columns: dict[str, list[str]]  # by role
    ignored: dict[str, list[str]]  # by reason
    is_remembered: bool  # whether the site had a schema for these headings
    rows_read: int
    rows_stored: int
    rows_skipped: dict[str, int]  # by reason
    sample: list[str]


@dataclass
class Source:
    """A file of an import."""

    table: Table
    signature: str = ""  # of its headings
    stated: Schema = field(default_factory=Schema)  # by --schema, now or in an earlier import
    is_remembered: bool = False
    kind: str = ""
    rows_stored: int = 0
    sample: list[str] = field(default_factory=list)  # its first records, as interpreted

    def build_schema_to_remember(self) -> Schema:
        """Return the stated schema with the key columns, so that later files name their series alike."""
        roles = ("sensor", "subgroup") if self.kind == "readings" and self.table.has_header else ()
        keys = {role: tuple(c.number for c in self.table.get_columns(role) if c.number) for role in roles}
        is_stated = {role for role in roles if role in self.stated.columns}
        inferred = {role: numbers for role, numbers in keys.items() if numbers and role not in is_stated}
        # A fixed date belongs to this file only.
        return replace(self.stated, columns=self.stated.columns | inferred, date=None)

    def build_report(self) -> FileReport:
        """Return the report, once the file is merged."""
        columns, ignored, table = defaultdict(list), defaultdict(list), self.table
        for column in table.columns:
            if column.role == "ignore" and (column.name or column.sample):
                ignored[column.reason or "as stated"].append(column.title)
            elif column.role not in ("ignore", "") and (column.number or column.role in VALUE_ROLES):
                columns[column.role].append(column.title)
        row_count, skipped = table.row_count + table.skipped.total(), dict(+table.skipped)
        return FileReport(
            str(table.path),
            self.kind,
            {role: columns[role] for role in ROLES if role in columns},
            dict(ignored),
            self.is_remembered,
            row_count,
            self.rows_stored,
            skipped,
            self.sample,
        )


def open_sources(
    paths: Sequence[Path], options: ImportOptions, schemas: Mapping[str, Schema]
) -> list[Source]:
    """Read `paths`, and set the roles that `options` or the site's remembered `schemas` state."""
    stated = load_schema(options.schema) if options.schema else None
    sources = [_open_source(path, options, stated, schemas) for path in paths]
    references = {
        "sensor": options.sensor_column,
        "time": [options.time_column] if options.time_column else [],
        "label": options.categorical,
        "ignore": options.ignore,
    }
    for role, reference in ((role, name) for role, names in references.items() for name in names):
        columns = [column for source in sources for column in source.table.resolve_reference(reference)]
        if sources and not columns:
            sources[0].table.require_columns(reference)
        for column in columns:
            column.role = role
    return sources


def _open_source(
    path: Path, options: ImportOptions, stated: Schema | None, schemas: Mapping[str, Schema]
) -> Source:
    if path.suffix.lower() == ".json":
        return Source(Table(path, []), kind="windows")

    def apply_options(schema: Schema) -> Schema:
        names = ("kind", "sheet", "encoding", "date_order", "decimal", "missing", "duplicates")
        return schema.override_fields(**{name: getattr(options, name) for name in names})

    # The headings depend on how the file is parsed, so each remembered way of parsing is tried.
    parsing = stated
    for signature, schema in schemas.items():
        if not parsing and (
            schema.encoding or schema.delimiter or schema.sheet or schema.header_line is not None
        ):
            with suppress(RoadwordError):
                first_block = next(iter_tables(path, apply_options(schema)))
                parsing = schema if _compute_signature(first_block) == signature else None
    table = read_table(path, apply_options(parsing or Schema()))
    if not table.row_count:
        raise table.create_error("no rows follow the header")
    signature = _compute_signature(table)
    schema = stated or schemas.get(signature, Schema())
    if options.sensor_column and not stated:
        schema = replace(schema, columns={k: v for k, v in schema.columns.items() if k != "sensor"})
    table.apply_schema(apply_options(schema), ROLES)
    if table.has_literal_header and len(table.columns[0].labels) == table.row_count:
        for column in table.columns[1:]:
            column.key = ":"  # matches no keyword
    table.ignore_columns(list(filter(_is_padding, table.get_columns(""))), "empty")
    return Source(table, signature, schema, not stated and schema != Schema())


def _is_padding(column: Column) -> bool:
    return not column.name and not column.sample


def _compute_signature(table: Table) -> str:
    """Hash the headings without their dates or, if there are none, the positions of the date columns."""
    if table.has_header:
        names = [re.sub(DATE, "", column.name.casefold()) for column in table.columns]
    else:
        names = [str(is_date_column(column)) for column in table.columns]
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]
