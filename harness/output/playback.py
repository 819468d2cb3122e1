"""Encodes the roads and the recorded frames for the report's player."""

from importlib.resources import files
from typing import Any

import numpy as np

from roadword.harness.output.delta_encoding import encode_table
from roadword.harness.results import Experiment, PlaybackFrame
from roadword.node.roads.network import Floats, Indices, RoadMap, RoadType

POSITION_STEP_M = 3  # less than a vehicle's length
AWARENESS_LEVELS = 50
MAX_LINKS_PER_FRAME = 150  # more would obscure the map
MAP_ASSETS = ("vendor/leaflet.LICENSE", "vendor/leaflet.js", "vendor/leaflet.css", "map.js", "map.css")


def encode_playback(experiment: Experiment) -> dict[str, Any] | None:
    """Return the player's `data` and the map component's `assets`, or None if no run was recorded."""
    runs = {run.policy: run for run in experiment.runs if run.playback}
    if not runs:
        return None
    roads = experiment.roads
    segments = _deduplicate_directions(roads)
    # The vehicles of a SUMO configuration or a trace also use roads outside the largest connected component.
    has_sumo_demand = experiment.scenario.get("sumo", {}).get("config") or experiment.scenario.get("traces")
    points_m, _ = _project_segments(roads, segments if has_sumo_demand else roads.largest_component)
    congested = np.unique(
        np.concatenate([frame.congested_segments for run in runs.values() for frame in run.playback])
    )
    data = {
        "positionStepM": POSITION_STEP_M,
        "awarenessLevels": AWARENESS_LEVELS,
        "vehicleCount": experiment.runs[0].vehicles,  # the remaining nodes are roadside units
        "hasRoadsideUnits": any(
            len(run.playback[0].awareness_by_node) > run.vehicles for run in runs.values()
        ),
        "bounds": [*points_m.min(axis=0).round().tolist(), *points_m.max(axis=0).round().tolist()],
        "roads": {
            road_type.name.lower(): _encode_lines(roads, segments[roads.road_type[segments] == road_type])
            for road_type in RoadType
        },
        "congestedLines": _encode_lines(roads, congested),
        "runs": [
            {"policy": policy, "description": description} | _encode_frames(runs[policy].playback, congested)
            for policy, description in experiment.descriptions.items()
            if policy in runs
        ],
    }
    directory = files("roadword.node.daemon.web") / "assets"
    return {"data": data, "assets": {name: (directory / name).read_text("utf-8") for name in MAP_ASSETS}}


def _encode_frames(frames: list[PlaybackFrame], congested_segments: Indices) -> dict[str, Any]:
    """Encode `frames`. A segment's state is 0 in free flow, and otherwise 1 plus its awareness level."""
    segment_states = np.zeros((len(frames), len(congested_segments)), np.float32)
    for row, frame in zip(segment_states, frames, strict=True):
        row[np.searchsorted(congested_segments, frame.congested_segments)] = (
            1 + frame.awareness_by_segment * AWARENESS_LEVELS
        )
    links = [frame.links[:: len(frame.links) // (MAX_LINKS_PER_FRAME + 1) + 1] for frame in frames]
    tables = {
        "positions": [frame.positions_m / POSITION_STEP_M for frame in frames],
        "nodeAwareness": np.nan_to_num([frame.awareness_by_node * AWARENESS_LEVELS for frame in frames]),
        "inCongestion": [frame.is_in_congestion for frame in frames],
        "segmentStates": segment_states,
        "links": np.concatenate(links),
        "linkStarts": np.cumsum([0, *map(len, links)]),
    }
    return {
        "times": [int(frame.time_s) for frame in frames],
        "receivedCounts": [len(frame.links) for frame in frames],
        # Computed before quantization, which would bias a small mean.
        "meanAwareness": [
            round(float(frame.awareness_by_segment.mean()), 3) if len(frame.congested_segments) else None
            for frame in frames
        ],
        "tables": {name: encode_table(np.asarray(table)) for name, table in tables.items()},
    }


def _deduplicate_directions(roads: RoadMap) -> Indices:
    """Return the segments of `roads`, with one direction of each two-way road."""
    junctions = np.sort([roads.start_junction, roads.end_junction], axis=0)
    keys = np.vstack([junctions, roads.length_m.round().astype(np.int64)])
    return np.sort(np.unique(keys, axis=1, return_index=True)[1]).astype(np.int32)


def _project_segments(roads: RoadMap, segments: Indices) -> tuple[Floats, Indices]:
    """Return the concatenated points of `segments` in metres, and the start row of each segment."""
    point_counts = np.diff(roads.point_starts)[segments]
    starts = np.concatenate([[0], np.cumsum(point_counts)]).astype(np.int32)
    rows = np.arange(starts[-1]) + np.repeat(roads.point_starts[segments] - starts[:-1], point_counts)
    return roads.project(roads.points[rows]), starts


def _encode_lines(roads: RoadMap, segments: Indices) -> dict[str, Any]:
    points_m, starts = _project_segments(roads, segments)
    return {"points": encode_table(points_m), "starts": encode_table(starts)}
