"""`roadword map`: build, describe and export road maps."""

import json
from pathlib import Path
from typing import Any

import click

from roadword.node.cli.options import FILE_TYPE, json_option, out_option
from roadword.node.cli.progress import show_progress
from roadword.node.common.errors import RoadwordError


@click.group("map")
def map_commands() -> None:
    """Build, describe and export road maps.

    A MAP is a built map, or any source file that `build` reads.

    \b
    Examples:
      roadword map build city.osm.pbf -o city.map
      roadword map info city.map
      roadword map export city.map -o city.geojson
    """


@map_commands.command("build")
@click.argument("file", type=FILE_TYPE)
@out_option("The map file to write.", "MAP")
@json_option
def build_map_file(file: Path, output: Path, as_json: bool) -> None:
    """Build a compact map file that loads quickly.

    FILE is OpenStreetMap data (.osm or .pbf), an OSMnx graph (.graphml) or a SUMO network
    (.net.xml), plain or as .gz or .bz2.

    \b
    Examples:
      roadword map build city.osm.pbf -o city.map
      roadword map build city.graphml.gz -o city.map --json
    """
    from roadword.node.roads.mapfile import save_map
    from roadword.node.roads.sources import import_map
    from roadword.node.roads.summary import summarize_map

    _check_output_path(file, output)
    with show_progress(f"Building {output}"):
        roads, dropped = import_map(file)
        save_map(roads, output)
    _print_summary(output, summarize_map(roads, dropped), as_json)


@map_commands.command("info")
@click.argument("source", metavar="MAP", type=FILE_TYPE)
@json_option
def describe_map(source: Path, as_json: bool) -> None:
    """Describe a map: its size, road types and extent.

    \b
    Examples:
      roadword map info city.map
      roadword map info city.osm.pbf --json
    """
    from roadword.node.roads.sources import import_map
    from roadword.node.roads.summary import summarize_map

    with show_progress(f"Reading {source}"):
        summary = summarize_map(*import_map(source))
    _print_summary(source, summary, as_json)


@map_commands.command("export")
@click.argument("source", metavar="MAP", type=FILE_TYPE)
@out_option("The GeoJSON file to write.")
def export_map(source: Path, output: Path) -> None:
    """Write a map as GeoJSON, one line per directed segment.

    \b
    Examples:
      roadword map export city.map -o city.geojson
    """
    from roadword.node.roads.geojson import export_geojson
    from roadword.node.roads.sources import open_map

    _check_output_path(source, output)
    with show_progress(f"Writing {output}"):
        roads = open_map(source)
        export_geojson(roads, output)
    click.echo(f"Wrote {len(roads):,} segments to {output}", err=True)


def _check_output_path(source: Path, output: Path) -> None:
    if output.exists() and output.samefile(source):
        raise RoadwordError(f"{output}: the output would overwrite the input; choose another path for -o")


def _print_summary(path: Path, summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    west, south, east, north = summary["bounds"]
    road_types = summary["road_types"]
    rows = {
        "segments": f"{summary['segments']:,} ({summary['highway_segments']:,} on highways)",
        "length": f"{summary['length_km']:,.1f} km, counting each direction",
        "junctions": f"{summary['junctions']:,}, with {summary['turns']:,} legal turns",
        "largest part": f"{summary['largest_part_segments']:,} strongly connected segments",
        "road types": ", ".join(f"{count:,} {name}" for name, count in road_types.items() if count),
        "extent": f"longitude {west:.4f} to {east:.4f}, latitude {south:.4f} to {north:.4f}",
        "street names": f"{summary['street_names']:,}",
    }
    for profile, lengths_km in summary["restricted_km"].items():
        limits = ", ".join(f"{km:,.1f} km {access}" for access, km in lengths_km.items() if km)
        rows[profile] = limits or "no restricted road"
    if summary["missing_tags"]:
        rows["no data for"] = ", ".join(summary["missing_tags"])
    click.echo(path)
    for name, value in rows.items():
        click.echo(f"  {name:<14}{value}")
    if summary["dropped"]:
        click.echo("Dropped:")
    for reason, count in summary["dropped"].items():
        click.echo(f"  {count:>8,}  {reason}")
