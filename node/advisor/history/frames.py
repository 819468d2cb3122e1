"""Conversions between Unix seconds and the time types of analysts, and between readings and DataFrames."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from roadword.node.advisor.history.appender import Reading
from roadword.node.advisor.history.key_words import SENSOR_NAMES
from roadword.node.advisor.history.time_grid import TimeGrid, load_zone
from roadword.node.advisor.history.variables import Quantity, Values, Variable, infer_quantity
from roadword.node.common.errors import RoadwordError, require_extra
from roadword.node.common.tabular.headings import normalize_name

if TYPE_CHECKING:
    from pandas import DataFrame

type Time = float | str | date | np.datetime64  # a datetime or a pandas Timestamp is a date


def import_pandas() -> ModuleType:
    """Return pandas, or raise RoadwordError that names its extra."""
    with require_extra("pandas"):
        import pandas
    module: ModuleType = pandas
    return module


def is_clock_time(time: object) -> bool:
    """Return whether `time` is text or a date type, as opposed to Unix seconds."""
    return isinstance(time, str | date | np.datetime64)


def to_time_s(grid: TimeGrid, time: Time) -> float:
    """Convert `time` to Unix seconds. Without an offset, it is in the zone of `grid`."""
    if isinstance(time, Real) and math.isfinite(time):
        return float(time)
    if isinstance(time, datetime) and time == time:  # NaT is unequal to itself
        return time.replace(tzinfo=time.tzinfo or load_zone(grid.timezone)).timestamp()
    return grid.parse_query_time_s(str(time))


def create_frame(timezone: str, columns: Mapping[str, Any], time_columns: Iterable[str]) -> DataFrame:
    """Return `columns` as a DataFrame. `time_columns` hold Unix seconds, and get `timezone`."""
    pandas = import_pandas()
    frame = pandas.DataFrame(columns)
    for name in time_columns:
        times = pandas.to_datetime(frame[name].astype(float), unit="s", utc=True)
        frame[name] = times.dt.as_unit("s").dt.tz_convert(load_zone(timezone))
    return frame


def values_to_frame(grid: TimeGrid, variables: Sequence[Variable], values: Values, first: int) -> DataFrame:
    """Return `values` (steps from `first` x `variables`) indexed by time, with labels as categoricals."""
    times_s = grid.times_s()[first : first + len(values)]
    index = create_frame(grid.timezone, {"time": times_s}, ["time"])["time"]
    pandas = import_pandas()
    frame = pandas.DataFrame(np.array(values), index, [variable.name for variable in variables])
    for column, variable in enumerate(variables):
        if variable.labels is not None:
            codes = np.nan_to_num(values[:, column], nan=-1).astype(int)
            frame[variable.name] = pandas.Categorical.from_codes(codes, variable.labels)
    return frame


def iterate_readings(grid: TimeGrid, frame: DataFrame, known_names: Container[str]) -> Iterator[Reading]:
    """Yield the cells of `frame`, which has a column per variable, and times in its index or `time`.

    Raise RoadwordError for a long table, whose sensors would otherwise overwrite one another. A column in
    `known_names` is a variable, even if it is named like a sensor key.
    """
    frame = flatten_columns(frame.to_frame() if frame.ndim == 1 else frame)
    frame = frame.set_index("time") if "time" in frame.columns else frame
    remedy = "append needs a column per variable, such as 'A1:speed'; use import_frame for other layouts"
    new_names = [name for name in frame.columns if name not in known_names and ":" not in name]
    if keys := [name for name in new_names if normalize_name(name) in SENSOR_NAMES]:
        raise RoadwordError(f"column {keys[0]!r} identifies sensors: {remedy}")
    if frame.index.nlevels > 1:
        raise RoadwordError(f"the index has {frame.index.nlevels} levels: {remedy}")
    if frame.index.dtype.kind in "iu" and frame.index.name != "time":
        raise RoadwordError("the DataFrame needs an index of times, or a column named 'time'")
    times_s = np.array([to_time_s(grid, time) for time in frame.index])
    for name, series in frame.items():
        values: dict[float, Any] = {}
        for time_s, value in zip(times_s[series.notna()].tolist(), series.dropna().tolist(), strict=True):
            if values.setdefault(time_s, value) != value:
                raise RoadwordError(f"{name!r} has several values at {grid.format(time_s)}: {remedy}")
            yield Reading(time_s, name, value)


def flatten_columns(frame: DataFrame) -> DataFrame:
    """Return `frame` with string headings. A pivot table's, such as ("speed", "A1"), become "A1:speed"."""
    if frame.columns.nlevels == 1:
        return frame.rename(columns=str)
    headings = [list(map(str, heading)) for heading in frame.columns]
    quantity_counts = [
        sum(infer_quantity(heading[level]) is not Quantity.OTHER for heading in headings)
        for level in range(frame.columns.nlevels)
    ]
    measure_level, names = int(np.argmax(quantity_counts)), []
    for heading in headings:
        measure = heading.pop(measure_level)
        names.append(":".join(filter(None, ("/".join(filter(None, heading)), measure))))
    return frame.set_axis(names, axis="columns")
