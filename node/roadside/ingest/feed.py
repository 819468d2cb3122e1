"""Parses messages of the sensor feed, which docs/roadside.md specifies. It has no I/O."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from roadword.node.advisor.history import Quantity, SensorLocation, TimeGrid
from roadword.node.advisor.history.appender import MAX_NAME_LENGTH, MAX_SKEW_S, MAX_VALUE
from roadword.node.advisor.history.variables import group_by_vehicle_count, infer_quantity, infer_variable
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import DEGREE_M

MAX_MESSAGE_BYTES = 1 << 20
MAX_AGE_DAYS = 7  # so that a wrong sensor clock cannot extend the history backwards
BEARING_LINK_M = 20.0  # a point with a bearing is stored as a link of this length
MISSING_TEXTS = frozenset({"", "na", "n/a", "null", "none", "-"})
MISSING_SENTINELS = (-999, -9999)
POSITION_LIMITS = {"lat": 90, "lon": 180, "end_lat": 90, "end_lon": 180, "bearing": 360}
SYNONYMS = {"timestamp": "time", "sensor_id": "sensor", "latitude": "lat", "longitude": "lon"}
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")  # valid in JSON, but not in UTF-8
METADATA_KEYS = {"time", "sensor", *POSITION_LIMITS}


class Record(NamedTuple):
    sensor: str  # empty for the whole site
    time_s: float
    values: dict[str, float | str]  # by variable
    location: SensorLocation | None


def read_message(
    payload: bytes, sensor: str, grid: TimeGrid, now_s: float
) -> Iterator[Record | RoadwordError]:
    """Yield each record in `payload`, or its error. `sensor` is the default for records that name none."""
    if len(payload) > MAX_MESSAGE_BYTES:
        yield RoadwordError(f"the payload exceeds the limit of {MAX_MESSAGE_BYTES:,} bytes")
        return
    try:
        content = json.loads(payload.decode("utf-8-sig"))  # accepts NaN, unlike msgspec
    except (ValueError, RecursionError) as error:
        yield RoadwordError(f"not JSON: {error}")
        return
    for fields in content if isinstance(content, list) else [content]:
        try:
            yield _parse_record(fields, sensor, grid, now_s)
        except RoadwordError as error:
            yield error


def _parse_record(fields: Any, sensor: str, grid: TimeGrid, now_s: float) -> Record:
    if not isinstance(fields, dict):
        raise RoadwordError('a record is an object, like {"sensor": "A1", "time": ..., "speed": 48}')
    if LONE_SURROGATE.search("".join(text for text in (*fields, *fields.values()) if isinstance(text, str))):
        raise RoadwordError("a record has text that is not Unicode")
    roles = {key: SYNONYMS.get(key.strip().lower(), key.strip().lower()) for key in fields}
    metadata = {role: fields[key] for key, role in roles.items() if role in METADATA_KEYS}
    sensor_name = metadata.get("sensor", sensor)
    if type(sensor_name) not in (str, int) or len(sensor := str(sensor_name).strip()) > MAX_NAME_LENGTH // 2:
        raise RoadwordError(
            f"sensor must be text of at most {MAX_NAME_LENGTH // 2} characters, not {sensor_name!r:.80}"
        )
    values = {}
    for key in (key for key, role in roles.items() if role not in METADATA_KEYS):
        name = f"{sensor}:{key.strip()}" if sensor else key.strip()
        if (value := _parse_value(name, fields[key])) is not None:
            values[name] = value
    for counts, measured in _get_count_groups(tuple(values)):
        if all(values[name] == 0 for name in counts):  # drop stale values before they enter a step's mean
            values = {name: value for name, value in values.items() if name not in measured}
    position = {key: _parse_number(metadata[key]) for key in POSITION_LIMITS if metadata.get(key) is not None}
    location = _parse_location(position)
    if location and not sensor:
        raise RoadwordError("a position needs a sensor")
    time_s = _parse_time_s(metadata.get("time"), grid, now_s) if values else now_s
    return Record(sensor, time_s, values, location)


@lru_cache(maxsize=10_000)
def _get_count_groups(names: tuple[str, ...]) -> list[list[list[str]]]:
    groups = group_by_vehicle_count([infer_variable(name) for name in names])
    return [[[names[index] for index in part] for part in group] for group in groups]


def _parse_number(value: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str):
            return float(value)
    return None


def _parse_value(name: str, value: object) -> float | str | None:
    number, is_traffic = _parse_number(value), infer_quantity(name) is not Quantity.OTHER
    if number is not None:
        missing = not abs(number) <= MAX_VALUE or number in MISSING_SENTINELS or (number < 0 and is_traffic)
        return None if missing else number
    if value is None or (isinstance(value, str) and value.strip().lower() in MISSING_TEXTS):
        return None
    if is_traffic or not isinstance(value, str):
        raise RoadwordError(f"{name[:80]!r} is not a number")
    return value


def _parse_time_s(value: object, grid: TimeGrid, now_s: float) -> float:
    time_s = _parse_number(value)
    if time_s is None:
        if not isinstance(value, str):
            # The broker queues messages during an outage, so the arrival time is no substitute.
            raise RoadwordError('a record with values needs a "time"')
        # An ambiguous local time resolves to its later occurrence, unless that is in the future.
        later_s = grid.parse(value[:80], fold=1)
        time_s = later_s if later_s <= now_s + MAX_SKEW_S else grid.parse(value[:80])
    elif time_s > 1e11:
        time_s /= 1000
    if not now_s - MAX_AGE_DAYS * 86400 <= time_s <= now_s + MAX_SKEW_S:
        raise RoadwordError(
            f"the time {str(value)[:40]!r} is in the future or over {MAX_AGE_DAYS} days old; "
            "check the sensor's clock and zone"
        )
    return time_s


def _parse_location(fields: dict[str, float | None]) -> SensorLocation | None:
    if not fields:
        return None
    valid = {key: n for key, n in fields.items() if n is not None and abs(n) <= POSITION_LIMITS[key]}
    is_complete = {"lat", "lon"} <= valid.keys() and ("end_lat" in valid) == ("end_lon" in valid)
    if len(valid) < len(fields) or not is_complete:
        raise RoadwordError(
            f"a position is lat and lon in degrees, with end_lat and end_lon or a bearing, not {fields}"
        )
    lat, lon = valid["lat"], valid["lon"]
    if lat == lon == 0:  # reported by a sensor without a GPS fix
        return None
    if "bearing" in valid and "end_lat" not in valid and abs(lat) < 89:
        bearing, degrees = math.radians(valid["bearing"]), BEARING_LINK_M / DEGREE_M
        east = degrees * math.sin(bearing) / math.cos(math.radians(lat))
        return SensorLocation(lat, lon, lat + degrees * math.cos(bearing), lon + east)
    return SensorLocation(lat, lon, valid.get("end_lat"), valid.get("end_lon"))
