"""`roadword export`: write travel times for other routers and tools."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option, out_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError

if TYPE_CHECKING:
    from roadword.node.exports.segment_times import ExportCounts, Mask, SegmentTimes
    from roadword.node.roads.network import RoadMap

MIN_YEAR, MAX_YEAR = 2000, 2100


@click.group()
def export() -> None:
    """Write live or typical travel times for OSRM, Valhalla and other tools.

    SOURCE is a node's directory, the office's, or a CSV file of segment_id,travel_time_s.

    \b
    Examples:
      roadword export osrm --map city.map --times office -o speeds.csv
      roadword export valhalla --map city.map --times office -o valhalla/traffic.tar
      roadword export geojson --map city.map --times /etc/roadword -o live.geojson
    """


@dataclass
class ExportRequest:
    """The options that all formats share."""

    map_path: Path
    source: Path
    output: Path
    typical: bool
    at: str | None
    all_segments: bool | None

    @cached_property
    def roads(self) -> RoadMap:
        from roadword.node.roads.sources import open_map

        return open_map(self.map_path)

    @cached_property
    def utc_s(self) -> int:
        """The Unix time of `at`, which by default is in the map's time zone."""
        from roadword.node.exports.weekly_times import find_timezone

        if self.at is None:
            return int(time.time())
        try:
            parsed = datetime.fromisoformat(self.at.strip().upper())
        except ValueError:
            parsed = None
        if not parsed or not MIN_YEAR <= parsed.year <= MAX_YEAR:
            raise RoadwordError(
                f"--at: {self.at!r} is not a time from {MIN_YEAR} to {MAX_YEAR}, like 2027-01-11T08:00"
            )
        return int(parsed.replace(tzinfo=parsed.tzinfo or find_timezone(self.roads)).timestamp())

    @cached_property
    def times(self) -> SegmentTimes:
        from roadword.node.exports.times_source import read_times

        return read_times(self.source, self.roads, self.utc_s, self.typical)

    @property
    def is_selected(self) -> Mask:
        """The mask of the measured segments and, with `all_segments`, of all main roads."""
        is_selected = self.times.is_measured.copy()
        is_selected[: self.roads.main_count] |= bool(self.all_segments)
        return is_selected


def export_command(name: str, output_help: str) -> Callable[[Callable[..., ExportCounts]], click.Command]:
    """Return a decorator that adds the format `name`, whose function writes an `ExportRequest`."""

    def add_command(write: Callable[..., ExportCounts]) -> click.Command:
        @export.command(name)
        @click.option(
            "--map", "map_path", type=FILE_TYPE, metavar="MAP", required=True, help="The fleet's map."
        )
        @click.option(
            "--times",
            "source",
            type=FILE_TYPE,
            metavar="SOURCE",
            required=True,
            help="A node's directory, the office's, or a CSV file of segment_id,travel_time_s.",
        )
        @out_option(output_help, "OUT")
        @click.option("--typical", is_flag=True, help="Typical times instead of live ones.")
        @click.option("--at", metavar="TIME", help="ISO 8601, in the map's time zone.  [default: now]")
        @click.option(
            "--all/--measured",
            "all_segments",
            default=None,
            help="Every main road, or only the segments for which SOURCE has data.",
        )
        @json_option
        @wraps(write)
        def run_export(as_json: bool, **options: Any) -> None:
            request = ExportRequest(*map(options.pop, ExportRequest.__match_args__))
            output = request.output
            if output.exists() and any(
                x.exists() and output.samefile(x) for x in (request.map_path, request.source)
            ):
                raise RoadwordError(
                    f"{output}: the output would overwrite an input; choose another path for -o"
                )
            with show_progress(f"Writing {output}"):
                counts = write(request, **options)
            _print_counts(request, counts, as_json)

        return run_export

    return add_command


@export_command("osrm", "The file for --segment-speed-file.")
def export_osrm(request: ExportRequest) -> ExportCounts:
    """Write OSRM segment speeds.

    OSRM keeps a speed until a later file replaces it, so --all is the default for a node or an office.

    \b
    Examples:
      roadword export osrm --map city.map --times office -o speeds.csv
      osrm-customize city.osrm --segment-speed-file speeds.csv
    """
    from roadword.node.exports.osrm import write_osrm_speeds
    from roadword.node.exports.times_source import is_node_source

    if request.all_segments is None:
        request.all_segments = is_node_source(request.source)
    return write_osrm_speeds(request.output, request.roads, request.times.times_s, request.is_selected)


@export_command("valhalla", "The traffic.tar to update or create; with --typical, a directory.")
@click.option(
    "--tiles",
    type=FILE_TYPE,
    metavar="TILES",
    help="Valhalla's valhalla.json, tile directory or tar file.  [default: beside OUT]",
)
def export_valhalla(request: ExportRequest, tiles: Path | None) -> ExportCounts:
    """Write Valhalla live traffic or, with --typical, a week of historical traffic.

    A running Valhalla uses the live speeds at once, for requests that have a date_time.

    \b
    Examples:
      roadword export valhalla --map city.map --times office -o valhalla/traffic.tar
      roadword export valhalla --map city.map --times office --typical -o valhalla/typical
    """
    from roadword.node.exports.valhalla.edge_matching import match_edges
    from roadword.node.exports.valhalla.historical_traffic import write_historical_traffic
    from roadword.node.exports.valhalla.live_traffic import create_traffic_file, write_live_traffic
    from roadword.node.exports.valhalla.tile_set import find_tiles_path
    from roadword.node.exports.weekly_times import read_weekly_times

    output, tiles_path = request.output, find_tiles_path(tiles, request.output)
    match = match_edges(request.roads, tiles_path)
    if request.typical:
        request.times, week = read_weekly_times(request.source, request.roads, request.utc_s)
        return write_historical_traffic(output, match, week, request.is_selected)
    times_s = request.times.times_s
    if output.is_dir():
        raise RoadwordError(f"{output}: a directory; name the traffic.tar, or add --typical")
    if not output.exists():
        create_traffic_file(output, tiles_path)
        click.echo(
            f"Created {output}. Set it as mjolnir.traffic_extract, and restart Valhalla once.", err=True
        )
    return write_live_traffic(output, match, times_s, request.is_selected)


@export_command("geojson", "The GeoJSON file to write.")
def export_geojson(request: ExportRequest) -> ExportCounts:
    """Write a line for each segment, with its travel time and speed.

    \b
    Examples:
      roadword export geojson --map city.map --times /etc/roadword -o live.geojson
    """
    from roadword.node.exports.segment_files import write_geojson

    return write_geojson(request.output, request.roads, request.times.times_s, request.is_selected)


@export_command("csv", "The CSV file to write.")
def export_csv(request: ExportRequest) -> ExportCounts:
    """Write segment_id,travel_time_s, which is also a SOURCE.

    \b
    Examples:
      roadword export csv --map city.map --times office --typical --at 2027-01-11T08:00 -o monday.csv
    """
    from roadword.node.exports.segment_files import write_csv

    return write_csv(request.output, request.roads, request.times.times_s, request.is_selected)


def _print_counts(request: ExportRequest, counts: ExportCounts, as_json: bool) -> None:
    times = request.times
    document = {
        "segments": counts.segment_count,
        "measured_segments": int(times.is_measured.sum()),
        "unmatched_segments": counts.unmatched_count,
        "unknown_segments": times.unknown_count,
        "records": counts.record_count,
    }
    if as_json:
        click.echo(json.dumps(document, indent=2))
        return
    click.echo(f"Wrote {counts.segment_count:,} segments to {request.output}")
    for key, description in (
        ("measured_segments", f"measured in {request.source}"),
        ("unknown_segments", "unmatched: in the source, but not on the map"),
        ("unmatched_segments", "unmatched: on the map, but not identified in the router's graph"),
    ):
        if document[key] or key == "measured_segments":
            click.echo(f"  {document[key]:>8,}  {description}")
