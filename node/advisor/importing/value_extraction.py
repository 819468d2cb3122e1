"""Extracts variables and their values from a table of readings."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from roadword.node.advisor.history import Quantity, SensorLocation, Variable
from roadword.node.advisor.history.variables import (
    NON_TRAFFIC_WORDS,
    Values,
    infer_quantity,
    infer_variable,
    parse_quantity,
)
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.advisor.importing.positions import read_locations
from roadword.node.advisor.importing.schema_inference import VALUE_NAMES, infer_reading_roles
from roadword.node.advisor.importing.series_keys import SeriesKey, build_keys
from roadword.node.advisor.importing.sources import POSITION_ROLES, VALUE_ROLES, Source
from roadword.node.advisor.importing.street_names import read_street_names
from roadword.node.common.tabular.headings import normalize_name, split_words
from roadword.node.common.tabular.numbers import NumberParser
from roadword.node.common.tabular.table import Column, Indices, Table
from roadword.node.common.tabular.time_columns import is_clock_column, is_duration
from roadword.node.common.tabular.timestamps import ParsedTimes

SENTINELS = (-1, -99, -999, -9999)
MAX_CODES = 64


@dataclass
class Measurement:
    """One column: a value per row, and a variable per series."""

    column: Column
    variables: list[Variable]
    values: Values
    labels: list[str] | None
    has_stated_quantity: bool


@dataclass
class Readings:
    """The measurements, sensor locations and street names of one file."""

    source: Source
    times: ParsedTimes
    keys: list[SeriesKey]
    key_codes: Indices  # per row
    measurements: list[Measurement]
    locations: dict[str, SensorLocation]
    street_names: dict[str, str]

    @property
    def table(self) -> Table:
        """The table that the readings are from."""
        return self.source.table

    @property
    def is_anonymous(self) -> bool:
        """Whether the file is a single series with a generic header, such as `value`."""
        is_single = len(self.measurements) == 1 and self.keys == [SeriesKey("")]
        return is_single and normalize_name(self.measurements[0].variables[0].name) in VALUE_NAMES

    def rename(self, name: str) -> None:
        """Name the variable of the first measurement `name`."""
        (old,) = self.measurements[0].variables
        new = infer_variable(name, old.categorical)
        self.measurements[0].variables = [replace(new, quantity=old.quantity) if old.congested_when else new]


def extract_readings(source: Source, options: ImportOptions, categorical: Collection[str]) -> Readings:
    """Extract the readings of `source`. `categorical` names the site's categorical variables."""
    table = source.table
    known_names = {name.rpartition(":")[2] for name in categorical}
    known_names |= {text.rpartition("=")[0] for text in options.quantity if "=" in text}
    times = infer_reading_roles(table, bool(options.sensor), known_names)
    keys, key_codes = build_keys(table, options.sensor or "")
    locations: dict[str, SensorLocation] = {}
    if keys[0].sensor and table.get_column("lat", "point"):
        locations = read_locations(table, [key.sensor for key in keys], key_codes)
    else:
        table.ignore_columns(table.get_columns(*POSITION_ROLES), "a position needs a sensor")
    if not keys[0].sensor:
        table.ignore_columns(table.get_columns("street"), "a street name needs a sensor")
    street_names = read_street_names(table, [key.sensor for key in keys], key_codes)
    if not (columns := table.get_columns("", *VALUE_ROLES)):
        raise table.create_error("it has a time column, but no value column; state one with --schema")
    parser, measurements, stem = NumberParser(table), [], table.stem
    for column in columns:
        _apply_quantity_option(table, column, options)
    role_counts = Counter(column.role for column in columns)
    for column in columns:
        if not column.number:
            column.name = _name_periods(table, column, options)
        elif not column.name and column.role not in ("", "other", "label") and role_counts[column.role] == 1:
            column.name = column.role
        column.name = (options.name or column.name or "value") if len(columns) == 1 else column.title
        has_labels = any(_format_variable_name(key, column.name) in categorical for key in keys)
        if not has_labels and is_duration(column) and is_clock_column(column):
            _convert_durations(table, column)
        if column.role == "label" or (not column.role and (has_labels or _is_categorical(column, parser))):
            values, labels = _encode_labels(table, column, parser)
        else:
            values, labels = _parse_values(table, column, parser), None
        variables = [_create_variable(stem, key, column, labels is None, options) for key in keys]
        measurements.append(
            Measurement(column, variables, values, labels, bool(column.role or options.quantity))
        )
        column.role = variables[0].quantity.value if labels is None else "label"
        column.replace_cells(column.cells)  # frees the parsed numbers
    for column in table.get_columns(*(quantity for quantity in Quantity if quantity is not Quantity.OTHER)):
        column.replace_cells(pa.array([], pa.string()))  # any other may yet be named as a missing key
    pa.default_memory_pool().release_unused()
    counts = Counter(variable.name for column in measurements for variable in column.variables)
    table.check_encoding(counts)
    if (most_common := counts.most_common(1)[0])[1] > 1:
        raise table.create_error(f"two columns are named {most_common[0]!r}; pass --ignore with one's number")
    return Readings(source, times, keys, key_codes, measurements, locations, street_names)


def _name_periods(table: Table, column: Column, options: ImportOptions) -> str:
    """Name the values of a column per period. Numbered periods of integers are counts by default."""
    quantity = max(
        map(infer_quantity, (column.name, table.stem, *options.quantity)), key=Quantity.OTHER.__ne__
    )
    if not column.name or table.get_column("variable"):
        return ""
    is_integer = not (NumberParser(table).parse_column(column) % 1 > 0).any()
    return quantity.value if quantity is not Quantity.OTHER else "count" if is_integer else ""


def _apply_quantity_option(table: Table, column: Column, options: ImportOptions) -> None:
    for target, _, quantity in (text.rpartition("=") for text in options.quantity):
        if target and column in table.resolve_reference(target):
            column.role = parse_quantity(quantity).value


def _create_variable(
    stem: str, key: SeriesKey, column: Column, numeric: bool, options: ImportOptions
) -> Variable:
    """Infer the variable of series `key` in `column`. The file's `stem` may imply its quantity."""
    variable = infer_variable(_format_variable_name(key, column.name), not numeric)
    quantity, measure = variable.quantity, key.measure or column.name
    if numeric and quantity is Quantity.OTHER and column.key in VALUE_NAMES and ":" not in variable.name:
        quantity = infer_quantity(stem)
    # Without a target, --quantity applies to the variables of unknown quantity that are not weather.
    is_unknown = quantity is Quantity.OTHER and NON_TRAFFIC_WORDS.isdisjoint(split_words(measure))
    for target, _, text in sorted(text.rpartition("=") for text in options.quantity if numeric):
        if normalize_name(target) == normalize_name(measure) if target else is_unknown:
            quantity = parse_quantity(text)
    quantity = Quantity(column.role) if numeric and column.role else quantity
    return replace(variable, sensor=key.sensor or variable.sensor, quantity=quantity)


def _format_variable_name(key: SeriesKey, column: str) -> str:
    measure = key.measure or ("" if key.sensor and normalize_name(column) in VALUE_NAMES else column)
    return ":".join(filter(None, [key.sensor, f"{measure} {key.subgroup}".strip()]))


def _convert_durations(table: Table, column: Column) -> None:
    def format_seconds(label: str) -> str:
        if match := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", label):
            return str(3600 * int(match[1]) + 60 * int(match[2]) + int(match[3]))
        if ":" in label:
            raise table.create_cell_error(column, label, f"in {column.name!r} is ambiguous; use h:mm:ss")
        return label

    column.replace_cells(column.map_labels(format_seconds).cells)
    table.notes.append(f"{column.name!r} was converted to seconds")


def _is_categorical(column: Column, parser: NumberParser) -> bool:
    if column.numbers is None:
        if column.is_marked_text or {x.casefold() for x in column.labels} - parser.null_tokens == {"none"}:
            return True
        if not parser.is_numeric(column):
            # A speed column that is mostly "offline" stays numeric, so that the parse error quotes that word.
            return infer_quantity(column.name) is Quantity.OTHER or not parser.has_number(column)
    words = split_words(column.name.rpartition(":")[2])
    return len(words) > 1 and words[-1] in ("id", "code", "type") and len(column.labels) <= MAX_CODES


def _encode_labels(table: Table, column: Column, parser: NumberParser) -> tuple[Values, list[str]]:
    table.check_encoding(column.labels)
    texts, null_tokens = column.labels, frozenset([""])
    if not column.is_marked_text:
        texts, null_tokens = (
            [x.removesuffix(".0") if x[:-2].isdigit() else x for x in texts],
            parser.null_tokens,
        )
    labels = sorted({text for text in texts if text.casefold() not in null_tokens})
    code_by_label = {label: index for index, label in enumerate(labels)}
    return np.array([code_by_label.get(text, np.nan) for text in texts], np.float32)[column.codes], labels


def _parse_values(table: Table, column: Column, parser: NumberParser) -> Values:
    with np.errstate(over="ignore"):
        values = parser.parse_column(column).astype(np.float32)
    values[np.isinf(values)] = np.nan
    if table.schema.missing:
        sentinels = [float(x) for x in table.schema.missing if re.fullmatch(r"-?\d+(\.\d+)?", str(x))]
    else:
        # A sentinel must be the only negative value in a non-negative quantity.
        negative = np.unique(below).tolist() if len(below := values[values < 0]) else []
        is_sign = negative and infer_quantity(column.name) is Quantity.OTHER and np.fmax.reduce(values) == 1
        signed = is_sign or NON_TRAFFIC_WORDS & {*split_words(column.name)} or not {*negative} <= {*SENTINELS}
        sentinels = [value for value in negative if value in (SENTINELS[2:] if signed else SENTINELS)]
        if not column.number and column.name == Quantity.COUNT:  # a counter's error codes, such as -1022
            sentinels = negative
    if sentinels and (is_sentinel := np.isin(values, np.array(sentinels, np.float32))).any():
        values[is_sentinel] = np.nan
        formatted = " and ".join(f"{value:g}" for value in sentinels[:5])
        table.notes.append(f"{formatted} in {column.name!r} means missing ({int(is_sentinel.sum()):,} times)")
    return values
