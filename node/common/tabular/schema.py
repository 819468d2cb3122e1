"""The schema: how a file is parsed, and the role of each column. Whatever it omits is inferred."""

import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from roadword.node.common.toml_file import convert_settings, read_toml

type ColumnReference = int | str  # a number from 1, a heading, or a range of numbers such as "13..52"


class Schema(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The content of a `--schema` file, which docs/schema.md specifies."""

    version: Literal[1] = 1
    kind: Literal["readings", "positions", "adjacency", "events"] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    header_line: Annotated[int, msgspec.Meta(ge=0)] | None = None  # 0 if there is no header
    timezone: str | None = None
    date: datetime.date | None = None  # of every row
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None  # as for strptime
    period_minutes: Annotated[int, msgspec.Meta(ge=1, le=1440)] | None = None  # of numbered periods
    first_period: Literal[0, 1] = 0  # the number of the period that starts at midnight
    decimal: Literal[".", ","] | None = None
    missing: tuple[str | float, ...] = ()
    duplicates: Literal["last"] | None = None
    other_columns: Literal["ignore"] | None = None
    names: dict[str, str] = {}  # new names, by column
    columns: dict[str, ColumnReference | tuple[ColumnReference, ...]] = {}  # by role

    def override_fields(self, **fields: object) -> Schema:
        """Return a copy with those of `fields` that are not empty."""
        return msgspec.structs.replace(self, **{name: value for name, value in fields.items() if value})


def load_schema(path: Path) -> Schema:
    """Read the TOML file `path`."""
    return convert_settings(read_toml(path), Schema, path)
