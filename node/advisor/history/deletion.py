"""Deletes periods, variables or events from a site."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from roadword.node.advisor.history import store
from roadword.node.advisor.history.site import Site
from roadword.node.advisor.history.variables import Variable
from roadword.node.common.errors import RoadwordError


@dataclass
class DeletionSummary:
    """The numbers of items that a deletion removes."""

    values: int = 0
    variables: int = 0
    steps: int = 0
    events: int = 0


def delete_readings(
    directory: Path, patterns: Sequence[str], from_s: int | None, until_s: int | None, dry_run: bool = False
) -> DeletionSummary:
    """Delete the values from `from_s` to `until_s`, inclusive, of the variables that match `patterns`, or of
    all. Without a period, those variables are removed too. Empty steps at either end are removed.
    """
    Site(directory)  # the lock needs an existing directory
    with store.lock_for_writing(directory):
        site = Site(directory)
        grid, variables = site.grid, site.variables
        is_selected = _select_variables(variables, patterns)
        start = 0 if from_s is None else max(0, grid.step_at(from_s - 1) + 1)
        stop = grid.steps if until_s is None else max(0, grid.step_at(until_s) + 1)
        values = np.array(site.values())
        value_count = np.count_nonzero(~np.isnan(values[start:stop]) & is_selected)
        values[start:stop, is_selected] = np.nan
        if from_s is None and until_s is None:
            values = values[:, ~is_selected]
            variables = tuple(v for v, selected in zip(variables, is_selected, strict=True) if not selected)
        filled = np.flatnonzero(~np.isnan(values).all(axis=1))
        first, end = (int(filled[0]), int(filled[-1]) + 1) if len(filled) else (0, 0)
        removed_counts = len(site.variables) - len(variables), grid.steps - (end - first)
        summary = DeletionSummary(int(value_count), *removed_counts)
        if summary != DeletionSummary() and not dry_run:
            grid = replace(grid, start_s=grid.get_time_s(first), steps=end - first)
            width = 0 if summary.variables else site.manifest.width
            manifest = replace(site.manifest, grid=grid, variables=variables, width=width)
            store.rewrite_values(directory, manifest, values[first:end])
    return summary


def _select_variables(variables: Sequence[Variable], patterns: Sequence[str]) -> np.ndarray:
    """Return the mask of `variables` whose name or sensor equals, or else matches, one of `patterns`."""
    is_selected = np.full(len(variables), not patterns)
    for pattern in patterns:
        matches = [pattern == variable.name for variable in variables]
        if not any(matches):
            matches = [pattern == v.sensor or fnmatchcase(v.name, pattern) for v in variables]
        if not any(matches):
            raise RoadwordError(
                f"no variable or sensor matches {pattern!r}; `history info --json` lists them"
            )
        is_selected |= matches
    return is_selected


def delete_events(
    directory: Path, from_s: int | None, until_s: int | None, dry_run: bool = False
) -> DeletionSummary:
    """Delete the events that start from `from_s` to `until_s`, inclusive, with their revisions."""
    Site(directory)  # the lock needs an existing directory
    with store.lock_for_writing(directory):
        manifest, last_s = Site(directory).manifest, math.inf if until_s is None else until_s
        events = tuple(event for event in manifest.events if not (from_s or 0) <= event.start_s <= last_s)
        revisions = {e.id: manifest.revisions[e.id] for e in events if e.id in manifest.revisions}
        deleted = tuple(d for d in manifest.deleted_events if not (from_s or 0) <= d.event.start_s <= last_s)
        updated = replace(manifest, events=events, revisions=revisions, deleted_events=deleted)
        if updated != manifest and not dry_run:
            store.commit_manifest(directory, updated)
    return DeletionSummary(events=len(manifest.events) - len(events))
