"""Checks random trips against Valhalla: `python -m roadword.harness.scoring.legal_routes FILE...`."""

import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import click
import numpy as np

from roadword.harness.scoring.legal_routes.comparison import Comparison, Difference
from roadword.harness.scoring.legal_routes.edge_index import EdgeIndex
from roadword.harness.scoring.legal_routes.reference import ReferenceRouter
from roadword.node.roads.access import PROFILES
from roadword.node.roads.sources import open_map
from roadword.node.roads.vehicle_router import create_router

OUTCOMES = BOTH, NEITHER, ONLY_VALHALLA, ONLY_ROADWORD, FORBIDDEN = (
    "both",
    "neither",
    "only Valhalla",
    "only Roadword",
    "forbidden by Valhalla",
)


def sample_trips(index: EdgeIndex, trip_count: int, seed: int) -> list[list[int]]:
    """Return pairs of edges, each the longest of a random segment of any kind."""
    rng, starts = np.random.default_rng(seed), index.roads.point_starts
    pairs = (rng.choice(len(index.roads), 2, replace=False) for _ in range(trip_count))
    return [
        [
            int(starts[segment] + index.lengths_m[starts[segment] : starts[segment + 1]].argmax())
            for segment in pair
        ]
        for pair in pairs
    ]


def compare_trip(comparison: Comparison, start: int, goal: int) -> tuple[str, Difference | None]:
    """Return the outcome of the trip between the edges `start` and `goal`, and the cause of a difference."""
    plan = comparison.plan_trip(start, goal)
    violation = plan and next(comparison.iter_violations(plan), None)
    if plan and not violation:
        return BOTH, None
    path = comparison.find_reference_path(start, goal)
    if violation:
        return ONLY_ROADWORD if path is None else FORBIDDEN, violation
    if path is None:
        return NEITHER, None
    return ONLY_VALHALLA, comparison.explain_reference_path(start, goal, path)


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--trips", "trip_count", default=500, show_default=True, help="For each map and profile.")
@click.option(
    "--profile", "profiles", multiple=True, default=list(PROFILES), type=click.Choice(list(PROFILES))
)
@click.option("--seed", default=0, show_default=True)
def main(files: tuple[Path, ...], trip_count: int, profiles: tuple[str, ...], seed: int) -> None:
    """Route random trips on the OpenStreetMap FILES, and list each difference from Valhalla by cause."""
    for file in files:
        with tempfile.TemporaryDirectory() as directory:
            index, reference = EdgeIndex(open_map(file), file), ReferenceRouter(file, Path(directory))
            for profile in profiles:
                comparison = Comparison(index, create_router(index.roads, profile), reference)
                counts: Counter[str] = Counter()
                causes: defaultdict[tuple[str, str], list[Difference]] = defaultdict(list)
                for trip in sample_trips(index, trip_count, seed):
                    outcome, difference = compare_trip(comparison, *trip)
                    counts[outcome] += 1
                    if difference:
                        causes[outcome, difference.cause].append(difference)
                click.echo(
                    f"{file.name}, {profile}: " + ", ".join(f"{counts[name]} {name}" for name in OUTCOMES)
                )
                for (outcome, cause), (example, *others) in sorted(causes.items()):
                    click.echo(
                        f"  {len(others) + 1:>4} {outcome}: {cause}, at {example.lat:.6f},{example.lon:.6f}"
                    )


if __name__ == "__main__":
    main()
