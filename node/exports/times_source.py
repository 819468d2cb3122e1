"""Reads a SOURCE of travel times: a table, a node's directory, or an office's."""

import sqlite3
import time
from dataclasses import replace
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings
from roadword.node.daemon.config import Paths, find_paths, read_config_tables
from roadword.node.daemon.storage.snapshot_store import read_snapshot
from roadword.node.exports.passive_node import PassiveNode
from roadword.node.exports.segment_times import SegmentTimes
from roadword.node.gossip.neighbour_table import MAX_SKEW_S
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.roads.network import RoadMap
from roadword.node.settings import NodeSettings
from roadword.node.snapshot import Snapshot

CONFIG_FILENAME = "roadword.toml"


def read_times(source: Path, roads: RoadMap, utc_s: int | None = None, typical: bool = False) -> SegmentTimes:
    """Return the live or `typical` times of `source` on `roads` at the Unix time `utc_s`, by default now.

    A table has one time for each segment, whatever `utc_s` and `typical` are. A node may be running.
    """
    if not is_node_source(source):
        from roadword.node.exports.times_file import read_times_file  # imports Arrow, which is slow

        return read_times_file(source, roads)
    node, unknown_count = restore_node(source, roads, int(time.time()) if utc_s is None else utc_s)
    return replace(
        node.get_typical_times() if typical else node.get_live_times(), unknown_count=unknown_count
    )


def is_node_source(source: Path) -> bool:
    """Return whether `source` is the directory, configuration or database of a node or an office."""
    return source.is_dir() or source.suffix in (".toml", ".sqlite")


def restore_node(source: Path, roads: RoadMap, utc_s: int) -> tuple[PassiveNode, int]:
    """Return the node stored in `source` as of `utc_s`, and its number of segments that `roads` lacks."""
    database, settings, has_gps = _locate_node(source)
    snapshot = _read_database(database)
    evidence = {key: x for key, x in snapshot.evidence.items() if x.time_s <= utc_s + MAX_SKEW_S}
    node = PassiveNode(roads, settings, 0)
    if has_gps:
        node.estimator.enable_intersection_delay_prior()
    node.restore_snapshot(snapshot._replace(reports=[], evidence=evidence, destination_id=None))
    node.handle_timer(Timestamp(0, 1000 * utc_s))
    stored_ids = node.estimator.typical.table.list_segment_ids()
    stored_ids.update(report.segment_id for report in evidence.values())
    return node, len(stored_ids - roads.index_of.keys())


def _locate_node(source: Path) -> tuple[Path, NodeSettings, bool]:
    """Return the database of `source`, its estimator's settings, and whether it has a GPS receiver."""
    if source.suffix == ".sqlite" and not source.is_dir():
        return source, NodeSettings(), False
    file = source / CONFIG_FILENAME if source.is_dir() else source
    if not file.exists() and (database := Paths(file, source, source).database).exists():
        return database, NodeSettings(), False
    if source.is_dir() and not file.exists():
        raise RoadwordError(
            f"{source}: no readable {CONFIG_FILENAME}, so not a node's or an office's directory"
        )
    values = read_config_tables(file)
    settings = convert_settings(values.get("node", {}), NodeSettings, f"{file}: node")
    position = values.get("position")
    is_fixed = isinstance(position, dict) and position.get("source") == "fixed"
    has_gps = "radio" in values and not is_fixed
    return find_paths(file, values).database, NodeSettings(traffic=settings.traffic), has_gps


def _read_database(path: Path) -> Snapshot:
    try:
        path.stat()  # unlike `exists`, it raises PermissionError
        snapshot = read_snapshot(path)
    except FileNotFoundError:
        snapshot = None
    except sqlite3.Error as error:
        raise RoadwordError(f"{path}: cannot read the database: {error}") from error
    if not snapshot:
        raise RoadwordError(
            f"{path}: no travel times are stored yet; run the node, or `roadword fleet serve`"
        )
    return snapshot
