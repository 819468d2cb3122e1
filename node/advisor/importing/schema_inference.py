"""Infers the kind of a table, and the role of each column of a table of readings."""

import re

from roadword.node.advisor.history import Quantity
from roadword.node.advisor.history.key_words import SENSOR_NAMES
from roadword.node.advisor.history.variables import MAX_LABELS, WEATHER_WORDS, infer_quantity
from roadword.node.advisor.importing import event_log
from roadword.node.advisor.importing.adjacency import is_adjacency
from roadword.node.advisor.importing.positions import POINT
from roadword.node.advisor.importing.series_keys import (
    build_keys,
    infer_key_columns,
    is_constant_per_key,
    is_identifier,
    rank_identifiers,
    reject_possible_keys,
)
from roadword.node.advisor.importing.sources import EVENT_ROLES, VALUE_ROLES
from roadword.node.advisor.importing.street_names import find_street_columns
from roadword.node.common.tabular.coordinates import infer_coordinate_columns, infer_unnamed_coordinates
from roadword.node.common.tabular.headings import create_word_set, normalize_name
from roadword.node.common.tabular.numbers import NumberParser
from roadword.node.common.tabular.period_columns import (
    infer_minute_columns,
    infer_period_columns,
    unpivot_minutes,
    unpivot_periods,
)
from roadword.node.common.tabular.table import Column, Table, combine_codes
from roadword.node.common.tabular.time_columns import (
    TIME_ROLES,
    infer_clock_columns,
    infer_date_columns,
    is_clock_column,
    is_date_column,
    read_times,
    skip_undated_rows,
)
from roadword.node.common.tabular.timestamps import TIME_NAMES, ParsedTimes

MEASURE_NAMES = ("variable", "measure", "measurement", "metric", "quantity", "parameter")
VALUE_NAMES = ("value", "val", "reading", "")
RANGE, MIN_BANDS = re.compile(r"(?<![\d.])(\d{1,3}) ?(?:[-_ ]|to) ?(\d{1,3})$"), 3
OPEN_RANGE = r"(?i)([<>]=?|over|under|above|below|gt|lt)[ _]?\d+$|\d[ _]?(\+|plus)$"
CALENDAR_NAMES = create_word_set(
    "year month week day weekday dayofweek wotag wochentag hour minute timeinterval"
)


def infer_table_kind(table: Table) -> str:
    """Classify `table` as events, positions, adjacency or readings. This assigns the roles of positions."""
    has_position = _infer_position(table)
    if table.schema.kind:
        return table.schema.kind
    if table.get_column("period", *TIME_ROLES[2:], *VALUE_ROLES) or table.schema.date:
        return "readings"
    if table.get_column("from", "to"):
        return "adjacency"
    if (
        table.path.suffix.lower() == ".events"
        or table.get_column(*EVENT_ROLES)
        or event_log.is_event_log(table)
    ):
        return "events"
    columns = table.get_columns("")
    if table.get_column("time", "date") or table.find_column([*TIME_NAMES, "year", "yr"]):
        return "readings"
    if not any(map(is_date_column, columns)):
        if has_position or (not table.has_header and infer_unnamed_coordinates(table)):
            return "positions"
        if is_adjacency(table):
            return "adjacency"
        has_time_headings = any(re.search(r"\d\d", column.name) for column in columns)
        has_streets = table.get_column("street") or find_street_columns(columns)
        return "positions" if has_streets and not has_time_headings else "readings"
    # The dates in a list of sensors, such as that of installation, are not timestamps.
    sensor = table.get_column("sensor") or next(iter(rank_identifiers(table)), None)
    has_readings = any(column.numbers is not None and _is_measured(column) for column in columns)
    is_list = sensor and len(sensor.labels) * 2 > table.row_count and not has_readings
    return "positions" if has_position and is_list else "readings"


def _infer_position(table: Table) -> bool:
    if infer_coordinate_columns(table) or table.get_column("point"):
        return True
    for column in table.get_columns(""):
        is_named = re.search("geo|point|coord|position|latlon|location", column.key)
        if is_named and column.sample and all(map(POINT.fullmatch, column.sample)):
            column.role = "point"
            return True
    return False


def _is_measured(column: Column) -> bool:
    return infer_quantity(column.name) is not Quantity.OTHER or not WEATHER_WORDS.isdisjoint(column.words)


def infer_reading_roles(table: Table, has_sensor: bool, known_names: set[str]) -> ParsedTimes:
    """Assign every role of `table` but those of its value columns, and return its times.

    `has_sensor` is whether --sensor is set. `known_names` are value columns, by the site or --quantity.
    """
    anchor = infer_date_columns(table)
    if anchor:
        skip_undated_rows(table, anchor)
    infer_period_columns(table, anchor)
    parser = NumberParser(table)
    if table.get_column("period"):
        _ignore_totals(table, parser)
        unpivot_periods(table)
    elif anchor or table.schema.date:
        infer_clock_columns(table, anchor)
    else:
        raise table.create_error("no column has dates; pass --time-column, --kind or --schema")
    times = read_times(table)
    if infer_minute_columns(table, times):
        _ignore_totals(table, parser)
        times = unpivot_minutes(table, times)
    for column in table.get_columns("subgroup"):  # as in flow_0 to flow_23 beside speed_0 to speed_23
        if not column.number and len(set(map(infer_quantity, column.labels))) > 1:
            column.role = "variable"
    _reject_sections(table)
    if table.find_column(VALUE_NAMES[:-1]) or table.get_column("period"):
        measure = table.find_column(MEASURE_NAMES)
        if measure and measure.numbers is None and not table.get_column("variable"):
            measure.role = "variable"
    if len(free := table.get_columns("", *VALUE_ROLES)) > 1:
        table.ignore_columns(
            [c for c in free if c.number and not c.role and _is_redundant(table, c)], "row number or time"
        )
    _infer_bands(table)
    free = table.get_columns("", *VALUE_ROLES)
    numeric = [c for c in free if c.role != "label" and parser.is_numeric(c) and not is_identifier(c)]
    if (
        values := [c for c in numeric if c.role or infer_quantity(c.name) is not Quantity.OTHER]
        or numeric
        or free
    ):
        infer_key_columns(table, times, values, has_sensor)
    if table.get_column("period") and not table.get_column("sensor") and not has_sensor:
        for column in [
            c for c in table.get_columns("") if 0 < c.number < table.get_columns("period")[0].number
        ][:1]:
            column.role = "sensor"
    # By convention, a key precedes the measurements.
    measured = (c for c in values if c.role or _is_measured(c) or c.key in VALUE_NAMES)
    first_number = next((c.number or len(table.columns) for c in measured), 0)
    candidates = [c for c in table.get_columns("") if 0 < c.number < first_number and c.key != ":"]
    reject_possible_keys(table, times, [c for c in candidates if c.name not in known_names])
    if (has_sensor or table.get_column("sensor")) and not table.get_column("street"):
        _infer_street_columns(table, known_names)
    _ignore_attributes(table, known_names)
    return times


def _infer_street_columns(table: Table, known_names: set[str]) -> None:
    """Give the role `street` to the columns that are headed so, and have one name for each series."""
    free = table.get_columns("", *VALUE_ROLES)
    columns = find_street_columns(c for c in free if not c.role and c.name not in known_names)
    if not 0 < len(columns) < len(free):
        return
    key_codes = build_keys(table, "")[1]
    for column in columns:
        keys, codes, _ = combine_codes(key_codes, column.codes, len(column.labels))
        named_keys = [key for key, code in zip(keys.tolist(), codes, strict=True) if column.labels[code]]
        if len(named_keys) == len(set(named_keys)):
            column.role = "street"


def _ignore_totals(table: Table, parser: NumberParser) -> None:
    totals = [c for c in table.get_columns("") if parser.is_numeric(c) and not _may_be_key(c, table)]
    table.ignore_columns(totals, "not a period")


def _reject_sections(table: Table) -> None:
    """Raise RoadwordError if titles such as `Site: A` and `Site: B` are all that tells sensors apart."""
    names: dict[str, str] = {}
    for line, text in table.text_rows if not (table.get_column("sensor") or rank_identifiers(table)) else ():
        label, _, name = (part.strip(' "#,;\t') for part in re.split("([:,;\t]|$)", text, maxsplit=1))
        if normalize_name(label) in SENSOR_NAMES and names.setdefault(label, name) != name:
            message = f"line {line} starts the rows of {name[:60]!r}; split the file, or add a sensor column"
            raise table.create_error(message)


def _infer_bands(table: Table) -> None:
    """Give the role `count` to a histogram's columns, whose headings end in ranges that adjoin."""
    ranges = {c: (int(x[1]), int(x[2])) for c in table.get_columns("") if (x := RANGE.search(c.name))}
    starts = {low for low, high in ranges.values() if high - low > 3}
    if sum(high in starts or high + 1 in starts for _, high in set(ranges.values())) >= MIN_BANDS - 1:
        for column in table.get_columns(""):
            is_band = column in ranges or re.search(OPEN_RANGE, column.name)
            column.role = "count" if is_band and all(map(str.isdecimal, column.sample)) else ""


def _may_be_key(column: Column, table: Table) -> bool:
    """Return whether the numeric `column` precedes the periods or is named as an identifier."""
    first_period = table.get_columns("period")[0]
    return is_identifier(column) or (column.number < first_period.number and not _is_measured(column))


def _is_redundant(table: Table, column: Column) -> bool:
    if column.key in CALENDAR_NAMES or (column.key in TIME_NAMES and is_clock_column(column)):
        return True
    is_named = table.has_header and column.key in ("", "no", "nr", "row", "index", "id")
    numbers = column.numbers if is_named else None
    return numbers is not None and bool((numbers % 1 == 0).all() and (numbers[1:] > numbers[:-1]).all())


def _ignore_attributes(table: Table, known_names: set[str]) -> None:
    """Ignore the columns that describe a sensor or a row, and so are not measurements."""
    columns, parser = [c for c in table.get_columns("") if c.name not in known_names], NumberParser(table)
    if table.get_column("period", "variable"):
        is_period = bool(table.get_column("period"))
        others = [c for c in columns if (c.number if is_period else c.key not in VALUE_NAMES)]
        table.ignore_columns(others, "not the value")
        return
    texts = [column for column in columns if column.key != ":" and not parser.is_numeric(column)]
    table.ignore_columns(
        [c for c in texts if len(c.labels) > MAX_LABELS and not _is_measured(c)], "free text"
    )
    if not table.get_column("sensor", "subgroup"):
        return
    table.ignore_columns([c for c in columns if c.words[-1:] in (("id",), ("detid",))], "another identifier")
    key_count = len(build_keys(table, "")[0]) if any(len(c.labels) > 1 for c in texts) else 0
    for column in (c for c in texts if not c.role and len(table.get_columns("", *VALUE_ROLES)) > 1):
        is_constant = len(set(column.labels) - {""}) == 1
        if not is_constant and len(column.labels) <= key_count <= table.row_count / 3:
            is_constant = is_constant_per_key(table, column)
        table.ignore_columns([column] * is_constant, "constant for each sensor")
