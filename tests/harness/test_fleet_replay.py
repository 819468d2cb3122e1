from collections import Counter

from roadword.harness.bench.matching import compute_errors_m, match_drive, open_drive
from roadword.harness.fleet_replay import replay_fleet
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.replay.traces import Trace, read_traces
from roadword.node.roads.position import GpsFix
from roadword.node.roads.routing import Router
from roadword.node.roads.sketch import sketch_map, to_lon_lat
from roadword.node.roads.sources import open_map


def test_only_vehicles_in_range_exchange_frames():
    router = Router(sketch_map({n: (200 * n, 0) for n in range(8)}, two_way=[range(8)]))

    def count_deliveries(offset_s):
        traces = [
            Trace(
                "", [((start_s + s) * 1000, GpsFix(*to_lon_lat((10 * s, 0))[::-1])) for s in range(130)], None
            )
            for start_s in (1_773_576_000, 1_773_576_000 + offset_s)
        ]
        return replay_fleet(traces, router, load_policy("paper"))["frames_delivered"]

    assert count_deliveries(10) > 0
    assert count_deliveries(60) == count_deliveries(30 * 86_400) == 0


def test_real_drives_match_their_true_routes(data):
    drives = [open_drive(gpx) for gpx in sorted(data.glob("drives/drive*.gpx"))]
    (missed_m, true_m), (wrong_m, matched_m) = sum(
        compute_errors_m(match_drive(roads, trace), truth) for roads, trace, truth in drives
    )
    assert len(drives) == 14 and missed_m <= 0.01 * true_m and wrong_m <= 0.01 * matched_m


def test_chicago_shuttle_stops_are_not_reported_as_congestion(data):
    traces = read_traces(data / "drives/chicago_shuttles.csv.gz", Counter())
    router = Router(open_map(data / "maps/chicago_downtown.graphml.gz"))
    totals = replay_fleet(traces, router, load_policy("paper"))
    assert len(traces) == 889 and totals["traversals"] > 15_000 and totals["frames_delivered"] > 0
    assert totals["jams"] < 0.005 * totals["traversals"]
