"""`roadword replay`: run traces or a recording through a node."""

import json
from collections import Counter
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from roadword.node.cli.options import json_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular.schema import Schema, load_schema

FLEET_ENTRY_POINTS = "roadword.replay"  # entry-point group
PATH_TYPE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("paths", metavar="TRACE...", nargs=-1, required=True, type=PATH_TYPE)
@click.option(
    "--map",
    "map_path",
    metavar="MAP",
    type=PATH_TYPE,
    help="The map to drive on. Without one, traces are only parsed.",
)
@click.option("--route", metavar="FILE", type=PATH_TYPE, help="Write the route that was driven, as GeoJSON.")
@click.option("--policy", metavar="NAME", help="The policy of the nodes.  [default: roadword]")
@click.option("--schema", metavar="FILE", type=PATH_TYPE, help="A TOML file that states a table's columns.")
@click.option(
    "--vehicle-column", metavar="COLUMN", multiple=True, help="A column that names each row's vehicle."
)
@click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Field order of a table's dates."
)
@click.option("--encoding", metavar="NAME", help="A table's text encoding.  [default: UTF-8]")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@json_option
def replay(
    paths: tuple[Path, ...],
    map_path: Path | None,
    route: Path | None,
    policy: str | None,
    as_json: bool,
    **table_options: Any,
) -> None:
    """Run GPS traces or a recording through a node. Nothing is transmitted.

    A trace is NMEA, gpsd JSON, GPX or a table (CSV, Parquet or .xlsx), and may be compressed. Several
    traces, or a table with a vehicle or trip column, run as one fleet on a simulated radio channel.

    \b
    Examples:
      roadword replay receiver.nmea
      roadword replay drive.gpx --map city.map --route driven.geojson
      roadword replay buses.csv.gz --map city.map --json
    """
    from roadword.node.recording.file_format import is_recording

    if any(map(is_recording, paths)):
        if len(paths) > 1 or route or policy:
            raise RoadwordError("a recording must be the only TRACE, without --route or --policy")
        from roadword.node.replay.recording_player import replay_recording

        with show_progress("Replaying") as progress:
            summary = replay_recording(paths[0], map_path, progress)
    elif route and not map_path:
        raise RoadwordError("--route needs --map")
    elif route and map_path and route.resolve() in [path.resolve() for path in (*paths, map_path)]:
        raise RoadwordError(f"{route}: --route would overwrite an input")
    else:
        summary = _replay_traces(paths, map_path, route, policy or "roadword", _build_schema(**table_options))
    for note in summary.get("notes", ()):
        click.echo(f"Note: {note}", err=True)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    summary.pop("notes", None)
    for name, value in summary.items():
        if isinstance(value, dict):
            entries = (f"{key.replace('_', ' ')} {_format_value(item)}" for key, item in value.items())
            value = ", ".join(entries) or None
        click.echo(f"{name.replace('_', ' '):<18}{_format_value(value)}")


def _format_value(value: object) -> str:
    return "none" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def _build_schema(schema: Path | None, vehicle_column: tuple[str, ...], **fields: str | None) -> Schema:
    stated = load_schema(schema) if schema else Schema()
    columns = stated.columns | {"vehicle": vehicle_column} if vehicle_column else None
    return stated.override_fields(columns=columns, **fields)


def _replay_traces(
    paths: tuple[Path, ...], map_path: Path | None, route: Path | None, policy: str, schema: Schema
) -> dict[str, Any]:
    from roadword.node.replay.traces import explain_result, read_traces, summarize_traces
    from roadword.node.roads.sources import open_map
    from roadword.node.traffic.parameters import MeasurementParameters

    skipped: Counter[str] = Counter()
    with show_progress("Replaying") as progress:
        roads = open_map(map_path) if map_path else None
        bounds = roads.bounds if roads else None
        traces = [trace for path in paths for trace in read_traces(path, skipped, schema, bounds)]
        summary = summarize_traces(traces)
        if roads:
            from roadword.node.plugins.policy_registry import load_policy
            from roadword.node.replay.route_file import build_route_features
            from roadword.node.replay.trace_player import replay_separately
            from roadword.node.roads.geojson import write_collection
            from roadword.node.roads.routing import Router

            replay_traces = replay_separately if len(traces) == 1 else _load_fleet_player()
            summary |= replay_traces(traces, Router(roads), load_policy(policy), progress)
            if route:
                write_collection(build_route_features(traces, roads), route)
    return summary | {
        "skipped": dict(+skipped),
        "notes": explain_result(traces, MeasurementParameters().max_gap_ms),
    }


def _load_fleet_player() -> Any:
    """Load the multi-vehicle replay function, which the harness registers as an entry point."""
    for entry in entry_points(group=FLEET_ENTRY_POINTS, name="fleet"):
        return entry.load()
    raise RoadwordError("fleet replay is not installed; reinstall Roadword, or replay one vehicle at a time")
