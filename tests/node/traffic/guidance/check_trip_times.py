"""Prints how often real travel times are within the interval of `roadword route` without `--times`.

Usage: python check_trip_times.py DATA_DIRECTORY
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from roadword.node.roads.matching.geometry import get_geometry
from roadword.node.roads.matching.route import match_route
from roadword.node.roads.routing import Router
from roadword.node.roads.sources import open_map
from roadword.node.roads.vehicle_router import Span
from roadword.node.traffic.guidance.trip_time import predict_trip_time


def iter_shuttle_trips(roads, path):
    """Yield the spans and the duration of each trip that matches one path, within 10% of its length."""
    geometry, table = get_geometry(roads), pyarrow.csv.read_csv(path)
    trips, times_s, lats, lons = (table[name].to_numpy() for name in ("trip", "t", "lat", "lon"))
    for trip in np.unique(trips):
        rows = trips == trip
        points = list(map(geometry.project_position, lats[rows].tolist(), lons[rows].tolist(), strict=True))
        paths = match_route(geometry, zip((1000 * times_s[rows]).astype(int).tolist(), points, strict=True))
        if len(paths) == 1:
            spans = [Span(segment, 0, roads.length_m.item(segment)) for segment in paths[0].segments]
            spans[0] = spans[0]._replace(from_m=paths[0].from_m)
            spans[-1] = spans[-1]._replace(to_m=paths[0].to_m)
            if abs(sum(span.to_m - span.from_m for span in spans) / np.abs(np.diff(points)).sum() - 1) <= 0.1:
                yield spans, np.ptp(times_s[rows])


def iter_random_trips(roads, path, count=1000):
    """Yield the spans of random routes, and the sum of their measured times at a random moment."""
    table, router, generator = pyarrow.parquet.read_table(path), Router(roads), np.random.default_rng(1)
    times_s = np.column_stack([table[f"{segment_id:016x}"].to_numpy() for segment_id in roads.ids.tolist()])
    for start, goal in generator.choice(roads.largest_component, (count, 2)).tolist():
        route = router.find_route(roads.free_flow_s, start, goal)
        spans = [Span(segment, 0, roads.length_m.item(segment)) for segment in route]
        yield spans, times_s[generator.integers(len(times_s)), route].sum()


def print_coverage(name, roads, trips):
    counts, ratios = Counter(), []
    for spans, actual_s in trips:
        time = predict_trip_time(roads, spans, roads.free_flow_s, np.zeros(len(roads), bool))
        counts[
            "early" if actual_s < time.earliest_s else "late" if actual_s > time.latest_s else "within"
        ] += 1
        ratios.append(actual_s / time.expected_s)
    fractions = ", ".join(f"{count / len(ratios):.1%} {key}" for key, count in sorted(counts.items()))
    print(f"{name}: {len(ratios)} trips, {fractions}; mean of actual over expected {np.mean(ratios):.2f}")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    chicago = open_map(data / "maps/chicago_downtown.graphml.gz")
    print_coverage("Chicago", chicago, iter_shuttle_trips(chicago, data / "drives/chicago_shuttles.csv.gz"))
    aarhus = open_map(data / "measured/aarhus.graphml.gz")
    print_coverage("Aarhus", aarhus, iter_random_trips(aarhus, data / "measured/aarhus.parquet"))
