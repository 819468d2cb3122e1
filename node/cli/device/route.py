"""`roadword route`: turn instructions between two points of a map."""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option, parse_point
from roadword.node.common.errors import RoadwordError
from roadword.node.roads.access import PROFILES

if TYPE_CHECKING:
    from roadword.node.roads.matching.geometry import Geometry

MAX_UNREPORTED_GAP_M = 50.0  # between a requested point and the route's end
_COORDINATES = re.compile(r"[-+\d.\s]+[,\s][-+\d.,\s]+")
_DIMENSION_TYPE = click.FloatRange(0, 1000)


@click.command()
@click.argument("source", metavar="MAP", type=FILE_TYPE)
@click.option(
    "--from", "origin_text", metavar="LAT,LON|STREET", required=True, help="Where the route starts."
)
@click.option(
    "--to",
    "destination_text",
    metavar="LAT,LON|STREET",
    required=True,
    help="Where it ends: a point, a street, or two streets joined by '&'.",
)
@click.option(
    "--profile",
    type=click.Choice(list(PROFILES), case_sensitive=False),
    default="car",
    show_default=True,
    help="The kind of vehicle.",
)
@click.option(
    "--height-m",
    type=_DIMENSION_TYPE,
    metavar="METRES",
    help="Replaces the profile's height; 0 ignores height limits.",
)
@click.option(
    "--weight-t",
    type=_DIMENSION_TYPE,
    metavar="TONNES",
    help="Replaces the profile's weight; 0 ignores weight limits.",
)
@click.option(
    "--times",
    type=FILE_TYPE,
    metavar="SOURCE",
    help="A CSV of segment_id,travel_time_s, or a node's or the office's directory.  [default: free flow]",
)
@json_option
def route(
    source: Path,
    origin_text: str,
    destination_text: str,
    profile: str,
    height_m: float | None,
    weight_t: float | None,
    times: Path | None,
    as_json: bool,
) -> None:
    """Plan a legal route that departs now, with turn instructions.

    \b
    Examples:
      roadword route city.map --from 41.8819,-87.6278 --to 41.8855,-87.6354
      roadword route city.map --from 41.8819,-87.6278 --to "Lake & Wells" --profile truck
      roadword route city.map --from 41.8819,-87.6278 --to "West Lake Street" --times office --json
    """
    import numpy as np

    from roadword.node.roads.matching.geometry import get_geometry
    from roadword.node.roads.sources import open_map
    from roadword.node.roads.vehicle_router import create_router
    from roadword.node.traffic.guidance.directions import build_directions, plan_trip

    roads, utc_s = open_map(source), time.time()
    geometry, router = (
        get_geometry(roads),
        create_router(roads, profile, height_m=height_m, weight_t=weight_t),
    )
    origin = _resolve_point(geometry, origin_text, "--from", None)
    destination = _resolve_point(geometry, destination_text, "--to", origin)
    times_s, is_measured = roads.free_flow_s, np.zeros(len(roads), np.bool_)
    if times:
        from roadword.node.exports.times_source import read_times

        segment_times = read_times(times, roads)
        times_s, is_measured = segment_times.times_s, segment_times.is_measured
        if segment_times.unknown_count:
            click.echo(
                f"{times}: {segment_times.unknown_count:,} of its segments are not on the map", err=True
            )
    plan = plan_trip(router, times_s, origin, destination, utc_s)
    directions = build_directions(roads, plan, times_s, is_measured, utc_s)
    coordinates = directions["geometry"]["coordinates"]
    for option, point, (lon, lat) in (
        ("--from", origin, coordinates[0]),
        ("--to", destination, coordinates[-1]),
    ):
        if (gap_m := abs(geometry.project_position(lat, lon) - point)) > MAX_UNREPORTED_GAP_M:
            click.echo(
                f"{option}: the nearest road that this {profile} can use is {gap_m:.0f} m away", err=True
            )
    if as_json:
        click.echo(json.dumps(directions))
    else:
        _print_directions(directions, is_free_flow=not times)


def _resolve_point(geometry: Geometry, text: str, option: str, origin: complex | None) -> complex:
    """Return the point for `text`. Of several streets with one name, choose the nearest to `origin`."""
    from roadword.node.traffic.guidance.street_index import Match, normalize_text
    from roadword.node.traffic.guidance.street_search import CROSSING_CELL_M, search_streets

    if _COORDINATES.fullmatch(coordinates := text.strip("()[] ").replace(";", ",").replace("\u2212", "-")):
        return geometry.project_position(*parse_point(coordinates, option))
    if not (results := search_streets(geometry.roads, text, origin or 0j)):
        raise RoadwordError(
            f"{option}: {text!r} is not LAT,LON or a street or crossing on the map; omit any house number"
        )
    best, point = results[0], geometry.project_position(results[0].lat, results[0].lon)
    rivals = [
        result
        for result in results
        if result.match == best.match
        and abs(geometry.project_position(result.lat, result.lon) - point)
        > CROSSING_CELL_M * (result.kind == "crossing")
    ]
    names = "; ".join(dict.fromkeys(result.name for result in [best, *rivals]))
    if best.match == Match.SIMILAR:
        raise RoadwordError(f"{option}: no street is named {text!r}; similar names: {names}")
    if best.match != Match.EXACT and any(
        normalize_text(result.name) != normalize_text(best.name) for result in rivals
    ):
        raise RoadwordError(f"{option}: {text!r} is ambiguous; it matches {names}")
    if rivals and origin is None:
        raise RoadwordError(
            f"{option}: {best.name} is in several parts of the map; give a crossing or LAT,LON"
        )
    if rivals:
        click.echo(
            f"{best.name} is in several parts of the map; using the nearest, at {best.lat},{best.lon}",
            err=True,
        )
    return point


def _print_directions(directions: dict[str, Any], is_free_flow: bool) -> None:
    from roadword.node.traffic.guidance.reroutes import format_duration

    for number, step in enumerate(directions["steps"], 1):
        distance = "" if step["maneuver"] == "arrive" else f" ({_format_distance(step['distance_m'])})"
        click.echo(f"{number:>3}. {step['instruction']}{distance}")
    arrival, earliest, latest = (
        datetime.fromisoformat(directions[key]).astimezone()
        for key in ("arrival", "earliest_arrival", "latest_arrival")
    )
    latest += timedelta(seconds=59)  # the format rounds down to a minute
    click.echo(
        f"\n{_format_distance(directions['distance_m'])}, {format_duration(directions['expected_s'])}. "
        f"Arrive {arrival:%H:%M %Z} (90% interval: {earliest:%H:%M} to {latest:%H:%M})."
    )
    if is_free_flow:
        free_flow = format_duration(directions["duration_s"])
        click.echo(
            f"This assumes usual city traffic; free flow is {free_flow}. --times adds measured traffic."
        )


def _format_distance(distance_m: float) -> str:
    return f"{distance_m:.0f} m" if distance_m < 1000 else f"{distance_m / 1000:.1f} km"
