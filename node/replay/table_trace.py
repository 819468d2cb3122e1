"""Reads vehicles' fixes from a table with time, latitude and longitude columns."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from roadword.node.common.tabular.coordinates import (
    Bounds,
    infer_coordinate_columns,
    infer_unnamed_coordinates,
)
from roadword.node.common.tabular.headings import create_word_set
from roadword.node.common.tabular.numbers import is_null_token, parse_degrees
from roadword.node.common.tabular.table import Column, Indices, Table
from roadword.node.common.tabular.time_columns import (
    TIME_ROLES,
    infer_clock_columns,
    infer_date_columns,
    is_date_column,
    read_times,
)
from roadword.node.gps_protocols.sample import MAX_SPEED_MPS, GpsSample, create_valid_fix
from roadword.node.roads.network import DEGREE_M

ROLES = (*TIME_ROLES, "lat", "lon", "lat_hemisphere", "lon_hemisphere", "vehicle", "valid", "ignore")
ROLE_NAMES = {
    "lat_hemisphere": ("ns", "latdir", "lathemisphere"),
    "lon_hemisphere": ("ew", "londir", "lonhemisphere"),
    "valid": ("valid", "fix", "fixtype", "fixquality", "fixstatus", "gpsfix", "gpsvalid"),
}
FIX_TIME_NAMES = ("fixtime", "gpstime", "gpstimestamp", "devicetime")  # and not when a server received it
VEHICLE_NOUNS = create_word_set(
    "vehicle device trip track veh taxi cab bus truck van car unit tracker asset driver courier rider user"
)
VEHICLE_NAMES = [
    *(noun + suffix for noun in ("vehicle", "device", "trip") for suffix in ("", "id")),
    *(noun + suffix for noun in sorted(VEHICLE_NOUNS) for suffix in ("id", "no", "number", "name", "ref")),
    *(
        "taxi",
        "cab",
        "bus",
        "truck",
        "van",
        "car",
        "imei",
        "vin",
        "plate",
        "registration",
        "medallion",
        "driver",
    ),
]
TELEMETRY_WORDS = create_word_set(
    "speed heading course bearing altitude alt height elevation satellites sats accuracy hdop ms millis"
)
NO_FIX = re.compile(r"no[ _]?fix|false|no?|0|v|void|invalid|none", re.IGNORECASE)
MIN_INTERVAL_MS = 10  # no receiver is faster
MIN_DRIVE_ROWS, MIN_DRIVE_GAP_MS = 4, 300_000
POSITION_ERROR_M = 100.0
type Track = tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]  # Unix ms, lat and lon


def read_vehicles(table: Table, counts: Counter[str], bounds: Bounds | None) -> dict[str, list[GpsSample]]:
    """Return the samples in `table` by vehicle, in time order. Skipped rows are added to `counts`.

    `bounds` are those of the map, which tell latitude from longitude in a table without a header.
    """
    _infer_roles(table, bounds)
    for column in table.get_columns("valid"):
        table.skip_rows(column.match_rows(NO_FIX.fullmatch), "no_fix")
    for column in table.get_columns("lat", "lon", "time"):
        if column.numbers is None or np.isnan(column.numbers).any():
            is_missing = column.match_rows(lambda label: not label[:1].isdigit() and is_null_token(label))
            table.skip_rows(is_missing, "no_time" if column.role == "time" else "no_fix")
    vehicles: dict[str, list[GpsSample]] = {}
    if table.row_count:
        times_ms = read_times(table, allow_elapsed=True).to_unix_ms()
        track = times_ms, _read_axis(table, "lat"), _read_axis(table, "lon")
        fixes = list(map(create_valid_fix, track[1].tolist(), track[2].tolist(), strict=True))
        rows = np.flatnonzero([fix is not None for fix in fixes])
        table.skipped["no_fix"] += len(fixes) - len(rows)
        _infer_vehicle_column(table, track, rows)
        cells = [column.to_strings() for column in table.get_columns("vehicle")] or [[""] * len(fixes)]
        names = [" ".join(" ".join(parts).split()) for parts in zip(*cells, strict=True)]
        vehicles, utc_ms = {names[row]: [] for row in rows.tolist()}, times_ms.tolist()
        table.check_encoding(vehicles)
        for row in rows[np.argsort(times_ms[rows], kind="stable")].tolist():
            vehicles[names[row]].append(GpsSample(utc_ms[row], fixes[row]))
        _reject_serial_dates(table, max(vehicles.values(), key=len, default=[]))
    counts.update({re.sub(r"\W+", "_", reason): count for reason, count in table.skipped.items()})
    return vehicles


def _infer_roles(table: Table, bounds: Bounds | None) -> None:
    if not infer_coordinate_columns(table):
        for column in table.columns:
            if any(re.match(r"\[\s*\[|(MULTI)?LINESTRING", label) for label in column.sample):
                raise table.create_error(
                    f"the column {column.title!r} holds a polyline, whose points have no times; "
                    "write a row per fix, with time, lat and lon"
                )
            if any(label.startswith("POINT") for label in column.sample):
                raise table.create_error(f"the column {column.title!r} holds WKT; split it into lat and lon")
        if table.has_header or not infer_unnamed_coordinates(table, bounds):
            raise table.create_error(
                "not NMEA, gpsd JSON, GPX, a recording, or a table with the columns time, lat and lon; "
                "state other columns with --schema"
            )
    for role, names in ROLE_NAMES.items():
        table.infer_role(role, names)
    if not table.get_column("vehicle"):
        table.infer_role("vehicle", VEHICLE_NAMES)
    key = table.find_column(["id"]) if table.has_header else table.columns[0]
    if key and not table.get_column("vehicle") and len(key.labels) * 2 <= table.row_count:
        key.role = key.role or ("" if is_date_column(key) else "vehicle")
    anchor = infer_date_columns(table, FIX_TIME_NAMES)
    if not anchor and not table.schema.date:
        raise table.create_error(
            "no column has dates, or is named time, timestamp or t; state it with --schema"
        )
    infer_clock_columns(table, anchor)


def _read_axis(table: Table, axis: str) -> NDArray[np.float64]:
    hemispheres = "NS" if axis == "lat" else "EW"
    degrees = parse_degrees(table, table.get_columns(axis)[0], hemispheres)
    for column in table.get_columns(f"{axis}_hemisphere"):
        degrees = np.where(
            column.match_rows(lambda x: x[:1].upper() == hemispheres[1]), -abs(degrees), degrees
        )
    return degrees


def _infer_vehicle_column(table: Table, track: Track, rows: Indices) -> None:
    """Raise RoadwordError if `rows` of one vehicle cannot be so, unless an identifier tells them apart."""
    keys = [column.codes for column in table.get_columns("vehicle")]
    jumps, repeats = _find_conflicts(track, rows, keys)
    if (conflict_count := len(jumps) + len(repeats)) < 2:
        ordered = rows[np.argsort(track[0][rows], kind="stable")]
        identifiers = [c for c in table.get_columns("") if "id" in c.words and not keys]
        for key in [c for c in identifiers if _separates_drives(c, ordered, track[0])][:1]:
            key.role = "vehicle"
        return

    def is_resolved_by(column: Column) -> bool:
        if len(column.labels) * 2 > len(rows) or not TELEMETRY_WORDS.isdisjoint(column.words):
            return False
        is_fraction = column.numbers is not None and (column.numbers % 1 > 0).any()
        remaining_count = sum(map(len, _find_conflicts(track, rows, [*keys, column.codes])))
        return not is_fraction and remaining_count < 0.1 * conflict_count

    candidates = sorted(table.get_columns("")[:50], key=lambda column: "id" not in column.words)
    column = next(filter(is_resolved_by, candidates), None)
    if column and not keys and ("id" in column.words or not table.has_header):
        column.role = "vehicle"
    elif column or len(jumps) > max(2, 0.1 * len(rows)):
        names = [c.title for c in table.columns if c is column or c.role == "vehicle"]
        options = " ".join(f"--vehicle-column {name!r}" for name in names)
        advice = (
            f"the column {column.title!r} tells them apart; pass {options}"
            if column
            else "add a vehicle column"
        )
        raise table.create_error(
            f"{conflict_count:,} rows such as this are at the time of another or too far from it to be the "
            f"same vehicle; {advice}",
            np.concatenate([jumps, repeats]).min(),
        )


def _separates_drives(column: Column, rows: Indices, times_ms: NDArray[np.int64]) -> bool:
    """Return whether, over `rows` in time order, `column` alternates or changes only after a long gap."""
    is_change = np.diff(column.codes[rows]) != 0
    if not is_change.any() or len(column.labels) * MIN_DRIVE_ROWS > len(rows):
        return False
    return bool(is_change.mean() > 0.6 or np.diff(times_ms[rows])[is_change].min() > MIN_DRIVE_GAP_MS)


def _find_conflicts(track: Track, rows: Indices, keys: list[Indices]) -> tuple[Indices, Indices]:
    """Return those of `rows` that are unreachable from the previous one with the same `keys`, and the
    others that are at its time.
    """
    rows = rows[np.lexsort([array[rows] for array in (track[0], *keys)])]
    elapsed_ms, north, east = (np.diff(array[rows]) for array in track)
    distance_m = DEGREE_M * np.hypot(
        north, ((east + 180) % 360 - 180) * np.cos(np.radians(track[1][rows[1:]]))
    )
    resolution_s = 1 if (track[0] % 60_000).any() else 60
    is_jump = distance_m > POSITION_ERROR_M + MAX_SPEED_MPS * np.maximum(elapsed_ms / 1000, resolution_s)
    is_same = np.all([np.ones(len(is_jump)), *(np.diff(codes[rows]) == 0 for codes in keys)], axis=0)
    return rows[1:][is_same & is_jump], rows[1:][is_same & ~is_jump & (elapsed_ms == 0)]


def _reject_serial_dates(table: Table, samples: list[GpsSample]) -> None:
    """Raise RoadwordError for a spreadsheet's day numbers, which as seconds give an impossible rate."""
    first_ms, last_ms = (samples[0].utc_ms or 0, samples[-1].utc_ms or 0) if samples else (0, 0)
    if (
        first_ms > 30_000_000
        and last_ms < 80_000_000
        and last_ms - first_ms < MIN_INTERVAL_MS * (len(samples) - 1)
    ):
        raise table.create_error("the time is a spreadsheet's day number; format it as a date", 0)
