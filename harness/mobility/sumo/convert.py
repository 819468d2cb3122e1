"""Converts a road map to a SUMO network with netconvert."""

import subprocess
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import sumo

from roadword.harness.mobility.sumo.cache import get_cached_file
from roadword.harness.mobility.sumo.libsumo_session import find_first_error
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.network import Floats, RoadMap, RoadType

LANE_COUNTS = {RoadType.MOTORWAY: 3, RoadType.TRUNK: 2, RoadType.PRIMARY: 2, RoadType.SECONDARY: 2}
RAMP_PRIORITY = RoadType.STREET - RoadType.TERTIARY
MAX_COSINE = 0.7  # between the headings of two roads that cross
NETCONVERT_OPTIONS = (
    *("--offset.disable-normalization", "--no-warnings", "--tls.join"),
    *("--xml-validation", "never"),
)


def build_edge_names(roads: RoadMap) -> list[tuple[str, ...]]:
    """Return each segment's edge ids. SUMO has no self-loops, so a loop is split into two edges."""
    loops = (roads.start_junction == roads.end_junction).tolist()
    return [(f"{index}", f"{index}b") if loop else (f"{index}",) for index, loop in enumerate(loops)]


def convert_map(roads: RoadMap, signals: bool) -> Path:
    """Return the path of the network for `roads`, in the coordinates of `roads.project`."""
    documents = _build_plain_xml(roads, find_signalled_junctions(roads) if signals else set())
    inputs = [text.encode() for text in (*documents.values(), *NETCONVERT_OPTIONS)]
    return get_cached_file(inputs, ".net.xml", lambda: _run_netconvert(documents))


def find_signalled_junctions(roads: RoadMap) -> set[int]:
    """Return the junctions where two main roads cross or a ramp meets one, since a map has no signals."""
    points_m, ends = roads.project(roads.points) @ np.array([1, 1j]), roads.point_starts[1:]
    headings = np.angle(points_m[ends - 1] - points_m[ends - 2])
    incoming: defaultdict[int, list[int]] = defaultdict(list)
    for segment in np.flatnonzero(roads.road_type < RoadType.STREET).tolist():
        incoming[roads.end_junction.item(segment)].append(segment)
    crossings = {
        junction
        for junction, segments in incoming.items()
        if (roads.road_type[segments] != RoadType.RAMP).any()
        and any(abs(np.cos(headings[a] - headings[b])) < MAX_COSINE for a, b in combinations(segments, 2))
    }
    motorway = roads.road_type == RoadType.MOTORWAY
    return crossings - {*roads.start_junction[motorway].tolist(), *roads.end_junction[motorway].tolist()}


def _build_plain_xml(roads: RoadMap, signalled: set[int]) -> dict[str, str]:
    nodes: dict[object, str] = {}
    edges, connections = [], []
    names = build_edge_names(roads)
    for segment, edge_ids in enumerate(names):
        shape_m = roads.project(roads.get_shape(segment))
        start, end = roads.start_junction.item(segment), roads.end_junction.item(segment)
        spans: list[tuple[object, object, Floats]] = [(start, end, shape_m)]
        if len(edge_ids) > 1:
            half = len(shape_m) // 2
            spans = [(start, f"m{segment}", shape_m[: half + 1]), (f"m{segment}", end, shape_m[half:])]
            connections.append(f'<connection from="{edge_ids[0]}" to="{edge_ids[1]}"/>')
        kind = RoadType(roads.road_type.item(segment))
        priority = RAMP_PRIORITY if kind == RoadType.RAMP else RoadType.STREET - kind
        speed_mps = roads.length_m.item(segment) / roads.free_flow_s.item(segment)
        for name, (tail, head, points_m) in zip(edge_ids, spans, strict=True):
            for node, (x, y) in (tail, points_m[0]), (head, points_m[-1]):
                control = "traffic_light" if node in signalled else "priority"
                nodes[node] = f'<node id="{node}" x="{x:.2f}" y="{y:.2f}" type="{control}"/>'
            shape = " ".join(f"{x:.2f},{y:.2f}" for x, y in points_m.tolist())
            edges.append(
                f'<edge id="{name}" from="{tail}" to="{head}" priority="{priority + 1}" '
                f'numLanes="{LANE_COUNTS.get(kind, 1)}" speed="{speed_mps:.2f}" shape="{shape}"/>'
            )
        # A connection without a target prevents netconvert from inferring connections.
        attributes = [f' to="{names[target][0]}"' for target in roads.get_successors(segment).tolist()] or [
            ""
        ]
        connections += [f'<connection from="{edge_ids[-1]}"{attribute}/>' for attribute in attributes]
    elements = {"node": list(nodes.values()), "edge": edges, "connection": connections}
    return {kind: "\n".join([f"<{kind}s>", *lines, f"</{kind}s>"]) for kind, lines in elements.items()}


def _run_netconvert(documents: dict[str, str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="roadword-sumo-") as directory:
        command = [str(Path(sumo.SUMO_HOME, "bin", "netconvert")), *NETCONVERT_OPTIONS, "-o", "net.xml"]
        for kind, text in documents.items():
            Path(directory, f"{kind}.xml").write_text(text)
            command += [f"--{kind}-files", f"{kind}.xml"]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
        if result.returncode:
            cause = find_first_error(result.stderr) or f"exit status {result.returncode}"
            raise RoadwordError(f"netconvert could not convert the map: {cause}")
        return Path(directory, "net.xml").read_bytes()
