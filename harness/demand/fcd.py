"""Reads SUMO's floating car data (FCD) output, as XML or as a table."""

import math
import re
from array import array
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roadword.harness.demand.drives import Track
from roadword.harness.mobility.sumo.settings import is_sumo_network
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import MAP_SIZE, SizeLimit
from roadword.node.common.tabular.reader import read_table
from roadword.node.common.tabular.schema import Schema
from roadword.node.common.xml_stream import parse_xml
from roadword.node.roads.build.importers.sumo import read_net
from roadword.node.roads.network import Floats, RoadMap

FCD_SIZE = SizeLimit(1_000_000_000, "write less with SUMO's --device.fcd.probability or --device.fcd.period")
MAP_MARGIN_DEG = 0.05
MAX_TIME_S = 4e9

type Records = tuple[list[str], NDArray[np.integer], Floats]  # names, and each row's vehicle and values


def read_fcd(path: Path, is_table: bool, roads: RoadMap, map_file: str | None) -> dict[str, Track]:
    """Return each vehicle's track in `path`. Coordinates in metres need a SUMO network as `map_file`."""
    names, vehicles, values = _read_table(path) if is_table else _read_xml(path)
    if not len(values):
        raise RoadwordError(f"{path}: SUMO's FCD output has no vehicle")
    times_s, points, speeds_mps = values[:, 0], values[:, 1:3], values[:, 3]
    if not (np.isfinite(points).all() and (np.abs(times_s) < MAX_TIME_S).all()):
        raise RoadwordError(f"{path}: a vehicle's time, x or y is missing or out of range")
    lon_lat = _convert_to_degrees(path, points, roads, map_file)
    times_ms, fixes = (
        np.round(times_s * 1000).astype(np.int64),
        np.column_stack([lon_lat[:, ::-1], speeds_mps]),
    )
    order = np.lexsort((times_ms, vehicles))
    groups = np.split(order, np.flatnonzero(np.diff(vehicles[order])) + 1)
    return {names[vehicles[rows[0]]]: Track(times_ms[rows], fixes[rows]) for rows in groups}


def _read_xml(path: Path) -> Records:
    """Return the vehicles' time, x, y and speed. Persons and containers are ignored."""
    indexes: dict[str, int] = {}
    vehicles, values, time_s = array("i"), array("d"), math.nan

    def on_start(name: str, attributes: dict[str, str]) -> None:
        nonlocal time_s
        try:
            if name == "vehicle":
                speed_mps = float(attributes.get("speed", "nan"))
                values.extend((time_s, float(attributes["x"]), float(attributes["y"]), speed_mps))
                vehicles.append(indexes.setdefault(attributes["id"], len(indexes)))
            elif name == "timestep":
                time_s = _parse_time_s(attributes["time"])
        except KeyError as error:
            raise RoadwordError(f"<{name}> lacks {error}; check SUMO's --fcd-output.attributes") from None

    with open_input_file(path, FCD_SIZE) as content:
        parse_xml(content, on_start)
    return list(indexes), np.asarray(vehicles), np.asarray(values).reshape(-1, 4)


def _read_table(path: Path) -> Records:
    table = read_table(path, Schema(), pad_rows=True)
    (names,) = table.require_columns("vehicle_id")[:1]
    table.skip_rows(names.match_rows(lambda label: not label), "no vehicle")

    def parse_column(title: str, parse: Callable[[str], float]) -> Floats:
        column = table.require_columns(title)[0]
        if column.numbers is not None:
            return column.numbers.astype(np.float64)
        try:
            return np.array([parse(label.replace(",", ".") or "nan") for label in column.labels])[
                column.codes
            ]
        except ValueError as error:
            raise table.create_error(f"{title}: {error}") from None

    has_speed = table.resolve_reference("vehicle_speed")
    values = [
        parse_column("timestep_time", _parse_time_s),
        parse_column("vehicle_x", float),
        parse_column("vehicle_y", float),
        parse_column("vehicle_speed", float) if has_speed else np.full(table.row_count, np.nan),
    ]
    return names.labels, names.codes, np.column_stack(values)


def _parse_time_s(text: str) -> float:
    """Parse seconds, or the `[days:]hours:minutes:seconds` of SUMO's --human-readable-time."""
    parts = reversed(text.split(":", 3))
    return sum(float(part) * unit_s for part, unit_s in zip(parts, (1, 60, 3600, 86_400), strict=False))


def _convert_to_degrees(path: Path, points: Floats, roads: RoadMap, map_file: str | None) -> Floats:
    """Return `points` as (lon, lat). They already are if SUMO ran with --fcd-output.geo."""
    bounds = np.reshape(roads.bounds, (2, 2)) + np.array([[-MAP_MARGIN_DEG], [MAP_MARGIN_DEG]])
    if (np.abs(points) <= (180, 90)).all():
        is_on_map = ((bounds[0] <= points) & (points <= bounds[1])).all(axis=1).any()
        if is_on_map or np.ptp(points, axis=0).max() < 5:  # no road network is smaller than 5 m
            return points
    if not (map_file and is_sumo_network(map_file)):
        raise RoadwordError(
            f"{path}: x and y are metres in a SUMO network; pass that .net.xml file with --map, "
            "or run SUMO with --fcd-output.geo"
        )
    with open_input_file(Path(map_file), MAP_SIZE) as content:
        location = re.search(rb"<location\b[^>]*/>", content)
        return read_net(location[0] if location else content).projection.convert_points(points)
