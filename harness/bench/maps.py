"""Benchmarks of map building, loading and routing."""

import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from roadword.harness.bench.daemon.daemon_fixture import ROADWORD_COMMAND
from roadword.harness.bench.timing import Timing, measure_best_s
from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map
from roadword.node.roads.network import RoadMap
from roadword.node.roads.routing import Router
from roadword.node.roads.source_ids import decode_source_ids
from roadword.node.roads.sources import open_map
from roadword.node.roads.streets import get_streets
from roadword.node.roads.vehicle_router import RoadPoint, create_router

ROUTE_COUNT = 30
NETCONVERT_ARGS = ("--keep-edges.by-vclass", "passenger", "--no-internal-links", "--xml-validation", "never")


def run(data: Path | None) -> Iterator[Timing]:
    """Yield timings for the generated city, and for each map in `data`/maps."""
    yield _measure_routing("generated city", generate_city())
    for source in sorted(data.glob("maps/*")) if data else []:
        name, roads = source.name.partition(".")[0], open_map(source)
        build_s = measure_best_s(partial(open_map, source), 1)
        yield Timing(f"build {name}", build_s, "s", note=f"{len(roads):,} segments")
        with tempfile.TemporaryDirectory() as directory:
            map_path = Path(directory, "built.map")
            save_map(roads, map_path)
            yield Timing(f"load {name}", measure_best_s(partial(open_map, map_path)), "s")
        yield _measure_routing(name, roads.get_main_roads())
        yield from _measure_legal_routing(name, roads)
        if source.name.endswith((".osm", ".osm.gz")) and find_spec("sumo"):
            yield _compare_with_netconvert(name, source.resolve())


def _compare_with_netconvert(name: str, source: Path) -> Timing:
    """Time both importers as processes. netconvert reads only XML, and also computes lanes and signals."""
    import sumo

    roadword = [*ROADWORD_COMMAND, "map", "build", str(source), "-o", "built.map"]
    netconvert = [f"{sumo.SUMO_HOME}/bin/netconvert", "--osm-files", str(source), *NETCONVERT_ARGS]
    with tempfile.TemporaryDirectory() as directory:
        execute = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        roadword_s, peer_s = (measure_best_s(partial(execute, argv), 2) for argv in (roadword, netconvert))
    return Timing(f"roadword map build, {name}", roadword_s, "s", "netconvert", peer_s)


def _measure_legal_routing(name: str, roads: RoadMap) -> Iterator[Timing]:
    profile = "car" if roads.missing_tags else "truck"
    create_s = measure_best_s(partial(create_router, roads, profile))
    yield Timing(f"create a {profile} router on {name}", create_s * 1e3, "ms")
    router, rng = create_router(roads, profile), np.random.default_rng(0)
    trips = [
        (RoadPoint(a), [RoadPoint(b)])
        for a, b in rng.choice(roads.largest_component, (ROUTE_COUNT, 2)).tolist()
    ]
    plan_s = measure_best_s(lambda: [router.plan_route(roads.free_flow_s, *trip) for trip in trips])
    yield Timing(f"legal {profile} route on {name}", plan_s / ROUTE_COUNT * 1e3, "ms")
    decode_s = measure_best_s(lambda: (get_streets(replace(roads)), decode_source_ids(roads)))
    yield Timing(f"decode the names and source ids of {name}", decode_s * 1e3, "ms")


def _measure_routing(name: str, roads: RoadMap) -> Timing:
    router = Router(roads)
    trips = np.random.default_rng(0).choice(roads.largest_component, (ROUTE_COUNT, 2)).tolist()
    roadword_s = measure_best_s(lambda: [router.find_route(roads.free_flow_s, *trip) for trip in trips])
    timing = Timing(f"route on {name}", roadword_s / ROUTE_COUNT * 1e3, "ms")
    if not find_spec("networkx"):
        return timing
    import networkx

    turn_graph = roads.build_turn_graph(roads.free_flow_s)
    graph = networkx.from_scipy_sparse_array(turn_graph, create_using=networkx.DiGraph)
    peer_s = measure_best_s(lambda: [networkx.bidirectional_dijkstra(graph, *trip) for trip in trips])
    return timing._replace(peer="networkx, bidirectional", peer_value=peer_s / ROUTE_COUNT * 1e3)
