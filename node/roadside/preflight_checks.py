"""The additional checks that `roadword check` runs on a roadside unit."""

import os
from typing import Protocol

from roadword.node.advisor.history import Site, store
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import Paths
from roadword.node.daemon.monitoring.preflight_checks import NonFatalCheckError
from roadword.node.roadside.config import RoadsideConfig
from roadword.node.roadside.ingest.history_writer import HistoryWriter
from roadword.node.roadside.readings import find_segment_by_name


class RoadsideDevice(Protocol):
    config: RoadsideConfig
    paths: Paths
    history_writer: HistoryWriter


def check_site(device: RoadsideDevice) -> str:
    """Check that the site directory of `device` is usable, and return a summary."""
    directory, config = device.history_writer.directory, device.config.site
    if not (directory / store.MANIFEST).exists():
        if directory.is_file():
            raise RoadwordError(f"{directory}: not a directory")
        if directory.exists():
            store.require_empty_directory(directory)
        return f"{directory} will be created, with steps of {config.step} in {config.timezone}"
    stored = Site(directory)
    if not os.access(directory, os.W_OK):
        raise NonFatalCheckError(f"cannot write in {directory}; readings will wait in the journal")
    return (
        f"{directory}, {len(stored.variables):,} variables, {stored.grid.steps:,} steps "
        f"of {stored.grid.step_s} s in {stored.grid.timezone}, up to {stored.manifest.limit_mb:g} MB"
    )


def check_sensors(device: RoadsideDevice) -> str:
    """Check that every sensor of `device` maps to segments, and return a summary."""
    ties, directory = device.history_writer.ties, device.history_writer.directory
    for sensor, names in device.config.overrides.items():
        if missing := [name for name in names if find_segment_by_name(ties.roads, name) is None]:
            raise NonFatalCheckError(
                f"the override of {sensor!r} names segment {missing[0]}, which is not on the map"
            )
    if (directory / store.MANIFEST).exists():
        ties.update((stored := Site(directory)).sensors, stored.places)
    lines = [
        f"\n  {entry['sensor']!r}: {entry['reason']}"
        + (f"; near {', '.join(entry['candidates'])}" if entry["candidates"] else "")
        for entry in ties.to_json()["unmatched"]
    ]
    if lines:
        raise NonFatalCheckError(
            f"{len(ties.tied):,} mapped to segments, {len(lines):,} unmatched:{''.join(lines)}"
        )
    return f"{len(ties.tied):,} mapped to segments"


def check_match(device: RoadsideDevice) -> str:
    """Check the site keys of `device` if `site.match` is set, and return a summary."""
    if not device.config.site.match:
        return "off"
    from roadword.node.roadside.controller.credentials import read_site_keys

    try:
        read_site_keys(device.paths)
    except RoadwordError as error:
        raise NonFatalCheckError(f"{error}; until then requests from other sites get no response") from error
    return "serves the other sites"
