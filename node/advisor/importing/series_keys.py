"""Infers which columns identify a row's series, and finds the rows that disagree under one key and time."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from roadword.node.advisor.history.key_words import (
    EQUIPMENT_WORDS,
    ID_NOUNS,
    ID_WORDS,
    LANE_WORDS,
    SENSOR_NAMES,
    SITE_NOUNS,
    STATE_WORDS,
    SUBGROUP_STOP_WORDS,
    SUBGROUPS,
)
from roadword.node.advisor.history.variables import casefold_name
from roadword.node.common.tabular.table import Column, Indices, Table, combine_codes, factorize
from roadword.node.common.tabular.timestamps import ParsedTimes

MAX_SUBGROUPS, MIN_INTERLEAVED_ROWS, MIN_SERIES_ROWS = 64, 20, 3
MAX_CORRECTED_FRACTION, FEW_CORRECTIONS = 0.1, 3  # more conflicts than both are not plain corrections


class SeriesKey(NamedTuple):
    """The identity of a series, as specified by a row's own cells."""

    sensor: str
    measure: str = ""
    subgroup: str = ""  # a direction, lane or vehicle class


class Duplicates:
    """The `rows` whose entry in `cells` also occurs in another row, with a `groups` code per entry."""

    def __init__(self, cells: Indices, rows: Indices | None = None) -> None:
        codes = cells if cells.max(initial=0) < 2 * len(cells) else factorize(cells)[1]
        indices = np.flatnonzero((np.bincount(codes) > 1)[codes])
        self.rows = indices if rows is None else rows[indices]
        distinct, self.groups = factorize(codes[indices])
        self.group_count, self.excess_count = len(distinct), len(indices) - len(distinct)

    def split_groups(self, column: Column) -> Duplicates:
        """Return the duplicates that remain if `column` is part of the key."""
        return Duplicates(
            self.groups.astype(np.int64) * len(column.labels) + column.codes[self.rows], self.rows
        )

    def select_conflicts(self, arrays: Sequence[np.ndarray]) -> Duplicates:
        """Return the groups in which one of `arrays` has two values other than NaN."""
        is_conflict = np.zeros(self.group_count, np.bool_)
        for values in (array[self.rows].astype(np.float64) for array in arrays):
            reference, is_filled = np.empty(self.group_count), ~np.isnan(values)
            reference[self.groups[is_filled]] = values[is_filled]
            is_conflict[self.groups[is_filled & (reference[self.groups] != values)]] = True
        return Duplicates(self.groups[is_conflict[self.groups]], self.rows[is_conflict[self.groups]])

    def find_distinguishing_columns(self, candidates: Sequence[Column], max_count: int) -> list[Column]:
        """Return up to `max_count` of `candidates` whose recurring values tell nearly all rows apart."""
        recurring = [column for column in candidates if len(column.labels) * 1.5 <= len(column.codes)]
        remaining, columns = self, list[Column]()
        while recurring and len(columns) < max_count:
            splits = {column: remaining.split_groups(column) for column in recurring}
            column, remaining = min(splits.items(), key=lambda item: item[1].excess_count)
            columns.append(column)
            if remaining.excess_count < 0.1 * self.excess_count:
                return columns
        return []


def is_plain_correction(conflict_count: int, cell_count: int) -> bool:
    """Return whether `conflict_count` of `cell_count` pairs of key and time is few enough for corrections."""
    return conflict_count <= min(cell_count / 2, max(FEW_CORRECTIONS, MAX_CORRECTED_FRACTION * cell_count))


def is_identifier(column: Column) -> bool:
    """Return whether `column` is named like `zone_id`, `NB_DETECTOR` or `SCATS Number`."""
    words = column.words
    is_named = bool(words) and (words[-1] in ID_NOUNS or not ID_WORDS.isdisjoint((words[0], words[-1])))
    is_count = words[:2] in (("number", "of"), ("no", "of"))
    return column.key in SENSOR_NAMES or (is_named and not is_count and STATE_WORDS.isdisjoint(words))


def _is_subgroup(column: Column) -> bool:
    """Return whether `column` is named like `direction` or `lane id`, but not `wind direction`."""
    words = set(column.words)
    is_named = bool(words & SUBGROUPS) and words <= SUBGROUPS | SUBGROUP_STOP_WORDS
    return is_named and len(column.labels) <= MAX_SUBGROUPS


def is_named_as_key(column: Column) -> bool:
    """Return whether `column` is named like `direction` or `detector id`."""
    return _is_subgroup(column) or (not ID_NOUNS.isdisjoint(column.words) and is_identifier(column))


def rank_identifiers(table: Table) -> list[Column]:
    """Return the columns without a role that are named as identifiers, the likeliest sensor column first."""

    def get_rank(column: Column) -> tuple[bool, int]:
        index = SENSOR_NAMES.index(column.key) if column.key in SENSOR_NAMES else len(SENSOR_NAMES)
        return column.key not in SENSOR_NAMES[:-1] and ID_NOUNS.isdisjoint(column.words), index

    return sorted(filter(is_identifier, table.get_columns("")), key=get_rank)


def infer_key_columns(table: Table, times: ParsedTimes, values: Sequence[Column], has_sensor: bool) -> None:
    """Assign the roles sensor and subgroup. `values` are the columns that must agree under one key and time.

    With `has_sensor`, the user has named the file's sensor, so a constant identifier does not.
    """
    identifiers = [column for column in rank_identifiers(table) if column is not values[-1]]
    if not table.get_column("sensor"):
        for column in islice((c for c in identifiers if _is_sensor(c, times, has_sensor)), 1):
            column.role = "sensor"
    sensor = table.get_column("sensor")
    if (
        sensor
        and SITE_NOUNS.isdisjoint(sensor.words)
        and all(re.fullmatch(r"\d\d?", x) for x in sensor.labels)
    ):
        for column in islice((c for c in identifiers if SITE_NOUNS.intersection(c.words) and not c.role), 1):
            column.role = "sensor"
    candidates = [
        column for column in table.get_columns("") if column.key != ":" and column is not values[-1]
    ]
    named = list(filter(is_named_as_key, candidates))
    unnamed = [c for c in candidates if not sensor and _may_be_unnamed_key(c, table) and c not in named]
    if not (named or unnamed):
        return
    time_count, (keys, key_codes) = len(times.clock_ms), build_keys(table, "")
    duplicates = Duplicates(key_codes.astype(np.int64) * time_count + times.codes)
    for column in (c for c in named if len(c.labels) * 2 <= max(table.row_count, 4)):
        remaining = duplicates.split_groups(column)
        if remaining.excess_count < duplicates.excess_count or _splits_series(table, column, values):
            column.role, duplicates = "subgroup" if _is_subgroup(column) else "sensor", remaining
    conflicts = duplicates.select_conflicts([column.codes for column in values if len(duplicates.rows)])
    unnamed = [c for c in unnamed if len(c.labels) * 1.5 <= table.row_count or time_count == 1]
    if conflicts.group_count > max(1, MAX_CORRECTED_FRACTION * time_count * len(keys)) or time_count == 1:
        excess = {column: conflicts.split_groups(column).excess_count for column in unnamed}
        unnamed = sorted(
            (c for c in unnamed if excess[c] * 2 < conflicts.excess_count), key=excess.__getitem__
        )
    else:
        unnamed = [column for column in unnamed if column.numbers is None and _is_interleaved(column, times)]
    for column in unnamed[:1]:
        column.role = "sensor"


def _splits_series(table: Table, column: Column, values: Sequence[Column]) -> bool:
    """Return whether `column` is named as a location or a lane, and varies under the key so far. Its series
    are distinct even if they share no time.
    """
    is_location = EQUIPMENT_WORDS.isdisjoint(column.words) and not _is_subgroup(column)
    is_lane = LANE_WORDS.intersection(column.words) and "type" not in column.words
    if not (is_location or is_lane) or "" in column.labels or 0 < values[0].number < column.number:
        return False
    return not is_constant_per_key(table, column)


def is_constant_per_key(table: Table, column: Column) -> bool:
    """Return whether `column` has one value for each key of `table`."""
    keys, key_codes = build_keys(table, "")
    return len(combine_codes(key_codes, column.codes, len(column.labels))[0]) == len(keys)


def reject_possible_keys(table: Table, times: ParsedTimes, candidates: Sequence[Column]) -> None:
    """Raise RoadwordError if one of `candidates` may name series that share no time, so that no conflict
    shows them: each of its values has one run of rows, or they alternate.
    """
    sensors = table.get_columns("sensor")
    if any(len(c.labels) > 1 and (c.key in SENSOR_NAMES or ID_NOUNS.intersection(c.words)) for c in sensors):
        return
    for column in candidates:
        if not STATE_WORDS.isdisjoint(column.words) or not (is_identifier(column) or _has_codes(column)):
            continue
        if not 1 < len(column.labels) <= table.row_count / MIN_SERIES_ROWS or "" in column.labels:
            continue
        in_time_order = column.codes[np.argsort(times.clock_ms[times.codes], kind="stable")]
        run_counts = [np.count_nonzero(np.diff(codes)) + 1 for codes in (column.codes, in_time_order)]
        chance_repeat_count = (np.bincount(column.codes) ** 2).sum() / table.row_count
        is_alternating = table.row_count - run_counts[1] < 0.75 * chance_repeat_count - MIN_SERIES_ROWS * 2
        if (len(column.labels) in run_counts or is_alternating) and not is_constant_per_key(table, column):
            option = "--categorical {!r}" if column.numbers is None else "--quantity {!r}=other"
            raise table.create_error(
                f"the column {column.title!r}, with {column.labels[0][:40]!r} and {column.labels[1][:40]!r}, "
                f"may name separate sensors; if so, pass {format_key_options(table, [column])}. "
                f"Otherwise pass {option.format(column.title)}, or --ignore"
            )


def _has_codes(column: Column) -> bool:
    """Return whether `column` has text, or integers of one length of three or more digits."""
    if column.numbers is None:
        return not any(re.fullmatch(r"[-\d.,]+", label) for label in column.sample)
    pattern = re.compile(rf"\d{{{max([3, *map(len, column.sample)])}}}")
    return all(map(pattern.fullmatch, column.sample)) and all(map(pattern.fullmatch, column.labels))


def format_key_options(table: Table, columns: Sequence[Column]) -> str:
    """Return the options that add `columns` to the sensor columns of `table`."""
    return " ".join(
        f"--sensor-column {c.title!r}" for c in table.columns if c in columns or c.role == "sensor"
    )


def _is_sensor(column: Column, times: ParsedTimes, has_sensor: bool) -> bool:
    """Return whether `column`, which is named as an identifier, holds sensors, and not values."""
    label_count, row_count, time_count = len(column.labels), len(times.codes), len(times.clock_ms)
    has_id_word = not ID_WORDS.isdisjoint(column.words)
    if column.key in SENSOR_NAMES[:-1] and (
        column.key.endswith("id") or column.numbers is None or label_count == 1
    ):
        return True
    if label_count == 1:
        return (
            row_count > 1
            and not has_sensor
            and (has_id_word or len(column.words) == 1 or column.numbers is None)
        )
    if (label_count * 1.5 > row_count and time_count > 1) or "" in column.labels:
        return False
    if column.key == "id" or (has_id_word and ID_NOUNS.intersection(column.words)):
        return True
    pair_count = len(combine_codes(times.codes, column.codes, label_count)[0])
    return pair_count > 1.1 * time_count or (has_id_word and _is_interleaved(column, times))


def _may_be_unnamed_key(column: Column, table: Table) -> bool:
    if column.numbers is None:
        return STATE_WORDS.isdisjoint(column.words)
    return not table.has_header and not (column.numbers % 1).any()


def _is_interleaved(column: Column, times: ParsedTimes) -> bool:
    """Return whether `column` alternates in time, as do sensors whose clocks are not aligned."""
    is_regular = len(np.unique(np.diff(np.unique(times.to_unix_ms())))) <= 1  # as in an export
    if is_regular or len(times.codes) < max(MIN_INTERLEAVED_ROWS, 4 * len(column.labels)):
        return False
    codes = column.codes[np.argsort(times.clock_ms[times.codes], kind="stable")]
    return "" not in column.labels and bool((codes[1:] != codes[:-1]).mean() > 0.75)


def build_keys(table: Table, default_sensor: str) -> tuple[list[SeriesKey], Indices]:
    """Return the distinct keys of `table`, and each row's index into them."""
    columns = [c for role in ("sensor", "variable", "subgroup") for c in table.get_columns(role)]
    keys = [SeriesKey("" if table.get_column("sensor") else default_sensor)]
    key_codes: Indices = np.zeros(table.row_count, np.int32)
    for column in columns:
        codes, names = _encode_names(table, column)
        if len(keys) == 1:
            pairs, key_codes = [(keys[0], name) for name in names], codes
        else:
            left, right, key_codes = combine_codes(key_codes, codes, len(names))
            pairs = [(keys[i], names[j]) for i, j in zip(left.tolist(), right.tolist(), strict=True)]
        keys = [_extend_key(key, column, name) for key, name in pairs]
    return keys, key_codes


def _extend_key(key: SeriesKey, column: Column, name: str) -> SeriesKey:
    if column.role == "sensor":
        return key._replace(sensor=f"{key.sensor}/{name}" if key.sensor else name)
    if column.role == "variable":
        return key._replace(measure=f"{key.measure} {name}".strip())
    return key._replace(subgroup=f"{key.subgroup} {f'{column.name} ' * name.isdigit()}{name}".strip())


def _encode_names(table: Table, column: Column) -> tuple[Indices, list[str]]:
    """Return each row's index into the sorted, case-insensitively distinct names of `column`, and those."""
    labels = column.labels
    table.check_encoding(labels)
    if "" in labels and column.role != "subgroup":
        raise table.create_error(f"it has no {column.title!r}", column.match_rows("".__eq__).argmax())
    if all(re.fullmatch(r"(\d+\.0)?", label) for label in labels):  # integers that were saved as floats
        labels = [label.removesuffix(".0") for label in labels]
    spelling = {casefold_name(label): label for label in sorted(labels, reverse=True)}
    for label in labels if column.role == "sensor" and len(spelling) < len(labels) else ():
        if normalize("NFC", label) != normalize("NFC", other := spelling[casefold_name(label)]):
            raise table.create_cell_error(
                column,
                label,
                f"and {other[:60]!r} in {column.title!r} would be one sensor, as names ignore case and "
                "trailing full stops; use identical ids, or rename one",
            )
    code_by_name = {name: index for index, name in enumerate(sorted(spelling))}
    recoded = np.array([code_by_name[casefold_name(label)] for label in labels], np.int32)
    return recoded[column.codes], [spelling[name] for name in code_by_name]
