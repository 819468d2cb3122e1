"""Infers the columns that hold street names, and reads one display name per sensor from them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from roadword.node.advisor.history.variables import casefold_name
from roadword.node.common.tabular.headings import create_word_set
from roadword.node.common.tabular.table import Column, Indices, Table

STREET_WORDS = create_word_set("street streetname st strasse straße rue calle")
ROAD_WORDS = create_word_set("road roadname roadway route highway freeway")
DESCRIPTION_WORDS = create_word_set(
    "name sitename location address description desc libelle nom nombre bezeichnung standort"
)
START_WORDS, END_WORDS = create_word_set("from start 1"), create_word_set("to end 2")
CROSS_WORDS = create_word_set("cross intersection")
# Any other word, as in `road surface` or `county name`, means that the column holds something else.
QUALIFIERS = START_WORDS | END_WORDS | CROSS_WORDS | create_word_set(
    "on main primary full display point site sensor detector station link segment counter camera"
)  # fmt: skip
HEADING_WORDS = STREET_WORDS | ROAD_WORDS | DESCRIPTION_WORDS | QUALIFIERS
NULL_NAMES = frozenset(("", "-", "na", "n/a", "nan", "null", "none", "unknown"))
MAX_NAME_LENGTH = 200


def _get_words(column: Column) -> set[str]:
    return set(re.findall(r"\d+|[^\d ]+", " ".join(column.words)))


def find_street_columns(columns: Iterable[Column]) -> list[Column]:
    """Return those of `columns` that are headed as a street or else as a road and a description."""
    named = [c for c in columns if c.words and _get_words(c) <= HEADING_WORDS and c.numbers is None]
    if streets := [column for column in named if _get_words(column) & STREET_WORDS]:
        return streets
    roads = [column for column in named if _get_words(column) & ROAD_WORDS]
    others = [c for c in named if c not in roads and _get_words(c) & (DESCRIPTION_WORDS | CROSS_WORDS)]
    ends = [column for column in others if _get_words(column) & (START_WORDS | END_WORDS)]
    return roads + (ends or others[:1])


def read_street_names(table: Table, sensors: Sequence[str], sensor_codes: Indices) -> dict[str, str]:
    """Return the name of each sensor from the columns of `table` with the role `street`.

    `sensor_codes` maps rows to `sensors`. A sensor's last cell that is not empty is used.
    """
    columns = table.get_columns("street")
    cells = [_read_last_cells(column, len(sensors), sensor_codes) for column in columns]
    words = list(map(_get_words, columns))
    names = {
        sensor: name[:MAX_NAME_LENGTH]
        for sensor, *row in (zip(sensors, *cells, strict=True) if columns else ())
        if (name := _join_cells(words, row)) and casefold_name(name) != casefold_name(sensor)
    }
    if undecodable := [name for name in names.values() if "\ufffd" in name]:
        table.notes.append(f"street names such as {undecodable[0][:60]!r} are not stored; pass --encoding")
    return {sensor: name for sensor, name in names.items() if "\ufffd" not in name}


def _read_last_cells(column: Column, sensor_count: int, sensor_codes: Indices) -> list[str]:
    rows = np.flatnonzero(column.match_rows(lambda label: label.casefold() not in NULL_NAMES))
    last_rows = np.full(sensor_count, -1)
    np.maximum.at(last_rows, sensor_codes[rows], rows)
    return [" ".join(column.labels[column.codes[row]].split()) if row >= 0 else "" for row in last_rows]


def _join_cells(heading_words: list[set[str]], cells: list[str]) -> str:
    """Return a name such as "Oak St", "Oak St at Elm St" or "Oak St, 1 Ave to 2 Ave"."""

    def select_cells(words: frozenset[str]) -> list[str]:
        return [cell for heading, cell in zip(heading_words, cells, strict=True) if cell and heading & words]

    ends = list(dict.fromkeys(select_cells(START_WORDS) + select_cells(END_WORDS)))
    crossings = select_cells(CROSS_WORDS)
    others = list(dict.fromkeys(cell for cell in cells if cell and cell not in ends + crossings))
    # A description often repeats the road.
    others = [a for a in others if not any(a != b and f" {a} " in f" {b} " for b in others)]
    return " at ".join(filter(None, [", ".join(filter(None, [*others, " to ".join(ends)])), *crossings]))
