"""Imports a site's metadata tables: sensor positions and street names, adjacency and the event log."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import asdict, replace

from roadword.node.advisor.history import Event, SensorLocation
from roadword.node.advisor.history.store import Manifest
from roadword.node.advisor.history.time_grid import HOUR_S
from roadword.node.advisor.history.variables import casefold_name
from roadword.node.advisor.importing.adjacency import read_adjacency
from roadword.node.advisor.importing.event_log import read_events, read_windows
from roadword.node.advisor.importing.positions import read_locations
from roadword.node.advisor.importing.series_keys import build_keys, rank_identifiers
from roadword.node.advisor.importing.sources import POSITION_ROLES, Source
from roadword.node.advisor.importing.street_names import find_street_columns, read_street_names
from roadword.node.common.tabular.coordinates import infer_unnamed_coordinates
from roadword.node.common.tabular.table import Table
from roadword.node.common.tabular.time_columns import SUMMARY_LABEL

MAX_ROWS = 1_000_000
MAX_START_SHIFT_S = 12 * HOUR_S  # the most that an amendment may change start_s
SAMPLE_ROWS = 5


def add_metadata(manifest: Manifest, source: Source, zone: str, default_cause: str) -> Manifest:
    """Return `manifest` with `source` merged in. Sensor names take the site's spelling."""
    sensors = {variable.name: variable.sensor for variable in manifest.variables if variable.sensor}
    sensors |= {sensor: sensor for sensor in sensors.values()}
    sensors = {casefold_name(name): sensor for name, sensor in sensors.items()} | sensors
    unknown = set()

    def find_sensor(name: str) -> str | None:
        return sensors.get(name) or sensors.get(casefold_name(name))

    def resolve_name(name: str) -> str:
        if not (match := find_sensor(name)):
            unknown.add(name)
        return match or name

    if source.kind == "windows":
        source.table = read_windows(source.table.path, manifest.variables)
    if (table := source.table).row_count > MAX_ROWS:
        raise table.create_error(f"over {MAX_ROWS:,} rows of {source.kind}")
    if source.kind == "positions":
        points, streets = _read_sensor_list(table, find_sensor)
        locations = {resolve_name(name): point for name, point in points.items()}
        streets = {resolve_name(name): street for name, street in streets.items()}
        manifest = replace(
            manifest, places=manifest.places | locations, street_names=manifest.street_names | streets
        )
        stored = list({**locations, **streets})
        source.rows_stored, reason = len(stored), "no position, or a repeated sensor"
        for name in stored[:SAMPLE_ROWS]:
            position = f"{point.lat:g}, {point.lon:g}" if (point := locations.get(name)) else ""
            source.sample.append("  ".join(filter(None, (name, position, streets.get(name)))))
    elif source.kind == "adjacency":
        rows = [[(resolve_name(a), resolve_name(b)) for a, b in row] for row in read_adjacency(table)]
        pairs = [pair for row in rows for pair in row]
        manifest = replace(manifest, adjacency=tuple(dict.fromkeys([*manifest.adjacency, *pairs])))
        source.rows_stored, reason = sum(map(bool, rows)), "no pair of sensors"
        source.sample = [f"{a} to {b}" for a, b in pairs[:SAMPLE_ROWS]]
    else:
        events = read_events(table, zone, find_sensor)
        for index, event in enumerate(events):
            names = tuple(
                map(resolve_name, event.sensors or ([event.place] if find_sensor(event.place) else []))
            )
            events[index] = replace(event, sensors=names, cause=event.cause or default_cause)
        manifest = replace(manifest, events=_merge_events(manifest, events, table))
        source.rows_stored, reason = (
            len({event.id for event in events}),
            "duplicate, or amended by a later row",
        )
        for event in events[:SAMPLE_ROWS]:
            texts = (
                manifest.grid.format(event.start_s),
                event.cause,
                *event.sensors,
                event.place,
                event.note,
            )
            source.sample.append("  ".join(filter(None, texts)))
    if not source.rows_stored:
        raise table.create_error(f"no row can be stored as {source.kind}: {reason}")
    table.skipped[reason] += table.row_count - source.rows_stored
    table.row_count = source.rows_stored
    if unknown:
        table.notes.append(f"sensors that have no readings yet: {len(unknown):,}, such as {min(unknown)!r}")
    return manifest


def add_street_names(manifest: Manifest, street_names: dict[str, str]) -> Manifest:
    """Return `manifest` with `street_names`, whose sensors take the site's spelling."""
    spelling = {casefold_name(variable.sensor): variable.sensor for variable in manifest.variables}
    respelled = {spelling.get(casefold_name(sensor), sensor): name for sensor, name in street_names.items()}
    return replace(manifest, street_names=manifest.street_names | respelled)


def _read_sensor_list(
    table: Table, find_sensor: Callable[[str], str | None]
) -> tuple[dict[str, SensorLocation], dict[str, str]]:
    """Return the locations and the street names in `table`, by sensor. It may lack either."""
    if not table.has_header and not table.get_column("lat"):
        infer_unnamed_coordinates(table)
    if not table.get_column("sensor"):
        # The column that names most of the site's sensors is the key, whatever its heading.
        named = [*rank_identifiers(table), *filter(None, [table.find_column(["name", "variable", ""])])]
        counts = {c: sum(map(bool, map(find_sensor, c.labels))) for c in named + table.get_columns("")}
        if not counts or not (named or any(counts.values())):
            raise table.create_error("no column names the sensors of the positions; pass --sensor-column")
        max(counts, key=counts.__getitem__).role = "sensor"
    for column in () if table.get_column("street") else find_street_columns(table.get_columns("")):
        column.role = "street"
    table.ignore_columns(table.get_columns(""), "not a position")
    for column in table.get_columns("sensor"):
        table.skip_rows(column.match_rows(lambda name: not name or _is_total(name)), "total, or no sensor")
    if not table.row_count:
        return {}, {}
    keys, key_codes = build_keys(table, "")
    sensors, codes = [key.sensor for key in keys], np.asarray(key_codes)
    has_only_streets = table.get_column("street") and not table.get_column(*POSITION_ROLES)
    locations = {} if has_only_streets else read_locations(table, sensors, codes)
    return locations, read_street_names(table, sensors, codes)


def _is_total(name: str) -> bool:
    """Return whether `name` is only summary words, so that "Max Planck Street" does not match."""
    return bool(SUMMARY_LABEL.fullmatch(name) and SUMMARY_LABEL.fullmatch(word := name.split()[-1])) and (
        word.rstrip(":").isalpha()
    )


def _merge_events(manifest: Manifest, imported: list[Event], table: Table) -> tuple[Event, ...]:
    events = {event.id: event for event in manifest.events}
    spelling = {casefold_name(text): text for e in manifest.events for text in (e.cause, e.intervention)}
    for event in imported:
        old = events.get(event.id, event)
        if abs(old.start_s - event.start_s) > MAX_START_SHIFT_S:  # e.g. ids that restart monthly
            title = next((column.title for column in table.get_columns("id")), "id")
            raise table.create_error(
                f"id {event.id!r} already belongs to an event at {manifest.grid.format(old.start_s)}; "
                f"pass --ignore {title!r} to keep both"
            )
        cause = spelling.setdefault(casefold_name(event.cause), event.cause)
        intervention = spelling.setdefault(casefold_name(event.intervention), event.intervention)
        fields = asdict(replace(event, cause=cause, intervention=intervention))
        events[event.id] = replace(old, **{k: v for k, v in fields.items() if v not in (None, "", ())})
    return tuple(events.values())
