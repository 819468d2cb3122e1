"""Reads a fleet's tracks from a file or a directory of GPS traces or FCD output."""

import math
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from roadword.harness.demand import file_kinds
from roadword.harness.demand.drives import (
    MAX_ELAPSED_MS,
    MAX_GAP_MS,
    UNDATED_ORIGIN_MS,
    RecordedFleet,
    Track,
    split_drives,
)
from roadword.harness.demand.fcd import read_fcd
from roadword.harness.demand.input_files import get_file_versions, list_trace_files, load_optional_schema
from roadword.harness.scenario import Traces
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema
from roadword.node.replay.traces import read_traces
from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.network import RoadMap
from roadword.node.traffic.parameters import MeasurementParameters


def load_recorded_fleet(settings: Traces, roads: RoadMap, map_file: str | None) -> RecordedFleet:
    """Return the drives in `settings.file`. They are read again only if a file has changed."""
    files = Traces(settings.file, schema=settings.schema)
    return _read_cached(files, roads, map_file, get_file_versions(files))


@lru_cache(maxsize=1)
def _read_cached(settings: Traces, roads: RoadMap, map_file: str | None, versions: object) -> RecordedFleet:
    schema, skipped, notes = load_optional_schema(settings.schema), Counter[str](), list[str]()
    tracks: defaultdict[str, list[Track]] = defaultdict(list)  # by vehicle name
    for path in list_trace_files(settings):
        with file_kinds.redirect_table_options():
            kind = file_kinds.identify_file(path, schema)
            if kind == file_kinds.EMPTY and str(path) != settings.file:
                skipped["empty file"] += 1
            elif kind in (file_kinds.FCD, file_kinds.FCD_TABLE):
                for name, track in read_fcd(path, kind == file_kinds.FCD_TABLE, roads, map_file).items():
                    tracks[name].append(track)
            else:
                for name, track in _read_gps_file(path, kind, schema, roads, skipped, notes).items():
                    tracks[name].append(track)
    merged = [track for parts in tracks.values() for track in _merge_tracks(parts)]
    if merged and max(track.times_ms[-1] for track in merged) < MAX_ELAPSED_MS:
        merged = [track._replace(times_ms=track.times_ms + UNDATED_ORIGIN_MS) for track in merged]
    geometry = get_geometry(roads)
    vehicles = [drives for track in merged if (drives := list(split_drives(track, geometry)))]
    if not vehicles:
        cause = f"no vehicle has two fixes within {MAX_GAP_MS // 1000} s" if merged else "no GPS fixes"
        raise RoadwordError(f"{settings.file}: {cause}")
    # A canonical order makes a run independent of the files' names and row order.
    vehicles.sort(key=lambda drives: (drives[0].times_ms[0], *drives[0].fixes[:2, :2].flat))
    if +skipped:
        notes.append("skipped " + ", ".join(f"{k.replace('_', ' ')}: {n:,}" for k, n in (+skipped).items()))
    interval_ms = np.median(np.concatenate([np.diff(d.times_ms) for drives in vehicles for d in drives]))
    if interval_ms > (max_gap_ms := MeasurementParameters().max_gap_ms):
        notes.append(
            f"fixes are typically {interval_ms / 1000:g} s apart, and a node measures no travel time over a "
            f"gap above {max_gap_ms / 1000:g} s"
        )
    return RecordedFleet(vehicles, [f"{settings.file}: {note}" for note in dict.fromkeys(notes)])


def _read_gps_file(
    path: Path,
    kind: file_kinds.FileKind | None,
    schema: Schema,
    roads: RoadMap,
    skipped: Counter[str],
    notes: list[str],
) -> dict[str, Track]:
    """Return the tracks in `path` by vehicle name, or by the path if the file names no vehicle."""
    kind_error = kind and file_kinds.create_kind_error(path, kind, "a GPS trace or SUMO's FCD output")
    is_uncertain = kind in (file_kinds.ZONES, file_kinds.TIME_SERIES)  # the trace reader infers more columns
    if kind_error and kind not in file_kinds.TRACE_KINDS and not (is_uncertain or schema.columns):
        raise kind_error
    try:
        traces = read_traces(path, skipped, schema, roads.bounds)
    except RoadwordError as error:
        if kind_error and is_uncertain and "with --schema" in str(error):
            raise RoadwordError(f"{kind_error}; or state the columns time, lat and lon in --schema") from None
        raise
    tracks = {}
    for trace in traces:
        notes += trace.notes
        fixes = [(f.lat, f.lon, math.nan if f.speed_mps is None else f.speed_mps) for _, f in trace.fixes]
        if fixes:
            name = trace.name.removeprefix(path.name).strip() or str(path)
            tracks[name] = Track(np.array([time_ms for time_ms, _ in trace.fixes]), np.array(fixes))
    return tracks


def _merge_tracks(parts: list[Track]) -> list[Track]:
    """Concatenate `parts`, which have one name, unless an overlap shows that they are different vehicles."""
    parts = sorted(parts, key=lambda part: part.times_ms[0])
    if any(before.times_ms[-1] > after.times_ms[0] for before, after in pairwise(parts)):
        return parts
    return [Track(np.concatenate([p.times_ms for p in parts]), np.concatenate([p.fixes for p in parts]))]
