"""Benchmark of map matching on real drives, compared with leuvenmapmatching."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.replay.route_file import build_route_features
from roadword.node.replay.traces import Trace, read_traces
from roadword.node.roads.network import Floats, RoadMap
from roadword.node.roads.sources import open_map
from roadword.node.traffic.measurement.gps_tracker import GpsTracker

MATCH_TOLERANCE_M = 1.0
SAMPLE_SPACING_M = 5.0


def run(data: Path | None) -> Iterator[Timing]:
    """Yield the time per fix and the route errors over the drives in `data`/drives."""
    drives = sorted(data.glob("drives/drive*.gpx")) if data else []
    if not drives:
        return
    has_peer = find_spec("leuvenmapmatching") is not None
    fix_count, roadword_s, peer_s = 0, 0.0, 0.0
    roadword_m, peer_m = np.zeros((2, 2, 2))
    for drive in drives:
        roads, trace, truth = open_drive(drive)
        fix_count += len(trace.fixes)
        roadword_s += measure_best_s(partial(_run_tracker, roads, trace), 1)  # one run, to include indexing
        roadword_m += compute_errors_m(match_drive(roads, trace), truth)
        if has_peer:
            route, elapsed_s = _run_leuven(roads, trace)
            peer_s += elapsed_s
            peer_m += compute_errors_m(route, truth)
    timings = [
        Timing("match and time a fix", roadword_s / fix_count * 1e6, "us", note=f"{len(drives)} drives"),
        Timing("true route missed", 100 * roadword_m[0, 0] / roadword_m[0, 1], "%"),
        Timing("own route wrong", 100 * roadword_m[1, 0] / roadword_m[1, 1], "%"),
    ]
    if not has_peer:
        yield from timings
        return
    peer_values = [peer_s / fix_count * 1e6, *(100 * peer_m[:, 0] / peer_m[:, 1])]
    for timing, value in zip(timings, peer_values, strict=True):
        yield timing._replace(peer="leuvenmapmatching", peer_value=value)


def open_drive(gpx_path: Path) -> tuple[RoadMap, Trace, list[Floats]]:
    """Return the map, the trace and the ground-truth route (in metres) of the drive `gpx_path`."""
    roads = open_map(gpx_path.with_suffix(".osm.gz"))
    truth = json.loads(gpx_path.with_suffix(".truth.geojson").read_bytes())["coordinates"]
    return roads, read_traces(gpx_path, Counter())[0], [roads.project(truth)]


def match_drive(roads: RoadMap, trace: Trace) -> list[Floats]:
    """Return the lines that `roadword replay --route` writes for `trace`, projected to metres."""
    features = build_route_features([trace], roads)
    return [roads.project(feature["geometry"]["coordinates"]) for feature in features]


def compute_errors_m(route: list[Floats], truth: list[Floats]) -> Floats:
    """Return [[missed, total], [wrong, total]] in metres, for `truth` and `route` respectively."""
    return np.array([_measure_unmatched_m(truth, route), _measure_unmatched_m(route, truth)])


def _measure_unmatched_m(lines: list[Floats], references: list[Floats]) -> tuple[float, float]:
    """Return the length of `lines` beyond `MATCH_TOLERANCE_M` of `references`, and their total length."""
    reference = shapely.MultiLineString([line.tolist() for line in references])
    shapely.prepare(reference)
    unmatched_m = total_m = 0.0
    for line in lines:
        points = shapely.get_coordinates(shapely.LineString(line).segmentize(SAMPLE_SPACING_M))
        lengths_m = np.hypot(*np.diff(points, axis=0).T)
        midpoints = shapely.points((points[1:] + points[:-1]) / 2)
        is_matched = shapely.dwithin(reference, midpoints, MATCH_TOLERANCE_M)
        unmatched_m, total_m = unmatched_m + lengths_m[~is_matched].sum(), total_m + lengths_m.sum()
    return unmatched_m, total_m


def _run_tracker(roads: RoadMap, trace: Trace) -> None:
    tracker = GpsTracker(roads)
    for utc_ms, fix in trace.fixes:
        tracker.update_fix(utc_ms, fix)
    tracker.flush()


def _run_leuven(roads: RoadMap, trace: Trace) -> tuple[list[Floats], float]:
    """Return leuvenmapmatching's route for the whole `trace`, and its run time without indexing."""
    from leuvenmapmatching.map.inmem import InMemMap
    from leuvenmapmatching.matcher.distance import DistanceMatcher

    logging.getLogger("be.kuleuven.cs.dtai.mapmatching").setLevel(logging.ERROR)
    positions_m, nodes = np.unique(roads.project(roads.points), axis=0, return_inverse=True)
    graph: dict[int, tuple[tuple[float, ...], list[int]]] = {
        node: (tuple(position), []) for node, position in enumerate(positions_m.tolist())
    }
    for first, end in pairwise(roads.point_starts.tolist()):
        for tail, head in pairwise(nodes.ravel()[first:end].tolist()):
            if tail != head:
                graph[tail][1].append(head)
    network = InMemMap("drive", use_latlon=False, use_rtree=True, index_edges=True, graph=graph)
    matcher = DistanceMatcher(
        network, max_dist=100, max_dist_init=2000, obs_noise=10, obs_noise_ne=20, max_lattice_width=5
    )
    points = list(map(tuple, roads.project([(fix.lon, fix.lat) for _, fix in trace.fixes]).tolist()))
    elapsed_s, edges = 0.0, set()
    while len(points) > 1:  # it stops when it loses the road, so restart from that fix
        elapsed_s += measure_best_s(partial(matcher.match, points), 1)
        states = matcher.lattice_best or []
        edges |= {(state.edge_m.l1, state.edge_m.l2) for state in states}
        points = points[states[-1].obs + 1 if states else 1 :]
    return [positions_m[list(edge)] for edge in edges], elapsed_s
