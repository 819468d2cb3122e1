"""Summary statistics of a map."""

from collections import Counter
from typing import Any

import numpy as np

from roadword.node.roads.access import PROFILES, Access, compute_access, select_clauses
from roadword.node.roads.access_graph import decode_access_graph
from roadword.node.roads.network import RoadMap, RoadType
from roadword.node.roads.streets import get_streets


def _sum_restricted_km(roads: RoadMap) -> dict[str, dict[str, float]]:
    """Return, for each profile, the length of road with each restricted access at its strictest time."""
    if not (graph := decode_access_graph(roads)):
        return {}
    rule_km = (
        np.bincount(graph.rule, roads.length_m[graph.segment] * graph.compute_shares(), len(graph.rules))
        / 1000
    )
    result = {}
    for profile, vehicle in PROFILES.items():
        levels = [compute_access(select_clauses(rule, vehicle), lambda _: None)[1] for rule in graph.rules]
        level_km = np.bincount(levels, rule_km, len(Access)).tolist()
        result[str(profile)] = {level.name.lower(): round(level_km[level], 3) for level in Access if level}
    return result


def summarize_map(roads: RoadMap, dropped: Counter[str]) -> dict[str, Any]:
    """Return the JSON summary of `roads`, including the importer's `dropped` counts."""
    streets = get_streets(roads)
    return {
        "segments": len(roads),
        "highway_segments": int(roads.is_highway.sum()),
        "length_km": round(float(roads.length_m.sum()) / 1000, 3),
        "junctions": len(np.union1d(roads.start_junction, roads.end_junction)),
        "turns": len(roads.turns),
        "largest_part_segments": len(roads.largest_component),
        "road_types": {kind.name.lower(): int((roads.road_type == kind).sum()) for kind in RoadType},
        "street_names": len({streets.get_street(index).name for index in range(len(streets))} - {""}),
        "restricted_km": _sum_restricted_km(roads),
        "missing_tags": sorted(roads.missing_tags),
        "bounds": list(roads.bounds),
        "digest": roads.digest,
        "dropped": dict(dropped.most_common()),
    }
