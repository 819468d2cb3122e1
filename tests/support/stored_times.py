"""Writes the sources of travel times: a table, and the directory of a node or an office."""

from roadword.node.daemon.storage.snapshot_store import SnapshotStore
from roadword.node.exports.passive_node import PassiveNode
from roadword.node.gossip.reports import Report
from roadword.node.gossip.timestamp import Timestamp
from roadword.node.settings import NodeSettings


def write_times_file(path, roads, times_s):
    """Write `times_s`, which are by segment index, to `path`."""
    rows = (f"{roads.ids[segment]:016x},{time_s}\n" for segment, time_s in times_s.items())
    path.write_text("segment_id,travel_time_s\n" + "".join(rows))
    return path


def store_measurements(directory, roads, learned=(), reported=()):
    """Store a node in `directory`. The other arguments have tuples of a Unix time, a segment and seconds.

    The node has learned typical times from `learned`, and has received `reported` from other vehicles.
    """
    node = PassiveNode(roads, NodeSettings(), 0)
    for number, (utc_s, segment, travel_s) in enumerate([*learned, *reported], 1):
        node.handle_timer(now := Timestamp(number, 1000 * utc_s))
        report = Report(number, roads.ids.item(segment), utc_s, round(10 * travel_s))
        if number <= len(learned):
            node.estimator.confirm_report(report, segment)
        else:
            node.estimator.add_report(report, segment, utc_s)
    (directory / "state").mkdir(parents=True, exist_ok=True)
    (directory / "roadword.toml").touch()
    store = SnapshotStore(directory / "state/node.sqlite")
    assert store.save(node.create_snapshot(now), final=True)
    store.close()
    return directory
