"""Records the key-like columns that are constant in a file, so that another series cannot replace its own."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from roadword.node.advisor.history import Site, Variable
from roadword.node.advisor.history.key_words import EQUIPMENT_WORDS
from roadword.node.advisor.history.variables import casefold_name
from roadword.node.advisor.importing.series_keys import format_key_options, is_named_as_key
from roadword.node.advisor.importing.value_extraction import Readings
from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.table import Column, combine_codes

DOCUMENT = "key-attributes-1"  # the suffix is the format's version
BEARING = re.compile(r"[nsew]b|(north|south|east|west|in|out) ?bound|north|south|east|west", re.IGNORECASE)


class KeyAttributes:
    """The cells of key-like columns outside the key, by case-folded variable name and column key."""

    def __init__(self, directory: Path, variables: Sequence[Variable]) -> None:
        self._path = directory / "documents" / f"{DOCUMENT}.json"
        stored = Site(directory).document(DOCUMENT) if self._path.exists() else {}
        names = (casefold_name(variable.name) for variable in variables)
        self._cells: dict[str, dict[str, str]] = {name: stored.get(name, {}) for name in names}
        self._existing_names, self._is_modified = set(self._cells), False
        self.unverified_error: RoadwordError | None = None  # set if an existing variable has no record

    def record_readings(self, readings: Readings) -> None:
        """Record the attributes of `readings`. Raise RoadwordError if one differs from its record."""
        table = readings.table
        for column, variable, label in _iter_attributes(readings):
            cells = self._cells.setdefault(name := casefold_name(variable), {})
            previous, cells[column.key] = cells.get(column.key), label
            self._is_modified |= previous != label
            if table.schema.duplicates or previous == label:
                continue
            if previous and casefold_name(previous) != casefold_name(label):
                raise table.create_error(
                    f"the column {column.title!r} is {label[:40]!r}, but was {previous[:40]!r} for "
                    f"{variable!r}; {_format_advice(readings, column)}"
                )
            if not previous and name in self._existing_names and not self.unverified_error:
                self.unverified_error = table.create_error(
                    f"it would replace many stored values, and the column {column.title!r} may tell it "
                    f"from {variable!r}; {_format_advice(readings, column)}"
                )

    def save_document(self) -> None:
        """Write the records if they changed. The caller holds the site's lock."""
        if self._is_modified:
            self._path.parent.mkdir(exist_ok=True)
            with open_atomic(self._path) as file:
                file.write(msgspec.json.encode({name: cells for name, cells in self._cells.items() if cells}))


def _format_advice(readings: Readings, column: Column) -> str:
    options = format_key_options(readings.table, [column])
    return f"for a separate series pass {options}, or for the same one --duplicates last"


def _iter_attributes(readings: Readings) -> Iterator[tuple[Column, str, str]]:
    """Yield the column, variable name and cell for each key-like column that is constant per series."""
    columns = [item.column for item in readings.measurements]
    for column in (c for c in readings.table.columns if c.reason or c.role in ("label", "other", "street")):
        if not (column.number and column.sample and EQUIPMENT_WORDS.isdisjoint(column.words)):
            continue
        is_bearing = (
            column.key != ":" and "wind" not in column.key and all(map(BEARING.fullmatch, column.sample))
        )
        if (is_bearing or is_named_as_key(column)) and columns != [column]:
            keys, codes, _ = combine_codes(readings.key_codes, column.codes, len(column.labels))
            for key, code in zip(keys, codes, strict=True) if len(keys) == len(readings.keys) else ():
                if label := column.labels[code]:
                    yield from ((column, item.variables[key].name, label) for item in readings.measurements)
