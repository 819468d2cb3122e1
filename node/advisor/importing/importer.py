"""Imports files into a site atomically."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history import Site, Variable, store
from roadword.node.advisor.history.time_grid import DAY_S, Ints, TimeGrid, format_duration, validate_zone
from roadword.node.advisor.history.variables import Values, group_by_vehicle_count, mask_stale_values
from roadword.node.advisor.importing import merge
from roadword.node.advisor.importing.interval_inference import (
    DEFAULT_STEP_S,
    get_longest_series_s,
    infer_phase_s,
    infer_step_s,
    infer_zone,
)
from roadword.node.advisor.importing.key_attributes import KeyAttributes
from roadword.node.advisor.importing.metadata_import import add_metadata, add_street_names
from roadword.node.advisor.importing.options import ImportOptions
from roadword.node.advisor.importing.row_resolution import TimedRows, check_time_gaps, resolve_rows
from roadword.node.advisor.importing.schema_inference import infer_table_kind
from roadword.node.advisor.importing.series_keys import FEW_CORRECTIONS, MAX_CORRECTED_FRACTION
from roadword.node.advisor.importing.sources import FileReport, Source, open_sources
from roadword.node.advisor.importing.value_extraction import Readings, extract_readings
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema

MIN_SAMPLE_SIZE = 20  # readings needed to infer a file's step or identity
MAX_SCHEMAS = 100  # that a site remembers


@dataclass
class ImportSummary:
    """The counts of values, variables and events that an import changed, and its notes for the user."""

    changed: bool = False
    added: int = 0
    corrected: int = 0
    new_variables: int = 0
    new_events: int = 0
    notes: list[str] = field(default_factory=list)
    files: list[FileReport] = field(default_factory=list)


def import_files(
    files: Sequence[str | Path],
    directory: str | Path,
    options: ImportOptions | None = None,
    progress: Callable[[float], None] = lambda count: None,
) -> ImportSummary:
    """Import `files` into the site in `directory`, creating it if needed. `progress` receives a fraction.

    The files are parsed before the lock is taken, so that a daemon waits only for the merge.
    """
    directory, options = Path(directory), options or ImportOptions()
    if directory.exists() and not directory.is_dir():
        raise RoadwordError(f"{directory}: expected a site directory, found a file")
    site = Site(directory) if (directory / store.MANIFEST).exists() else None
    categorical = {variable.name for variable in site.variables if variable.categorical} if site else set()
    sources = open_sources(list(map(Path, files)), options, site.manifest.schemas if site else {})
    readings = []
    for count, source in enumerate(sources, 1):
        source.kind = source.kind or infer_table_kind(source.table)
        if source.kind == "readings":
            readings.append(extract_readings(source, options, categorical))
        progress(0.7 * count / len(files))
    if options.dry_run:
        return _apply_import(directory, sources, readings, options)
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with store.lock_for_writing(directory):
            return _apply_import(directory, sources, readings, options)
    except BaseException:
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise


def _apply_import(
    directory: Path, sources: list[Source], files: list[Readings], options: ImportOptions
) -> ImportSummary:
    result = ImportSummary()
    old, stored = _open_site(directory, files, options, result)

    def get_zone(source: Source) -> str:
        return validate_zone(source.table.schema.timezone or options.timezone or old.grid.timezone)

    new, values = replace(old, limit_mb=options.limit_mb or old.limit_mb), stored
    attributes = KeyAttributes(directory, old.variables)
    for file in files:
        attributes.record_readings(file)
    if files or options.limit_mb:
        rows = [resolve_rows(file, get_zone(file.source)) for file in files]
        new, values = _merge_readings(new, stored, rows, options, result)
    value_count = sum(file.source.rows_stored * len(file.measurements) for file in files)
    if attributes.unverified_error and result.corrected > max(
        FEW_CORRECTIONS, MAX_CORRECTED_FRACTION * value_count
    ):
        raise attributes.unverified_error
    new = replace(new, places=new.places | dict(item for file in files for item in file.locations.items()))
    new = add_street_names(new, dict(item for file in files for item in file.street_names.items()))
    schemas = dict(old.schemas)
    for source in sources:
        if source.kind != "readings":
            new = add_metadata(new, source, get_zone(source), options.cause)
        schemas[source.signature] = source.build_schema_to_remember()
        result.notes += [f"{source.table.path}: {note}" for note in source.table.notes]
        result.files.append(source.build_report())
    schemas = dict([item for item in schemas.items() if item[1] != Schema()][-MAX_SCHEMAS:])
    new = replace(new, variables=_retire_variables(new.variables, options.retire), schemas=schemas)
    result.new_variables = len(new.variables) - len(old.variables)
    result.new_events = len(new.events) - len(old.events)
    if result.new_variables and not any(variable.congested_when for variable in new.variables):
        result.notes.append("congestion detection needs a traffic quantity; import with --quantity")
    requantified = any(a.quantity != b.quantity for a, b in zip(old.variables, new.variables, strict=False))
    rewrite = any((result.added, result.corrected, result.new_variables, requantified, new.grid != old.grid))
    result.changed = (rewrite or new != old) and not options.dry_run
    if result.changed and rewrite:
        store.rewrite_values(directory, new, values)
    elif result.changed:
        store.commit_manifest(directory, new)
    if not options.dry_run:
        attributes.save_document()
    return result


def _open_site(
    directory: Path, files: list[Readings], options: ImportOptions, result: ImportSummary
) -> tuple[store.Manifest, Values]:
    """Return the manifest and values of the site in `directory`, or those of a new one for `files`."""
    zone = next(map(validate_zone, filter(None, (options.site_timezone, options.timezone))), None)
    if (directory / store.MANIFEST).exists():
        site = Site(directory)
        if options.step_s not in (None, site.grid.step_s):
            raise RoadwordError(
                f"{directory}: --step must be the site's, {format_duration(site.grid.step_s)}"
            )
        if zone not in (None, site.grid.timezone) and (
            options.site_timezone or (files and site.grid.timezone == "UTC")
        ):
            raise RoadwordError(
                f"{directory}: its time zone is fixed as {site.grid.timezone}; create a new site for {zone}"
            )
        return site.manifest, site.values()
    if directory.exists():
        store.require_empty_directory(directory)
    if not files and not options.dry_run:
        raise RoadwordError(f"{directory}: not a site yet; import readings first, or with these files")
    if not (zone := zone or next(filter(None, (file.table.schema.timezone for file in files)), None)):
        zone = infer_zone([file.times for file in files]) if files else "UTC"
        result.notes.append(f"--timezone is not set, so the site's time zone is {zone}")
    return store.Manifest(store.VERSION, TimeGrid(0, 0, 0, validate_zone(zone))), np.empty((0, 0), np.float32)


def _merge_readings(
    old: store.Manifest, stored: Values, files: list[TimedRows], options: ImportOptions, result: ImportSummary
) -> tuple[store.Manifest, Values]:
    """Return the manifest and values after merging `files` into `stored`, and update the counts
    in `result`.
    """
    if files and not options.allow_gap:
        check_time_gaps(files, old.grid)
    _rename_anonymous(files, old.variables)
    variables = list(old.variables)
    columns = [merge.add_variables(variables, file.readings) for file in files]
    grid = _compute_grid(old.grid, files, options) if files else old.grid
    excess = grid.steps - old.get_max_steps(old.get_width(len(variables)))
    if excess > 0:
        if not options.limit_mb:
            raise RoadwordError(
                f"{grid.format(grid.start_s)} to {grid.format(grid.end_s)} in steps of "
                f"{format_duration(grid.step_s)} exceeds the limit of {old.limit_mb:g} MB; check the times, "
                "or pass --limit-mb to evict the oldest steps"
            )
        evicted_count = min(old.grid.steps, old.grid.step_at(grid.get_time_s(excess))) if len(stored) else 0
        if evicted_count > 0:
            if grid.end_s > max(old.grid.end_s, time.time() + DAY_S):
                raise RoadwordError(
                    f"the future time {grid.format(grid.end_s)} would evict {evicted_count:,} stored steps "
                    f"at the limit of {old.limit_mb:g} MB; check the times"
                )
            old = store.record_eviction(old, evicted_count, "import")
        grid = replace(grid, start_s=grid.get_time_s(excess), steps=grid.steps - excess)
        result.notes.append(f"dropped the oldest {excess:,} steps, to stay within {old.limit_mb:g} MB")
    values = np.full((grid.steps, len(variables)), np.nan, np.float32, order="F")
    shift = grid.step_at(old.grid.start_s) if len(stored) else 0
    stored = stored[max(0, -shift) :]
    overlap = values[max(0, shift) :][: len(stored), : stored.shape[1]]
    for start in range(0, len(stored), 256):  # in blocks, as this transposes
        overlap[start : start + 256] = stored[start : start + 256]
    written = np.zeros_like(values, np.bool_) if len(files) > 1 else None
    for file, targets in zip(files, columns, strict=True):
        merge.write_readings(values, written, grid, variables, file, targets)
        if file.readings.is_anonymous and not options.name and targets[0][0] < stored.shape[1]:
            _check_same_series(file, stored[:, targets[0][0]], overlap[:, targets[0][0]])
    unmasked_count = values.size - int(np.count_nonzero(np.isnan(values)))
    mask_stale_values(values, group_by_vehicle_count(variables))
    result.added = values.size - int(np.count_nonzero(np.isnan(values)))
    if unmasked_count > result.added:
        result.notes.append(merge.format_stale_note(unmasked_count - result.added))
    for start in range(0, len(stored), 256):
        old_block, new_block = stored[start : start + 256], overlap[start : start + 256]
        result.corrected += _count_changes(old_block, new_block)
        result.added -= int(np.count_nonzero(~np.isnan(old_block) & ~np.isnan(new_block)))
    for column, variable in enumerate(variables):
        # A reading after the site's previous last step reactivates a retired variable.
        is_active = variable.retired and not np.isnan(values[max(0, shift) + len(stored) :, column]).all()
        is_retired = variable.retired and not is_active
        variables[column] = replace(variable, retired=is_retired)
    return replace(old, grid=grid, variables=tuple(variables)), values


def _compute_grid(old: TimeGrid, files: list[TimedRows], options: ImportOptions) -> TimeGrid:
    """Return the grid that covers both `old` and `files`."""
    series = [get_longest_series_s(file.times_s, file.codes, file.readings.key_codes) for file in files]
    file_steps_s = [infer_step_s(times_s) for times_s in series]
    step_s = old.step_s or options.step_s or min(filter(None, file_steps_s), default=DEFAULT_STEP_S)
    for file, times_s, file_step_s in zip(files, series, file_steps_s, strict=True):
        needs_step_option = len(times_s) >= MIN_SAMPLE_SIZE and not options.step_s
        if needs_step_option and file_step_s and file_step_s < step_s:
            raise file.readings.table.create_error(
                f"it has a reading every {format_duration(file_step_s)}, finer than the site's step; pass "
                f"--step {format_duration(step_s)} to average them, or start a site with this file"
            )
    if not old.steps:
        finest = [times_s for times_s, gap_s in zip(series, file_steps_s, strict=True) if gap_s == step_s]
        start_s = infer_phase_s(np.concatenate(finest), step_s) if finest else 0
        old = TimeGrid(start_s, step_s, 0, old.timezone)
    valid_steps = (old.ceil_to_steps(file.times_s[file.times_s >= 0]) for file in files)
    bounds = [bound for steps in valid_steps for bound in _get_bounds(steps)]
    bounds += [0, old.steps - 1] if old.steps else []
    return replace(old, start_s=old.get_time_s(min(bounds)), steps=max(bounds) - min(bounds) + 1)


def _get_bounds(numbers: Ints) -> tuple[int, int]:
    return int(numbers.min()), int(numbers.max())


def _rename_anonymous(files: list[TimedRows], existing: Sequence[Variable]) -> None:
    """Name each anonymous series after its file if their periods overlap; otherwise they form one series."""
    anonymous = [
        (f.readings, _get_bounds(f.times_s[f.times_s >= 0])) for f in files if f.readings.is_anonymous
    ]
    periods = sorted({file.table.stem: period for file, period in anonymous}.values())
    overlap = any(later[0] < earlier[1] for earlier, later in pairwise(periods))
    for file, _ in anonymous:
        if overlap or any(variable.name == file.table.stem for variable in existing):
            file.rename(file.table.stem)


def _count_changes(old_block: Values, new_block: Values) -> int:
    return int(np.count_nonzero((old_block != new_block) & ~np.isnan(old_block)))


def _check_same_series(file: TimedRows, old_block: Values, new_block: Values) -> None:
    if _count_changes(old_block, new_block) > max(MIN_SAMPLE_SIZE, len(file.times_s) // 10):
        name = file.readings.measurements[0].variables[0].name
        raise file.readings.table.create_error(
            f"it would overwrite {name!r}; confirm with --name {name}, or rename"
        )


def _retire_variables(variables: tuple[Variable, ...], names: Sequence[str]) -> tuple[Variable, ...]:
    for name in set(names) - {name for v in variables for name in (v.name, v.sensor) if name}:
        raise RoadwordError(f"cannot retire {name!r}: the site has no such sensor or variable")
    return tuple(replace(v, retired=True) if v.name in names or v.sensor in names else v for v in variables)
